"""What 8 bits cost: each fold's model of a run, as trained and quantised, on its held-out ESC-50 clips.

Usage: python -m benchmarks.quantised RUN
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.accuracy import esc50_part
from benchmarks.common import record
from esc_cli.evaluation.metrics import measure
from esc_cli.evaluation.scoring import score_new_data, training_data
from esc_cli.export.deploy import quantise
from esc_cli.progress import Meter
from esc_cli.runs import Run


def main(run: Path) -> None:
    store, rows = training_data(Run(run)), []
    for fold, model in Run(run).fold_models().items():
        test = replace(store, segments=[s for s in esc50_part(Run(run)).segments if s.fold == fold])
        with TemporaryDirectory() as scratch:
            small = Path(scratch, "int8.onnx")
            quantise(model, small, store, [segment for segment in store.segments if segment.fold != fold])
            floats, int8 = (measure(score_new_data(path, test, Meter())).top1_accuracy for path in (model, small))
        rows.append({"recipe": Run(run).recipe().name, "fold": fold, "float": floats, "int8": int8})
    record("quantised", rows, keys=2)


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
