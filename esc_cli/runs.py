"""A run's folder, and whether a command may carry on in a folder that already holds work.

`predict` imports this, so recipes (pydantic and YAML) are imported only where they are read.
"""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from esc_cli.errors import UsageError
from esc_cli.files import exclusive

if TYPE_CHECKING:
    from esc_cli.recipe.schema import Recipe, TrainRecipe

RUNS_FOLDER = Path("runs")
RECIPE_FILE, MODEL_FILE, LOG_FILE, CHECKPOINT_FILE = "recipe.yaml", "model.onnx", "log.csv", "checkpoint.pt"


def logged(log: Path, column: str) -> list[float]:
    """For each epoch. It is only for show, so a log that a spreadsheet has locked or rewritten counts as empty."""
    try:
        return [float(row[column]) for row in csv.DictReader(log.read_text(encoding="utf-8").splitlines())]
    except (OSError, KeyError, TypeError, ValueError):
        return []


def resume_or_refuse[Kind: Recipe](
    folder: Path,
    recipe: Kind,
    what: str,
    changed_inputs: Callable[[Kind], Iterable[str]] = lambda stored: (),
    occupied_by: str = "*",
) -> Kind | None:
    """The folder's own recipe if it is for the same work, or None if nothing in it matches the glob `occupied_by`."""
    from esc_cli.recipe.load import differences, load_recipe

    if not (folder / RECIPE_FILE).is_file():
        if folder.is_file() or any(folder.glob(occupied_by)):
            raise UsageError(f"{folder} exists and is not {what}. Choose another --out.")
        return None
    stored = load_recipe(type(recipe), str(folder / RECIPE_FILE))
    if changes := [*differences(stored, recipe), *changed_inputs(stored)]:
        raise UsageError("\n".join([f"{folder} holds {what} made differently:", *changes, "Choose another --out."]))
    return stored


@dataclass(frozen=True)
class Run:
    """The models of one recipe, one data set and one starting model. Fold None is the final model, on all clips."""

    folder: Path

    def __str__(self) -> str:
        return str(self.folder)

    @classmethod
    def all_in(cls, parent: Path = RUNS_FOLDER, pattern: str = "*") -> list[Run]:
        return [cls(file.parent) for file in sorted(parent.glob(f"{pattern}/{RECIPE_FILE}"))]

    def exists(self) -> bool:
        return (self.folder / RECIPE_FILE).is_file()

    def fold_folder(self, fold: int | None) -> Path:
        return self.folder / ("final" if fold is None else f"fold{fold}")

    def model(self, fold: int | None) -> Path:
        return self.fold_folder(fold) / MODEL_FILE

    def fold_models(self) -> dict[int, Path]:
        numbers = (path.parent.name.removeprefix("fold") for path in self.folder.glob(f"fold*/{MODEL_FILE}"))
        return {fold: self.model(fold) for fold in sorted(int(number) for number in numbers if number.isdecimal())}

    def logs(self) -> list[Path]:
        return sorted(self.folder.glob(f"*/{LOG_FILE}"))

    def recipe(self) -> TrainRecipe:
        from esc_cli.recipe import load, schema

        if not self.exists():
            raise UsageError(f"{self} is not a run: it has no {RECIPE_FILE}. `esc train` makes runs, under runs/.")
        return load.load_recipe(schema.TrainRecipe, str(self.folder / RECIPE_FILE))

    def was_trained_on(self, fingerprint: str) -> bool:
        return self.exists() and self.recipe().provenance.get("data_fingerprint") == fingerprint

    def claim(self, recipe: TrainRecipe, fingerprint: str, hardware: str, start: str | None = None) -> None:
        """Record the recipe in a new folder, or check that an existing one is for the same work."""
        from esc_cli.recipe.load import save_recipe

        def changed_inputs(stored: TrainRecipe) -> Iterator[str]:
            if stored.provenance.get("data_fingerprint") != fingerprint:
                yield f"  data: what is in {recipe.data} is not what it was trained on"
                yield f"  (to go on with the data as it was: esc train --recipe {file} --out {self})"
            if stored.provenance.get("starting_model") != start:
                yield "  from: another starting model"
                yield "  (to go on, give the model that it began with, such as an earlier esc's bundled one, as --from)"

        if not self.exists():  # before the lock, which would leave a file in somebody else's folder
            resume_or_refuse(self.folder, recipe, "a run", occupied_by="[!.]*")
        with exclusive(file := self.folder / RECIPE_FILE, wait=True):
            stored = resume_or_refuse(self.folder, recipe, "a run", changed_inputs, occupied_by="[!.]*")
            if stored and (stored.fold, stored.data) == (recipe.fold, recipe.data):
                return
            if stored and stored.fold != recipe.fold:
                recipe = recipe.model_copy(update={"fold": "all"})  # so that the file repeats every model here
            save_recipe(file, recipe, data_fingerprint=fingerprint, starting_model=start, hardware=hardware)
