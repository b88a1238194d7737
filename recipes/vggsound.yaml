# esc train --recipe vggsound --data data/vggsound
description: PlayItBack X3 with its authors' settings for VGG-Sound. Needs GPUs, and timm.
extends: playitback-x3
audio:
  window: 80352  # 5 s
augment:
  mix: 0.3
train:
  examples_per_epoch: 184000  # about the size of the training split
  learning_rate: 0.0005
