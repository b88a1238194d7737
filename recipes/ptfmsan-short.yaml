# esc train --recipe ptfmsan-short --fold 1
description: PTFMSAN with a faster optimiser, in about 10 minutes a fold on 2 cores.
extends: ptfmsan
train:
  epochs: 50
  examples_per_epoch: 2000
  batch_size: 50
  optimizer: muon
  learning_rate: 0.01
  muon_rate: 0.02
  weight_decay: 0.1
  schedule: linear
  warmup: 0.03
