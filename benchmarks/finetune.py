"""`finetune` against `quick` on UrbanSound8K, with all training clips and with a few of each class.

Usage: python -m benchmarks.finetune URBANSOUND8K_FOLDER ESC50_FOLDER CLIPS_A_CLASS|all...

Each fold is tested whole, by a model trained on clips drawn from the other folds. Seconds are those of the
whole `esc train` command, for one fold.
"""

import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.common import ESC, measure, record
from benchmarks.urban import unheard_clips
from esc_cli.data.store import Store
from esc_cli.evaluation.scoring import score_folds
from esc_cli.progress import Meter


def main(urban: Path, esc50: Path, sizes: list[str]) -> None:
    clips = unheard_clips(urban, esc50)
    for size in sizes:
        right, seconds = {"finetune": [], "quick": []}, {"finetune": [], "quick": []}
        for fold in sorted(set(clips.fold)):
            training = clips[clips.fold != fold].sample(frac=1, random_state=0)
            training = training if size == "all" else training.groupby("label").head(int(size))
            with TemporaryDirectory() as name:
                table, data = Path(name, "labels.csv"), Path(name, "data")
                pd.concat([training, clips[clips.fold == fold]]).to_csv(table, index=False)
                measure(ESC, "prepare", urban, "--labels", table, "--out", data, "--sample-rate", 16_000)
                for recipe in right:
                    options = ["--data", data, "--fold", fold, "--out", Path(name, recipe)]
                    seconds[recipe].append(measure(ESC, "train", "--recipe", recipe, *options).seconds)
                    scored = score_folds(Path(name, recipe), Store.open(data), Meter())
                    right[recipe] += (scored.votes.argmax(1) == scored.truth.argmax(1)).tolist()
        rows = []
        for recipe, hits in right.items():
            accuracy = statistics.fmean(hits)
            rows.append(
                {
                    "clips_a_class": size,
                    "recipe": recipe,
                    "accuracy": accuracy,
                    "test_clips": len(hits),
                    "seconds": statistics.fmean(seconds[recipe]),
                }
            )
        record("finetune", rows, keys=2)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]) if len(sys.argv) > 3 else sys.exit(__doc__)
