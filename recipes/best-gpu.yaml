# esc train --recipe best-gpu --jobs 3
description: Trains `best` five times as long, with stronger augmentation, for a GPU. Not yet measured.
extends: best
augment:
  mix: 0.9
  warp: 1.12
  equaliser_db: 4
train:
  epochs: 300
  batch_size: 64
  muon_rate: 0.015
  weight_decay: 0.15
