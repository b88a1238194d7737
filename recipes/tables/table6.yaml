# esc ablate --table 6
# Each `paper` figure is quoted from the PTFMSAN paper.
title: Table 6. Cascaded and parallel branches
rows:
  - name: DC
    set: {model.dynamic: {attention: classic}}
    paper: [88.25, 88.25, 89.00]
  - name: FDC and TDC
    set: {model.dynamic: {attention: per_position}}
    paper: [87.50, 86.50, 89.50]
  - name: improved FDC and TDC
    set: {model.dynamic: {attention: improved}}
    paper: [88.50, 88.50, 90.00]
columns:
  - name: FT cascade
    set: {model.dynamic: {branches: frequency_then_time}}
  - name: TF cascade
    set: {model.dynamic: {branches: time_then_frequency}}
  - name: parallel
    set: {model.dynamic: {branches: parallel}}
claims:
  - text: Parallel branches beat the FT cascade
    better: {column: parallel}
    worse: {column: FT cascade}
  - text: Parallel branches beat the TF cascade
    better: {column: parallel}
    worse: {column: TF cascade}
