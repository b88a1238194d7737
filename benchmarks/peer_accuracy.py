"""Record OpenSoundscape's accuracy on ESC-50 fold 1 after a number of steps.

Usage: python -m benchmarks.peer_accuracy PEER_PYTHON ESC50_FOLDER STEPS
"""

import json
import sys
from pathlib import Path

from benchmarks.common import measure, record


def run_peer(python: str, *words: object) -> dict:
    return json.loads(measure(python, Path(__file__).with_name("peer.py"), *words).stdout.splitlines()[-1])


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    found = run_peer(sys.argv[1], "train", *sys.argv[2:])
    row = {"recipe": "OpenSoundscape", "fold": 1, "accuracy": found["accuracy"], "seconds": round(found["seconds"])}
    record("accuracy", [row], keys=2)
