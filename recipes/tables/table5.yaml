# esc ablate --table 5
# Each `paper` figure is quoted from the PTFMSAN paper.
title: Table 5. Single and multiple scales
rows:
  - name: DC
    set: {model.dynamic: {attention: classic, branches: frequency, activation: relu}}
    paper: [87.50, 88.00]
  - name: FDC
    set: {model.dynamic: {attention: per_position, branches: frequency, activation: relu}}
    paper: [88.00, 88.25]
  - name: TDC
    set: {model.dynamic: {attention: per_position, branches: time, activation: relu}}
    paper: [87.00, 87.50]
  - name: improved FDC
    set: {model.dynamic: {attention: improved, branches: frequency, activation: relu}}
    paper: [88.25, 88.50]
  - name: improved TDC
    set: {model.dynamic: {attention: improved, branches: time, activation: relu}}
    paper: [87.75, 87.75]
columns:
  - name: single scale
    set: {model.dynamic: {multi_scale: false}}
  - name: multiple scales
    set: {model.dynamic: {multi_scale: true}}
claims:
  - text: Multiple scales beat a single one
    better: {column: multiple scales}
    worse: {column: single scale}
  - text: Improved FDC beats FDC at multiple scales
    better: {row: improved FDC, column: multiple scales}
    worse: {row: FDC, column: multiple scales}
  - text: Improved TDC beats TDC at multiple scales
    better: {row: improved TDC, column: multiple scales}
    worse: {row: TDC, column: multiple scales}
