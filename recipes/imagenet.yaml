# esc train --recipe imagenet
description: An ImageNet-pretrained timm network on log-mel. Needs the `backbones` extra, and downloads weights.
extends: quick
audio:
  window: 80480
frontend:
  bands: 128
  frame: 640
  hop: 160
model:
  backbone: resnet18.a1_in1k
augment:
  crop: 41440
train:
  epochs: 12
  batch_size: 32
  optimizer: adamw
  learning_rate: 0.002
  weight_decay: 0.05
