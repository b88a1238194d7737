# To repeat this work: esc ablate --recipe recipe.yaml
format: 1
command: ablate
description: ''
seed: 0
name: table
table:
  title: Stored
  rows:
  - name: only
    set: {}
    paper: []
  columns:
  - name: accuracy
    set: {}
    paper: []
  claims: []
base:
  description: ''
  seed: 0
  provenance: {}
  name: wave
  data: data/sounds
  fold: 1
  from: null
  audio:
    sample_rate: 8000
    window: 2048
    windows: 2
    fill: zeros
  frontend:
    kind: waveform
    bands: 96
    frame: 512
    hop: 160
  model:
    backbone: null
    stem: 4
    widths:
    - 4
    block: plain
    dynamic_blocks:
    - 1
    dynamic:
      attention: improved
      branches: parallel
      multi_scale: true
      kernels: 2
      activation: glu
      learn_alpha: true
    embedding: null
    dropout: 0.2
  augment:
    crop: null
    mix: 1.0
    stretch: 1.25
    gain_db: 6.0
    warp: 1.0
    equaliser_db: 0.0
    reverb: 0.0
    noise: 0.0
    noise_db:
    - -45.0
    - -10.0
    lowpass: 0.0
    contrast: 0.0
    mask: 0.0
    steady_negatives: false
  train:
    epochs: 1
    examples_per_epoch: 16
    batch_size: 16
    optimizer: muon
    learning_rate: 0.01
    muon_rate: 0.02
    weight_decay: 0.1
    schedule: linear
    warmup: 0.03
    background_share: 0.1
    precision: fp32
    final_model: false
    reject_unfamiliar: false
    labelled_share: 0.9
seeds: 1
provenance:
  data_fingerprint: 3b95ca56cd767423
  python: 3.11.7
  libraries:
    esc_cli: 0.1.0
    numpy: 2.4.6
    av: 18.1.1
    soxr: 1.2.0
    scikit_learn: 1.9.1
    torch: 2.16.0
    torchaudio: 2.11.1
    onnxruntime: 1.32.0
    timm: 1.0.32
