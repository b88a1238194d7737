"""Five folds of `quick` and the final model, against six times one fold. Few epochs, or it takes an hour."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import ESC, measure, record
from benchmarks.speed.inputs import Inputs

EPOCHS = 3


def main(inputs: Inputs) -> None:
    train = (ESC, "train", "--recipe", "quick", "--data", inputs.prepared(inputs.esc50()))
    with TemporaryDirectory(dir=inputs.work) as name:
        brief = ("--set", "train.epochs=1", "--set", "train.examples_per_epoch=8")
        measure(*train, *brief, "--fold", 1, "--out", Path(name, "brief"))  # computes the features
        train += ("--set", f"train.epochs={EPOCHS}")
        one, every = (measure(*train, "--fold", fold, "--out", Path(name, fold)).seconds for fold in ("1", "all"))
        evaluate = measure(ESC, "evaluate", Path(name, "all")).seconds
    figures = {"one_fold_seconds": one, "all_seconds": every, "ratio": every / (6 * one), "evaluate_seconds": evaluate}
    record("folds_speed", [{"epochs": EPOCHS, **figures}])
