# esc train --recipe bundled-base --data data/esc50-urban
description: The first stage of the model in the box. One network, trained about twice as long as `quick`.
extends: quick
model:
  embedding: 512
augment:
  mix: 0.85
  warp: 1.12
  equaliser_db: 4
  noise: 0.4
  noise_db: [-40, -8]
train:
  epochs: 64
  examples_per_epoch: 1600
  batch_size: 64
  muon_rate: 0.018
  weight_decay: 0.18
  background_share: 0.12
