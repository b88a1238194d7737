# esc ablate --table 8
# Each `paper` figure is quoted from the PTFMSAN paper.
title: Table 8. The number of basis kernels
rows:
  - name: DC
    set: {model.dynamic: {attention: classic, branches: frequency, activation: relu, multi_scale: false}}
    paper: [85.00, 88.25, 85.00]
  - name: DC-fixed
    set: {model.dynamic: {attention: classic, learn_alpha: false}}
    paper: [86.00, 87.25, 85.75]
  - name: FDC
    set: {model.dynamic: {attention: per_position, branches: frequency, activation: relu, multi_scale: false}}
    paper: [84.75, 88.00, 87.75]
  - name: TDC
    set: {model.dynamic: {attention: per_position, branches: time, activation: relu, multi_scale: false}}
    paper: [84.00, 87.00, 87.00]
  - name: FDC-TDC-parallel
    set: {model.dynamic: {attention: per_position}}
    paper: [84.50, 89.50, 89.50]
  - name: FMSA
    set: {model.dynamic: {attention: per_position, branches: frequency, activation: relu}}
    paper: [83.75, 88.25, 86.75]
  - name: TMSA
    set: {model.dynamic: {attention: per_position, branches: time, activation: relu}}
    paper: [82.75, 87.50, 87.00]
  - name: MSA-FT
    set: {model.dynamic: {attention: per_position, branches: frequency_then_time}}
    paper: [82.75, 87.50, 82.75]
  - name: MSA-TF
    set: {model.dynamic: {attention: per_position, branches: time_then_frequency}}
    paper: [81.25, 86.50, 84.00]
  - name: PTFMSAN-1
    set: {model: {dynamic_blocks: [1]}}
    paper: [86.00, 88.75, 87.25]
  - name: PTFMSAN-2
    set: {model: {dynamic_blocks: [1, 2]}}
    paper: [85.50, 89.25, 84.50]
  - name: PTFMSAN-3
    set: {model: {dynamic_blocks: [1, 2, 3]}}
    paper: [86.00, 89.50, 86.00]
  - name: PTFMSAN-4
    set: {model: {dynamic_blocks: [1, 2, 3, 4]}}
    paper: [84.50, 90.00, 84.75]
  - name: PTFMSAN-5
    blocks: 5
    set: {model: {dynamic_blocks: [1, 2, 3, 4, 5]}}
    paper: [85.50, 89.25, 84.50]
  - name: PTFMSAN-fixed
    set: {model.dynamic: {learn_alpha: false}}
    paper: [85.00, 88.75, 86.50]
  - name: PTFMSAN-ReLU
    set: {model.dynamic: {activation: relu}}
    paper: [86.75, 88.00, 86.50]
  - name: improved FDC
    set: {model.dynamic: {attention: improved, branches: frequency, activation: relu, multi_scale: false}}
    paper: [83.75, 88.25, 81.50]
  - name: improved TDC
    set: {model.dynamic: {attention: improved, branches: time, activation: relu, multi_scale: false}}
    paper: [83.75, 87.75, 81.75]
  - name: improved FMSA
    set: {model.dynamic: {attention: improved, branches: frequency, activation: relu}}
    paper: [84.50, 88.50, 85.50]
  - name: improved TMSA
    set: {model.dynamic: {attention: improved, branches: time, activation: relu}}
    paper: [85.00, 87.75, 85.75]
  - name: improved MSA-FT
    set: {model.dynamic: {branches: frequency_then_time}}
    paper: [85.25, 88.50, 85.50]
  - name: improved MSA-TF
    set: {model.dynamic: {branches: time_then_frequency}}
    paper: [85.00, 88.50, 85.75]
columns:
  - name: 3 kernels
    set: {model.dynamic: {kernels: 3}}
  - name: 4 kernels
    set: {model.dynamic: {kernels: 4}}
  - name: 5 kernels
    set: {model.dynamic: {kernels: 5}}
claims:
  - text: Four kernels beat three
    better: {column: 4 kernels}
    worse: {column: 3 kernels}
  - text: Four kernels beat five
    better: {column: 4 kernels}
    worse: {column: 5 kernels}
