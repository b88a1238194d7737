# To repeat this work: esc train --recipe recipe.yaml
format: 1
command: train
description: ''
seed: 0
name: mel
data: data/sounds
fold: 1
from: null
audio:
  sample_rate: 8000
  window: 4096
  windows: 2
  fill: loop
frontend:
  kind: mel
  bands: 12
  frame: 64
  hop: 64
model:
  backbone: null
  playback: null
  members: 1
  stem: 4
  widths:
  - 8
  block: residual
  dynamic_blocks: []
  dynamic:
    attention: improved
    branches: parallel
    multi_scale: true
    kernels: 4
    activation: glu
    learn_alpha: true
  embedding: 8
  dropout: 0.2
augment:
  crop: 4096
  mix: 0.3
  stretch: 1.25
  gain_db: 6.0
  warp: 1.08
  equaliser_db: 3.0
  reverb: 0.3
  noise: 0.3
  noise_db:
  - -45.0
  - -10.0
  lowpass: 0.0
  contrast: 0.25
  mask: 0.2
  steady_negatives: true
  scenes: 0.3
train:
  epochs: 6
  examples_per_epoch: 320
  batch_size: 16
  optimizer: muon
  learning_rate: 0.003
  muon_rate: 0.02
  weight_decay: 0.2
  schedule: linear
  warmup: 0.05
  background_share: 0.1
  precision: fp32
  final_model: false
  reject_unfamiliar: false
  labelled_share: 0.9
provenance:
  data_fingerprint: 3b95ca56cd767423
  starting_model: null
  hardware: CPU, 2 thread(s), fp32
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
