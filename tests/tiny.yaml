# The `quick` recipe, small enough to train in a second.
extends: quick
audio: {window: 8320}
frontend: {bands: 32}
model: {stem: 8, widths: [16, 16], embedding: 16}
augment: {crop: 8320, mix: 0.3}
train: {epochs: 4, examples_per_epoch: 320, batch_size: 16, precision: fp32, background_share: 0.5}
