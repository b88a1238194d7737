"""Train folds of a recipe on ESC-50, each as a whole command, and record accuracy and wall time.

Usage: python -m benchmarks.accuracy PREPARED_ESC50 RECIPE FOLD...
"""

import sys
from pathlib import Path

from benchmarks.common import ESC, measure, record
from esc_cli.data.store import Store
from esc_cli.evaluation.metrics import measure as measure_accuracy
from esc_cli.evaluation.scoring import score_new_data
from esc_cli.progress import Meter


def main(data: Path, recipe: str, folds: list[int]) -> None:
    run = data.parent.parent / "runs" / f"{data.name}-{recipe}"
    for fold in folds:
        if (run / f"fold{fold}").exists():
            sys.exit(f"{run} has fold {fold} already, so its time would be false. Delete it first.")
        seconds = measure(ESC, "train", "--recipe", recipe, "--data", data, "--fold", fold, "--out", run).seconds
        held_out = Store.open(data)
        held_out.segments = [segment for segment in held_out.segments if segment.fold == fold]
        accuracy = measure_accuracy(score_new_data(run / f"fold{fold}/model.onnx", held_out, Meter())).accuracy
        record("accuracy", [{"recipe": recipe, "fold": fold, "accuracy": accuracy, "seconds": round(seconds)}], keys=2)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], list(map(int, sys.argv[3:]))) if len(sys.argv) > 3 else sys.exit(__doc__)
