# esc train --recipe playitback-x2
description: PlayItBack at the paper's size, with two replays. Needs a GPU, and timm.
extends: playitback-x3
model:
  playback:
    replays: 2
