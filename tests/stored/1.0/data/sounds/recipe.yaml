# To repeat this work: esc prepare --recipe recipe.yaml
format: 1
command: prepare
description: ''
seed: 0
source: sounds
benchmark: null
labels: null
label_column: null
label_separator: null
background: null
unannotated: background
group_by: null
sample_rate: null
folds: 2
provenance:
  data_fingerprint: 3b95ca56cd767423
  python: 3.11.7
  libraries:
    esc_cli: 0.1.0
    numpy: 2.4.6
    av: 18.1.1
    soxr: 1.2.0
    scikit_learn: 1.9.1
    torch: 2.16.0
    torchaudio: 2.11.1
    onnxruntime: 1.32.0
    timm: 1.0.32
