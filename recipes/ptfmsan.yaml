# esc train --recipe ptfmsan
#
# Lines marked "ACDNet" are settings that the paper does not state. They come from ACDNet, whose window,
# schedule and baseline the paper shares. Lines marked "ours" are stated by neither.
description: The PTFMSAN paper's network and full schedule. Needs a GPU, or hours a fold.
seed: 0
audio:
  sample_rate: 20000
  window: 30225
  windows: 10
  fill: zeros  # ACDNet: half a window of zeros at each end of a clip
frontend:
  kind: waveform
model:
  stem: 32  # ACDNet
  widths: [32, 64, 80, 128]  # ours: they give the paper's 3.7 M parameters
  block: plain
  dynamic_blocks: [1, 2, 3, 4]
  dynamic:
    attention: improved
    branches: parallel
    multi_scale: true
    kernels: 4
    activation: glu
    learn_alpha: true
  dropout: 0.2  # ACDNet
augment:
  mix: 1.0
  stretch: 1.25  # ACDNet
  gain_db: 6  # ACDNet
train:
  epochs: 2000
  examples_per_epoch: 2000
  batch_size: 64  # ACDNet
  optimizer: sgd  # ACDNet: with Nesterov momentum of 0.9
  learning_rate: 0.1
  schedule: steps  # a tenth after 30%, 60% and 90%: every 600 epochs
  warmup: 0.005  # ACDNet: ten epochs at a tenth of the rate
  weight_decay: 0.0005  # ACDNet
  final_model: false  # the paper only cross-validates
