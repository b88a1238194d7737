# esc train --recipe audioset --data data/audioset
description: PlayItBack X3 with its authors' settings for AudioSet. Needs GPUs, and timm.
extends: playitback-x3
audio:
  window: 160352  # 10 s
augment:
  mix: 0.0
train:
  examples_per_epoch: 500000  # the size of the paper's subset
  learning_rate: 0.005
