# `playitback-small`, small enough to train in seconds.
extends: playitback-small
audio: {window: 20832}
frontend: {bands: 24}
model:
  stem: 8
  widths: [16]
  embedding: 16
  playback: {replays: 2, least_kept: 0, latents: 2, width: 16, depth: 1}
augment: {mix: 0.3, mask: 0}
train: {epochs: 12, examples_per_epoch: 480, batch_size: 16, precision: fp32, background_share: 0.8}
