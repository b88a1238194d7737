# esc train --recipe imagenet
description: An ImageNet-pretrained timm network on log-mel. Needs the `backbones` extra, and downloads weights.
extends: quick
audio:
  window: 80440  # 400 frames
frontend:
  bands: 128
  frame: 640
  hop: 200
model:
  backbone: efficientnet_b0.ra_in1k
augment:  # lighter than quick's, as this run is short
  crop: 51640  # 256 frames
  reverb: 0.0
  noise: 0.0
  contrast: 0.0
  mask: 0.0
train:
  epochs: 22
  batch_size: 32
  optimizer: adamw
  learning_rate: 0.002
  weight_decay: 0.05
