# esc train --recipe bundled --data data/esc50-urban
#
# The second stage of the model that ships with esc; recipes/bundled/build.sh runs both. Each fold starts
# from the same fold of `bundled-base`, so its held-out clips stay unheard.
description: The model in the box. Teaches `bundled-base` other rooms and codecs, when a sound is heard, and what to leave unlabelled.
extends: bundled-base
from: runs/esc50-urban-bundled-base
augment:
  crop: 61792  # 384 frames
  mix: 0.6
  scenes: 0.3
  equaliser_db: 5
  noise: 0.4
  noise_db: [-35, -4]
  lowpass: 0.2
train:
  epochs: 28
  learning_rate: 0.002
  muon_rate: 0.005
  weight_decay: 0.15
  background_share: 0.3
  false_alarm_cost: 1.5
