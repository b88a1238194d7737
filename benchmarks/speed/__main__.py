"""Time every feature as users call it, and record the figures in results/.

Usage: python -m benchmarks.speed DATA_FOLDER WORK_FOLDER [PART...]

DATA_FOLDER holds esc50/ and urbansound8k/.
The parts are preparing, training, muon, whole_fold, predicting, general, ptfmsan and commands; by default, all.
WORK_FOLDER keeps the inputs for the next time, about 10 GB. Set PEER_PYTHON to a Python with OpenSoundscape to time it
too.
"""

import sys
from pathlib import Path

from benchmarks.speed import commands, general, muon, predicting, preparing, ptfmsan, training, whole_fold
from benchmarks.speed.inputs import Inputs

_MODULES = (preparing, training, muon, whole_fold, predicting, general, ptfmsan, commands)
PARTS = {part.__name__.rpartition(".")[2]: part for part in _MODULES}

if __name__ == "__main__":
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= set(PARTS):
        sys.exit(__doc__)
    for name in sys.argv[3:] or PARTS:
        PARTS[name].main(Inputs(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()))
