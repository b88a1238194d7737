# esc ablate --table 7
# Each `paper` figure is quoted from the PTFMSAN paper.
title: Table 7. Activation and branch weights
rows:
  - name: DC
    set: {model.dynamic: {attention: classic}}
    paper: [88.75, 88.50, 89.00]
  - name: FDC and TDC
    set: {model.dynamic: {attention: per_position}}
    paper: [88.00, 88.75, 89.50]
  - name: improved FDC and TDC
    set: {model.dynamic: {attention: improved}}
    paper: [88.75, 88.75, 90.00]
columns:
  - name: ReLU
    set: {model.dynamic: {activation: relu}}
  - name: fixed α
    set: {model.dynamic: {learn_alpha: false}}
  - name: PTFMSAN
    set: {model.dynamic: {activation: glu, learn_alpha: true}}
claims:
  - text: GLU beats ReLU
    better: {column: PTFMSAN}
    worse: {column: ReLU}
  - text: Learned α beats fixed α
    better: {column: PTFMSAN}
    worse: {column: fixed α}
