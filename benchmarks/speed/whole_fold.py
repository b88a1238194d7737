"""A whole fold of `quick`, with start-up, features and export, in steps of the literal network."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import ESC, measure, record
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.training import BATCH, in_own_process, literal_rate


def main(inputs: Inputs) -> None:
    step_seconds = BATCH / in_own_process(literal_rate)
    with TemporaryDirectory(dir=inputs.work) as folder:
        data, run = Path(folder, "data"), Path(folder, "run")
        shutil.copytree(inputs.prepared(inputs.esc50()), data, ignore=shutil.ignore_patterns("cache"))
        seconds = measure(ESC, "train", "--recipe", "quick", "--data", data, "--fold", 1, "--out", run).seconds
        accuracy = json.loads(measure(ESC, "evaluate", run, "--format", "json").stdout)["accuracy"]
    figures = {"seconds": seconds, "literal_steps": seconds / step_seconds, "fold_1_accuracy": accuracy}
    record("whole_fold", [{"recipe": "quick", **figures}])
