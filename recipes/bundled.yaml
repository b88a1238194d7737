# esc train --recipe bundled --data data/esc50-background
#
# The second stage of the model that ships with esc; recipes/bundled/build.sh runs both. Each fold starts
# from the same fold of `bundled-base`, so its held-out clips stay unheard.
description: The model in the box. Teaches `bundled-base` other rooms and codecs, and what to leave unlabelled.
extends: bundled-base
from: runs/esc50-bundled-base
augment:
  mix: 0.6
  equaliser_db: 6
  reverb: 0.4
  noise: 0.6
  noise_db: [-35, -2]
  lowpass: 0.2
train:
  epochs: 12
  learning_rate: 0.002
  muon_rate: 0.002
  background_share: 0.2
  labelled_share: 0.87
