# esc train --recipe best
description: The most accurate from scratch. Four small networks that vote, in about 15 minutes a fold on 2 cores.
extends: quick
model:
  members: 4
  widths: [48, 112, 208]
  embedding: 320
augment:
  mix: 0.8
  warp: 1.1
train:
  epochs: 60
