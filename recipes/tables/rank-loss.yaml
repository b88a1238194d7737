# esc ablate --table rank-loss
title: PlayItBack. The rank loss
recipe: playitback-small
rows:
  - name: none  # β stays, as it also weights the later playbacks' own losses
    set: {model.playback.beta: 0.7, model.playback.rank_loss: false}
  - name: β = 0.7
    set: {model.playback.beta: 0.7}
  - name: β = 0.4
    set: {model.playback.beta: 0.4}
claims:
  - text: The rank loss helps
    better: {row: β = 0.7}
    worse: {row: none}
