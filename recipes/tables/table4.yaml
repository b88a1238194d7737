# esc ablate --table 4
# Each `paper` figure is quoted from the PTFMSAN paper.
title: Table 4. Kinds of dynamic convolution
rows:
  - name: CNN8
    set: {model: {dynamic_blocks: []}}
    paper: [87.25]
  - name: CNN8-DC
    set: {model.dynamic: {attention: classic, branches: frequency, activation: relu, multi_scale: false}}
    paper: [87.50]
  - name: CNN8-FDC
    set: {model.dynamic: {attention: per_position, branches: frequency, activation: relu, multi_scale: false}}
    paper: [88.00]
  - name: CNN8-TDC
    set: {model.dynamic: {attention: per_position, branches: time, activation: relu, multi_scale: false}}
    paper: [87.00]
  - name: CNN8-improved FDC
    set: {model.dynamic: {attention: improved, branches: frequency, activation: relu, multi_scale: false}}
    paper: [88.25]
  - name: CNN8-improved TDC
    set: {model.dynamic: {attention: improved, branches: time, activation: relu, multi_scale: false}}
    paper: [87.75]
claims:
  - text: Improved FDC beats FDC
    better: {row: CNN8-improved FDC}
    worse: {row: CNN8-FDC}
  - text: Improved TDC beats TDC
    better: {row: CNN8-improved TDC}
    worse: {row: CNN8-TDC}
  - text: Improved FDC beats DC
    better: {row: CNN8-improved FDC}
    worse: {row: CNN8-DC}
  - text: Improved FDC beats CNN8
    better: {row: CNN8-improved FDC}
    worse: {row: CNN8}
