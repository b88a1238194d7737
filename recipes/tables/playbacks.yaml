# esc ablate --table playbacks
title: PlayItBack. The number of replays
recipe: playitback-small
rows:
  - name: X0
    set: {model.playback.replays: 0}
  - name: X1
    set: {model.playback.replays: 1}
  - name: X2
    set: {model.playback.replays: 2}
  - name: X3
    set: {model.playback.replays: 3}
claims:
  - text: Three replays beat none
    better: {row: X3}
    worse: {row: X0}
  - text: Three replays beat one
    better: {row: X3}
    worse: {row: X1}
