"""Record finished runs on ESC-50 in results/accuracy.csv. Seconds are those of the run's own log.

Usage: python -m benchmarks.accuracy RUN...
"""

import csv
import sys
from pathlib import Path

from benchmarks.common import machine_of, record
from esc_cli.evaluation.evaluate import evaluate
from esc_cli.evaluation.run_folder import read_run
from esc_cli.recipe.schema import EvaluateRecipe


def main(run: Path) -> None:
    recipe, rows = read_run(run), []
    for fold in evaluate(EvaluateRecipe(run=run)).metrics.folds:
        log = csv.DictReader((run / f"fold{fold.fold}/log.csv").read_text().splitlines())
        seconds = round(sum(float(epoch["seconds"]) for epoch in log))
        rows.append({"recipe": recipe.name, "fold": fold.fold, "accuracy": fold.accuracy, "seconds": seconds})
    record("accuracy", rows, keys=2, machine=machine_of(run))


if __name__ == "__main__":
    for name in sys.argv[1:] or sys.exit(__doc__):
        main(Path(name))
