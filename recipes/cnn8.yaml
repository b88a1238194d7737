# esc train --recipe cnn8
description: The paper's baseline, with a plain 3×3 convolution in place of PTFMSA. Full schedule.
extends: ptfmsan
model:
  dynamic_blocks: []
