#!/usr/bin/env bash
# Rebuild the model that ships with esc. Usage: recipes/bundled/build.sh SOUNDFONT.sf2 ESC50_FOLDER URBANSOUND8K_FOLDER
# See background.py for the programs that it needs.
set -euo pipefail
cd "$(dirname "$0")/../.."

clips=data/sources/esc50-urban
python recipes/bundled/background.py data/sources/synthetic "$1"
python -m recipes.bundled.clips $clips "$2" "$3" data/sources/synthetic
esc prepare $clips --labels $clips/labels.csv --sample-rate 16000
esc train --recipe bundled-base --data data/esc50-urban
esc train --recipe bundled --data data/esc50-urban
rm esc_cli/bundled/*.onnx
esc export runs/esc50-urban-bundled --out esc_cli/bundled/model.onnx
esc export runs/esc50-urban-bundled --out esc_cli/bundled/model-int8.onnx --int8
