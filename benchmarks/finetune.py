"""`finetune` against `quick` on UrbanSound8K, with all training clips or with a few of each class.

Usage: python -m benchmarks.finetune URBANSOUND8K_FOLDER ESC50_FOLDER all|CLIPS_A_CLASS...

With `all`, seconds are those of the whole default command: every fold, then the final model. With a number, each
fold is tested whole by a model trained on that many clips a class from the other folds.
"""

import shutil
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.common import ESC, measure, record
from benchmarks.scenes import unheard_clips
from esc_cli.data.prepare import prepare
from esc_cli.data.store import Store
from esc_cli.evaluation.scoring import score_folds
from esc_cli.progress import Meter
from esc_cli.recipe.load import load_recipe
from esc_cli.recipe.schema import PrepareRecipe, TrainRecipe
from esc_cli.runs import Run
from esc_cli.training.hardware import Resources
from esc_cli.training.run import train

RECIPES = ("finetune", "quick")


def prepared(urban: Path, clips: pd.DataFrame, folder: Path) -> Store:
    folder.mkdir()
    clips.to_csv(folder / "labels.csv", index=False)
    return prepare(PrepareRecipe(source=str(urban), labels=folder / "labels.csv", sample_rate=16_000), folder / "data")[
        0
    ]


def hits(run: Run, store: Store) -> list[bool]:
    scored = score_folds(run, store, Meter())
    return (scored.votes.argmax(1) == scored.truth.argmax(1)).tolist()


def compare(urban: Path, clips: pd.DataFrame, size: str, scratch: Path) -> list[dict]:
    right, seconds = {recipe: [] for recipe in RECIPES}, dict.fromkeys(RECIPES, "")
    if size == "all":
        store = prepared(urban, clips, scratch / size)
        for recipe in RECIPES:
            # With a copy of the data each, so that neither finds its features computed.
            data = shutil.copytree(store.folder, scratch / f"data-{recipe}")
            seconds[recipe] = measure(
                ESC, "train", "--recipe", recipe, "--data", data, "--out", scratch / recipe
            ).seconds
            right[recipe] = hits(scratch / recipe, store)
    else:
        for fold in sorted(set(clips.fold)):
            few = clips[clips.fold != fold].sample(frac=1, random_state=0).groupby("label").head(int(size))
            store = prepared(urban, pd.concat([few, clips[clips.fold == fold]]), scratch / str(fold))
            for recipe in RECIPES:
                run = train(
                    load_recipe(TrainRecipe, recipe, {"fold": fold}),
                    store,
                    scratch / f"{recipe}{fold}",
                    Resources(),
                    Meter(),
                )
                right[recipe] += hits(run, store)
    return [
        {
            "clips_a_class": size,
            "recipe": recipe,
            "accuracy": statistics.fmean(found),
            "test_clips": len(found),
            "seconds": seconds[recipe],
        }
        for recipe, found in right.items()
    ]


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    urban, esc50 = map(Path, sys.argv[1:3])
    for size in sys.argv[3:]:
        with TemporaryDirectory() as scratch:
            record("finetune", compare(urban, unheard_clips(urban, esc50), size, Path(scratch)), keys=2)
