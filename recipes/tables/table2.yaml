# esc ablate --table 2
# Each `paper` figure is quoted from the PTFMSAN paper.
title: Table 2. The number of PTFMSA layers
rows:
  - name: CNN8
    set: {model: {dynamic_blocks: []}}
    paper: [87.25]
  - name: PTFMSAN-1
    set: {model: {dynamic_blocks: [1]}}
    paper: [88.75]
  - name: PTFMSAN-2
    set: {model: {dynamic_blocks: [1, 2]}}
    paper: [89.25]
  - name: PTFMSAN-3
    set: {model: {dynamic_blocks: [1, 2, 3]}}
    paper: [89.50]
  - name: PTFMSAN-4
    set: {model: {dynamic_blocks: [1, 2, 3, 4]}}
    paper: [90.00]
  - name: PTFMSAN-5
    blocks: 5
    set: {model: {dynamic_blocks: [1, 2, 3, 4, 5]}}
    paper: [89.25]
claims:
  - text: Four PTFMSA layers beat CNN8
    better: {row: PTFMSAN-4}
    worse: {row: CNN8}
  - text: Four layers beat one
    better: {row: PTFMSAN-4}
    worse: {row: PTFMSAN-1}
  - text: Four layers beat five
    better: {row: PTFMSAN-4}
    worse: {row: PTFMSAN-5}
