# esc train --recipe finetune
description: For your own sounds. Starts from the bundled model, or --from any run; length follows the data.
extends: quick
from: bundled  # which also decides the sections audio, frontend and model
train:
  epochs: 8
  examples_per_epoch: auto  # as many as there are training clips, from 400 to 4,000
  batch_size: 32
  learning_rate: 0.003
  muon_rate: 0.002
  weight_decay: 0.0
  warmup: 0.2
  reject_unfamiliar: true
