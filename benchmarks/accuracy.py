"""Record finished runs on ESC-50 in results/accuracy.csv. Seconds are those of the run's own log.

Usage: python -m benchmarks.accuracy RUN...
"""

import re
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.common import machine_of, record
from esc_cli.data.store import Store
from esc_cli.evaluation.scoring import score_folds, training_data
from esc_cli.progress import Meter
from esc_cli.runs import Run, logged


def esc50_part(run: Run) -> Store:
    """Its data, less the background and other clips that the bundled model also trains on."""
    store = training_data(run)
    return replace(store, segments=[s for s in store.segments if re.search(r"\b\d-\d+-[A-Z]-\d+\.", s.recording)])


def main(run: Path) -> None:
    recipe, rows = Run(run).recipe(), []
    scored = score_folds(Run(run), esc50_part(Run(run)), Meter())
    for fold in sorted(set(scored.folds.tolist())):
        accuracy = float(scored.is_answer_right[scored.folds == fold].mean())
        seconds = ""  # a head on a frozen encoder has no log
        if (log := run / f"fold{fold}/log.csv").exists():
            seconds = round(sum(logged(log, "seconds")))
        rows.append({"recipe": recipe.name, "fold": fold, "accuracy": accuracy, "seconds": seconds})
    record("accuracy", rows, keys=2, machine=machine_of(run))


if __name__ == "__main__":
    for name in sys.argv[1:] or sys.exit(__doc__):
        main(Path(name))
