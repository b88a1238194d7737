#!/usr/bin/env bash
# Rebuild the model that ships with esc. Usage: recipes/bundled/build.sh SOUNDFONT.sf2 [ESC50_FOLDER]
# See background.py for the programs that it needs.
set -euo pipefail
cd "$(dirname "$0")/../.."

python recipes/bundled/background.py data/synthetic "$1"
esc prepare "${2:-esc50}"
esc prepare "${2:-esc50}" --background data/synthetic --out data/esc50-background
esc train --recipe bundled-base --data data/esc50
esc train --recipe bundled --data data/esc50-background
cp runs/esc50-background-bundled/final/model.onnx esc_cli/bundled/model.onnx
