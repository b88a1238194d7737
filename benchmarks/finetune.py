"""`finetune` against `quick`, with a few clips a class of sounds that the bundled model has never heard.

Usage: python -m benchmarks.finetune OFFICE_FOLDER CLIPS_A_CLASS...

OFFICE_FOLDER has a folder for each class of DCASE 2016 task 2's training set. Each draw is tested on the other clips.
"""

import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import ESC, measure, record
from benchmarks.scenes import clip_table
from esc_cli.data.prepare import prepare
from esc_cli.evaluation.scoring import score_folds
from esc_cli.progress import Meter
from esc_cli.recipe.schema import PrepareRecipe
from esc_cli.runs import Run

DRAWS = 2


def trial(office: Path, recipe: str, size: int, seed: int) -> tuple[list[bool], float]:
    """Which test clips were named, and the seconds of the whole training command."""
    clips = clip_table(office).sample(frac=1, random_state=seed)
    clips["fold"] = 1 + (clips.groupby("label").cumcount() < size)
    with TemporaryDirectory() as scratch:
        table, data, run = (Path(scratch, name) for name in ("labels.csv", "data", "run"))
        clips.to_csv(table, index=False)
        store = prepare(PrepareRecipe(source=str(office), labels=table, sample_rate=16_000), data)[0]
        seconds = measure(ESC, "train", "--recipe", recipe, "--data", data, "--fold", 1, "--out", run).seconds
        scored = score_folds(Run(run), store, Meter())
    return (scored.votes.argmax(1) == scored.truth.argmax(1)).tolist(), seconds


def main(office: Path, size: int) -> None:
    for recipe in ("finetune", "quick"):
        named, seconds = zip(*(trial(office, recipe, size, seed) for seed in range(DRAWS)), strict=True)
        right = [clip for draw in named for clip in draw]
        row = {"clips_a_class": size, "recipe": recipe, "accuracy": statistics.fmean(right), "test_clips": len(right)}
        record("finetune", [row | {"seconds": statistics.fmean(seconds)}], keys=2)


if __name__ == "__main__":
    for size in sys.argv[2:] or sys.exit(__doc__):
        main(Path(sys.argv[1]), int(size))
