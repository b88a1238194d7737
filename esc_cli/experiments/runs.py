"""The runs behind a table's cells: where each lies, and what it holds so far."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from esc_cli.data.store import Store
from esc_cli.errors import UsageError
from esc_cli.evaluation.overlap import already_heard, is_fair
from esc_cli.evaluation.run_folder import read_run
from esc_cli.evaluation.scoring import score_folds
from esc_cli.experiments.cells import Cell, cells_of, run_name
from esc_cli.experiments.claims import Hits
from esc_cli.experiments.cost import size_of
from esc_cli.files import write_text
from esc_cli.inference.model_file import fold_folder, fold_models
from esc_cli.progress import Meter
from esc_cli.recipe.save import RECIPE_FILE
from esc_cli.recipe.tables import AblateRecipe
from esc_cli.training.plan import Plan, make_plan

_CELLS = "cells"
_HITS_FILE = "right.json"
_FAILURE_FILE = ".failure"  # hidden, so that a folder which holds nothing else can still become a run


class CellRuns:
    def __init__(self, recipe: AblateRecipe, store: Store, out: Path) -> None:
        self.recipe, self.store, self.out = recipe, store, out
        self.plans: dict[Path, Plan] = {}  # each distinct run
        self._existing = self._runs_nearby()
        cells = cells_of(recipe.table, recipe.base, store)
        self.cells = [(cell, [self._add(cell, repeat) for repeat in range(recipe.seeds)]) for cell in cells]
        if len(cells) > 1 and len(self.plans) == recipe.seeds:
            raise UsageError(
                f"Under the recipe '{recipe.base.name}', all of this table's cells are the same run, so it compares "
                f"nothing. The table was written for '{recipe.table.recipe}'."
            )
        self.folds = [fold for fold in next(iter(self.plans.values())).folds() if fold is not None]
        if not self.folds:
            raise UsageError("An ablation needs a fold to test on: --fold N or --fold all, on data with two or more.")
        self.clips = [clip for fold in self.folds for clip in store.segments if clip.fold == fold and clip.labels]
        self.sizes = {run: size_of(plan) for run, plan in self.plans.items()}
        self.unfair = {run for run, plan in self.plans.items() if not self._is_fair(plan)}

    def missing_folds(self, run: Path) -> list[int]:
        trained = fold_models(run)
        return [fold for fold in self.folds if fold not in trained]

    def pending(self) -> list[Path]:
        return [run for run in self.plans if self.missing_folds(run)]

    def title(self, cell: Cell) -> str:
        return cell.row + f", {cell.column}" * (len(self.recipe.table.columns) > 1)

    def first_cell_of(self, run: Path) -> Cell:
        return next(cell for cell, runs in self.cells if run in runs)

    def _is_fair(self, plan: Plan) -> bool:
        """Known before training: only a starting model can have heard the test clips."""
        heard = 0
        for fold in self.folds:
            if start := plan.starting_model(fold):
                heard += len(already_heard([clip for clip in self.clips if clip.fold == fold], start.heard.marks))
        return is_fair(heard, len(self.clips))

    def failure(self, run: Path) -> str | None:
        path = run / _FAILURE_FILE
        return path.read_text(encoding="utf-8") if self.missing_folds(run) and path.exists() else None

    def record_failure(self, run: Path, message: str) -> None:
        write_text(run / _FAILURE_FILE, message)

    def forget_failure(self, run: Path) -> None:
        (run / _FAILURE_FILE).unlink(missing_ok=True)

    def hits(self, runs: list[Path], meter: Meter) -> Hits:
        right = np.array([[hit for fold in self.folds for hit in self._right(run, fold, meter)] for run in runs], float)
        return Hits(right, np.array([clip.group or clip.recording for clip in self.clips]))

    def _right(self, run: Path, fold: int, meter: Meter) -> list[bool]:
        """For each of a fold's labelled clips. Scoring takes a while, so it is kept."""
        path = fold_folder(run, fold) / _HITS_FILE
        if not path.exists():
            scored = score_folds(run, self.store, meter, only=fold)
            write_text(path, json.dumps(scored.is_right[scored.truth.any(1)].tolist()))
        return list(json.loads(path.read_text()))

    def _runs_nearby(self) -> dict[str, Path]:
        """Tables that lie side by side share their cells. These are known by recipe, as folder names can change."""
        files = sorted(self.out.parent.glob(f"*/{_CELLS}/*/{RECIPE_FILE}"), key=lambda f: f.parents[2] == self.out)
        runs = {}
        for file in files:
            with suppress(UsageError):  # another version's, or damaged
                stored = read_run(file.parent)
                inputs = (str(stored.provenance.get(key) or "") for key in ("data_fingerprint", "starting_model"))
                runs[run_name(stored, *inputs)] = file.parent
        return runs

    def _add(self, cell: Cell, repeat: int) -> Path:
        try:
            plan = make_plan(cell.recipe.model_copy(update={"seed": cell.recipe.seed + repeat}), self.store)
        except UsageError as error:
            raise UsageError(f"The cell '{self.title(cell)}' cannot be trained. {error}") from None
        name = run_name(plan.recipe, self.store.fingerprint, plan.start_digest or "")
        run = self._existing.get(name, self.out / _CELLS / name)
        self.plans[run] = plan
        return run
