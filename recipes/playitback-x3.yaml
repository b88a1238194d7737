# esc train --recipe playitback-x3
#
# Lines marked "code" are settings that the paper does not state, and come from its authors' repository.
description: PlayItBack at the paper's size, with three replays. Needs a GPU, and timm.
audio:
  sample_rate: 16000
  window: 80352  # 500 frames
  windows: 2  # code: the start and the end of a clip
  fill: loop
frontend:
  kind: mel
  bands: 128
  frame: 512
  hop: 160  # 10 ms
model:
  dropout: 0.1  # code
  playback:
    replays: 3
    encoder: mvitv2_base
    hop_step: 16  # 1 ms
    selection: learned
    least_kept: 0.7  # ours: the third replay then holds at least a third of the window
    slot_iterations: 3
    positions: 50
    latents: 256  # code
    width: 512  # code
    depth: 3  # code
    margin: 0.05
    beta: 0.7
augment:
  mix: 0.3  # code, where it is mixup or CutMix
  stretch: 1.0
  mask: 0.2  # code
train:  # code
  epochs: 50
  examples_per_epoch: auto
  batch_size: 64
  optimizer: sgd
  learning_rate: 0.005
  schedule: cosine
  warmup: 0.05
  weight_decay: 0.0001
  final_model: false
