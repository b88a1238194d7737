# esc ablate --table slots
title: PlayItBack. Iterations of slot attention
recipe: playitback-small
rows:
  - name: J = 1
    set: {model.playback.slot_iterations: 1}
  - name: J = 2
    set: {model.playback.slot_iterations: 2}
  - name: J = 3
    set: {model.playback.slot_iterations: 3}
  - name: J = 5
    set: {model.playback.slot_iterations: 5}
claims:
  - text: Three iterations beat one
    better: {row: J = 3}
    worse: {row: J = 1}
