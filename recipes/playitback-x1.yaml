# esc train --recipe playitback-x1
description: PlayItBack at the paper's size, with one replay. Needs a GPU, and timm.
extends: playitback-x3
model:
  playback:
    replays: 1
