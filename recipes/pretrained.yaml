# esc train --recipe pretrained
description: For your own sounds, in seconds. A linear head on the general model's frozen encoder (one download).
model:
  kind: pretrained
  encoder: general  # or a CLAP checkpoint's name or folder
  names: true  # use the classes' names too, if the examples bear them out
  overlays: auto  # copies of each clip laid over background
  weight_decay: 1.0
train:
  reject_unfamiliar: true
