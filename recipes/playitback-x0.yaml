# esc train --recipe playitback-x0
description: PlayItBack at the paper's size, with no replay. Needs a GPU, and timm.
extends: playitback-x3
model:
  playback:
    replays: 0
