# To repeat this work: esc train --recipe recipe.yaml
format: 1
command: train
description: For your own sounds, in seconds. A linear head on the general model's
  frozen encoder (one download).
seed: 0
name: pretrained
data: data/sounds
fold: all
from: null
model:
  kind: pretrained
  encoder: hf:tests/tiny-clap
  names: true
  overlays: auto
  weight_decay: 1.0
train:
  final_model: true
  reject_unfamiliar: true
  labelled_share: 0.9
provenance:
  data_fingerprint: 3b95ca56cd767423
  starting_model: e782e10cada2a07f
  hardware: CPU
  python: 3.14.8
  libraries:
    esc_cli: 1.0.0
    numpy: 2.6.0
    av: 19.2.0
    soxr: 1.2.0
    scikit_learn: 1.10.0
    torch: 2.16.0
    torchaudio: 2.11.1
    onnxruntime: 1.32.0
    timm: 1.1.0
