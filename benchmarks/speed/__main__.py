"""Time every feature as users call it, and record the figures in results/.

Usage: python -m benchmarks.speed DATA_FOLDER WORK_FOLDER [PART...]

DATA_FOLDER holds esc50/, urbansound8k/ and ambience/. Without a PART, all are timed.
WORK_FOLDER keeps the inputs for the next time, about 20 GB. Set PEER_PYTHON to a Python with OpenSoundscape to time it
too. onnxruntime cannot be held to fewer instructions than the CPU has, so figures for AVX2 need a CPU with no more.
"""

import sys
from pathlib import Path

from benchmarks import search, survey
from benchmarks.speed import (
    archives,
    commands,
    folds,
    general,
    muon,
    predicting,
    preparing,
    ptfmsan,
    training,
    whole_fold,
)
from benchmarks.speed.inputs import Inputs

_MODULES = (preparing, training, muon, whole_fold, folds, predicting, general, ptfmsan, commands, archives)
PARTS = {part.__name__.rpartition(".")[2]: part.main for part in _MODULES} | {
    "levels": lambda inputs: survey.speed(inputs.data / "ambience", inputs.work),
    "large_indexes": lambda inputs: search.speed(inputs.data, inputs.work),
    "review_keys": lambda inputs: search.keys(inputs.data, inputs.work),
}

if __name__ == "__main__":
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= set(PARTS):
        sys.exit(f"{__doc__}\nParts: {', '.join(PARTS)}")
    for name in sys.argv[3:] or PARTS:
        PARTS[name](Inputs(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()))
