# To repeat this work: esc prepare --recipe recipe.yaml
format: 1
command: prepare
description: ''
seed: 0
source: sounds
benchmark: null
labels: labels.csv
label_column: null
label_separator: null
background: null
unannotated: background
group_by: null
sample_rate: null
folds: 2
provenance:
  data_fingerprint: f219ec23d939c10c
  python: 3.14.8
  libraries:
    esc_cli: 1.0.0
    numpy: 2.6.0
    av: 19.2.0
    soxr: 1.2.0
    scikit_learn: 1.10.0
    torch: 2.16.0
    torchaudio: 2.11.1
    onnxruntime: 1.32.0
    timm: 1.1.0
