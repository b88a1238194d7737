# esc train --recipe epic-kitchens --data data/epic-kitchens
description: PlayItBack X3 with its authors' settings for EPIC-KITCHENS-100. Needs GPUs, and timm.
extends: playitback-x3
audio:
  window: 32352  # 2 s
augment:
  mix: 0.0
train:
  examples_per_epoch: 67000  # about the size of the training split
  learning_rate: 0.005
