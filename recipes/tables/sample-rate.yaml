# esc prepare esc10 --sample-rate 32000
# esc ablate --table sample-rate --data data/esc10
title: PlayItBack. Replay at 16 kHz against 32 kHz without replay
recipe: playitback-small
rows:
  - name: X0, 16 kHz
    set: {model.playback.replays: 0}
  - name: X0, 32 kHz
    sample_rate: 32000
    set: {model.playback.replays: 0}
  - name: X3, 16 kHz
    set: {model.playback.replays: 3}
claims:
  - text: Replay at 16 kHz beats 32 kHz without replay
    better: {row: "X3, 16 kHz"}
    worse: {row: "X0, 32 kHz"}
