# esc train --recipe quick
description: A small log-mel network from scratch, in about 3 minutes a fold on 2 cores.
audio:
  sample_rate: auto  # 16 kHz, or the data's own rate where much of its sound lies above 8 kHz
  window: 82272  # 512 frames: 5.14 s at 16 kHz
  windows: 2
  fill: loop
frontend:
  kind: mel
  bands: 96
  frame: 512
  hop: 160
model:
  stem: 32
  widths: [64, 128, 256]
  block: residual
  dynamic_blocks: []
  embedding: 384
  dropout: 0.2
augment:
  crop: 41312  # 256 frames
  mix: 0.7
  stretch: 1.25
  warp: 1.08
  equaliser_db: 3
  reverb: 0.3
  noise: 0.3
  contrast: 0.25
  mask: 0.2
  steady_negatives: true
train:
  epochs: 36
  examples_per_epoch: auto  # as many as there are training clips, from 400 to 4,000
  batch_size: 48
  optimizer: muon
  learning_rate: 0.003
  muon_rate: 0.02
  weight_decay: 0.2
  schedule: linear
  warmup: 0.05
