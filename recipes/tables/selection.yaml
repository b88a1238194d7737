# esc ablate --table selection
# Under random selection the slots still train, so that only the choice of segments differs.
title: PlayItBack. Learned against random selection
recipe: playitback-small
rows:
  - name: learned
    set: {model.playback.selection: learned}
  - name: random
    set: {model.playback.selection: random}
claims:
  - text: Learned selection beats random selection
    better: {row: learned}
    worse: {row: random}
