# esc train --recipe bundled-base
description: The first stage of the model in the box. One network, in about 10 minutes a fold on 2 cores.
extends: quick
model:
  embedding: 512
augment:
  mix: 0.85
  warp: 1.12
  equaliser_db: 4
train:
  epochs: 160
  examples_per_epoch: 1600
  batch_size: 64
  muon_rate: 0.015
  weight_decay: 0.15
