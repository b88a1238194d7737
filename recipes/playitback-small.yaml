# esc train --recipe playitback-small --fold 1
description: PlayItBack with three replays over a small encoder, in about 10 minutes a fold on 2 cores.
extends: quick
audio:
  sample_rate: 16000
  window: 41312  # 256 frames, as in training: a slot's positions are shares of the window
  windows: 5
frontend:
  bands: 128
model:
  widths: [48, 96, 192]
  embedding: 256
  playback:
    replays: 3
    encoder: convolutional
    least_kept: 0.7
    positions: 16
    latents: 4
    width: 192
    depth: 1
train:
  final_model: false
