# esc train --recipe playitback-x2
description: PlayItBack at the paper's size, with two replays.
extends: playitback-x3
model:
  playback:
    replays: 2
