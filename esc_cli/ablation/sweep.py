"""`esc ablate`: train whatever cells are missing, and measure those that are there."""

import json
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from esc_cli.ablation.cells import Cell, cells_of, run_name
from esc_cli.ablation.claims import Hits, Verdict, detectable_difference, judge
from esc_cli.ablation.cost import seconds_per_example, size_of
from esc_cli.data.store import Store, find_store
from esc_cli.errors import EscError, UsageError
from esc_cli.evaluation.metrics import accuracy_interval
from esc_cli.evaluation.run_folder import RUNS_FOLDER, read_run
from esc_cli.evaluation.scoring import score_folds
from esc_cli.files import write_text
from esc_cli.inference.model_file import fold_folder, fold_models
from esc_cli.progress import Meter, spoken_duration
from esc_cli.recipe.load import load_recipe
from esc_cli.recipe.save import RECIPE_FILE, differences, save_recipe
from esc_cli.recipe.schema import TrainRecipe
from esc_cli.recipe.tables import AblateRecipe
from esc_cli.training.hardware import Resources, choose_hardware
from esc_cli.training.jobs import Job, run_at_once
from esc_cli.training.plan import Plan, make_plan
from esc_cli.training.run import train
from esc_cli.training.team import ALONE, Team

_CELLS = "cells"
_HITS_FILE = "right.json"
_CELL_FAILURES = (EscError, RuntimeError, MemoryError)  # torch reports lack of memory as RuntimeError


@dataclass(frozen=True)
class CellResult:
    row: str
    column: str
    paper: float | None  # quoted
    parameters: int
    multiply_adds: int
    status: str  # done, failed or pending
    runs: list[str]
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    estimated_seconds: float | None = None  # of what is left to train
    error: str | None = None


@dataclass(frozen=True)
class TableResult:
    title: str
    budget: str
    detectable_difference: float
    cells: list[CellResult]
    claims: list[Verdict]


class Sweep:
    def __init__(
        self, recipe: AblateRecipe, store: Store, out: Path | None, resources: Resources, meter: Meter
    ) -> None:
        base = recipe.base.model_copy(update={"data": store.folder.resolve()})
        self.recipe = recipe.model_copy(update={"base": base, "seed": base.seed})
        self.store, self.resources, self.meter = store, resources, meter
        self.out = out or RUNS_FOLDER / f"{store.folder.resolve().name}-{base.name}-{recipe.name}"
        self.cells = cells_of(recipe.table, base, store)
        self._existing = self._runs_nearby()
        self._plans: dict[Path, Plan] = {}  # each distinct run
        self._runs = [[self._add_run(cell, seed) for seed in range(recipe.seeds)] for cell in self.cells]
        if len(self.cells) > 1 and len(self._plans) == recipe.seeds:
            raise UsageError(
                f"Under the recipe '{base.name}', all of this table's cells are the same run, so it compares nothing. "
                f"The table was written for '{recipe.table.recipe}'."
            )
        self._folds = [fold for fold in self._plans[self._runs[0][0]].folds() if fold is not None]
        if not self._folds:
            raise UsageError("An ablation needs a fold to test on: --fold N or --fold all, on data with two or more.")
        self._sizes = {run: size_of(plan) for run, plan in self._plans.items()}
        self._seconds: dict[Path, float] = {}
        self._errors: dict[Path, str] = {}

    def forecast(self) -> None:
        """Say how long the missing cells will take, and what they will be able to show."""
        if pending := [run for run in self._plans if self._missing_folds(run)]:
            self.meter.start("Timing a few steps", None)
            plans, sizes = [self._plans[run] for run in pending], [self._sizes[run] for run in pending]
            hardware = choose_hardware(replace(self.resources, compiled=False), self.recipe.base.train.precision)
            speeds = []
            # A cell that cannot take a step is marked when its turn comes.
            with TemporaryDirectory() as scratch, suppress(*_CELL_FAILURES):
                speeds = seconds_per_example(plans, sizes, hardware, Path(scratch))
            for run, plan, speed in zip(pending, plans, speeds, strict=False):
                examples = sum(sum(plan.batch_sizes(fold)) for fold in self._missing_folds(run))
                self._seconds[run] = speed * examples * plan.recipe.train.epochs
            total = spoken_duration(sum(self._seconds.values())) if speeds else "unknown"
            self.meter.say(f"{len(pending)} of {len(self._plans)} runs to train. Estimated time: {total} ({hardware}).")
        self.meter.say(
            f"On {self._test_clips()} test clips, two cells must differ by about "
            f"{100 * detectable_difference(self._test_clips()):.1f} points for it to show."
        )

    def train(self, team: Team = ALONE) -> None:
        """Each of a team's members trains its own share of the runs."""
        team.by_leader(self._record_recipe)
        pending = team.by_leader(lambda: [run for run in self._plans if self._missing_folds(run)])
        if team.size > 1:
            pending = sorted(pending, key=lambda run: -self._sizes[run].multiply_adds)[team.index :: team.size]
        if self.resources.jobs > 1 and len(pending) > 1:
            self._train_at_once(pending)
        else:
            for number, run in enumerate(pending, 1):
                self.meter.say(f"Run {number} of {len(pending)}: {self._title(run)}")
                try:
                    train(self._plans[run].recipe, self.store, run, self.resources, self.meter)
                except _CELL_FAILURES as error:
                    self._note(run, error)
        for errors in team.gather(self._errors):
            self._errors |= errors

    def _train_at_once(self, runs: list[Path]) -> None:
        alone, jobs = replace(self.resources, jobs=1), []
        for run in runs:
            recipe, folders = self._plans[run].recipe, [fold_folder(run, fold) for fold in self._folds]
            jobs.append(Job(partial(_train_cell, recipe, run, alone), folders, recipe.train.epochs))
        with closing(run_at_once(jobs, self.resources.jobs, self.meter)) as endings:
            for index, error in endings:
                if error and not isinstance(error, _CELL_FAILURES):
                    raise error
                self.meter.say(f"Ended: {self._title(runs[index])}")
                self._note(runs[index], error)

    def _note(self, run: Path, error: BaseException | None) -> None:
        if error:
            self._errors[run] = (str(error) or type(error).__name__).splitlines()[0]
            self.meter.say(f"That cell failed, and the rest go on: {self._errors[run]}")

    def _title(self, run: Path) -> str:
        cell = next(cell for cell, runs in zip(self.cells, self._runs, strict=True) if run in runs)
        return f"{cell.row}, {cell.column}" + f", seed {self._plans[run].recipe.seed}" * (self.recipe.seeds > 1)

    def result(self) -> TableResult:
        measured, results = {}, []
        for cell, runs in zip(self.cells, self._runs, strict=True):
            error = next((self._errors[run] for run in runs if run in self._errors), None)
            status, size = "failed" if error else "pending", asdict(self._sizes[runs[0]])
            result = CellResult(
                cell.row, cell.column, cell.paper, **size, status=status, runs=list(map(str, runs)), error=error
            )
            if any(self._missing_folds(run) for run in runs):
                result = replace(result, estimated_seconds=sum(self._seconds.get(run, 0) for run in runs) or None)
            else:
                hits = measured[cell.row, cell.column] = self._hits(runs)
                interval = accuracy_interval(hits.right, hits.groups)
                result = replace(result, status="done", accuracy=float(hits.right.mean()), interval=interval)
            results.append(result)
        table = self.recipe.table
        return TableResult(
            table.title, self._budget(), detectable_difference(self._test_clips()), results, judge(table, measured)
        )

    def _runs_nearby(self) -> dict[str, Path]:
        """Tables that lie side by side share their cells. These are known by recipe, as folder names can change."""
        files = sorted(self.out.parent.glob(f"*/{_CELLS}/*/{RECIPE_FILE}"), key=lambda f: f.parents[2] == self.out)
        runs = {}
        for file in files:
            with suppress(UsageError):  # another version's, or damaged
                stored = read_run(file.parent)
                runs[run_name(stored, str(stored.provenance.get("data_fingerprint")))] = file.parent
        return runs

    def _add_run(self, cell: Cell, repeat: int) -> Path:
        plan = make_plan(cell.recipe.model_copy(update={"seed": cell.recipe.seed + repeat}), self.store)
        name = run_name(plan.recipe, self.store.fingerprint)
        run = self._existing.get(name, self.out / _CELLS / name)
        self._plans[run] = plan
        return run

    def _missing_folds(self, run: Path) -> list[int]:
        return [fold for fold in self._folds if fold not in fold_models(run)]

    def _hits(self, runs: list[Path]) -> Hits:
        right = np.mean([[hit for fold in self._folds for hit in self._right(run, fold)] for run in runs], 0)
        clips = [s for fold in self._folds for s in self.store.segments if s.fold == fold and s.labels]
        return Hits(right, np.array([clip.group or clip.recording for clip in clips]))

    def _right(self, run: Path, fold: int) -> list[bool]:
        """For each of a fold's labelled clips. Scoring takes a while, so it is kept."""
        path = fold_folder(run, fold) / _HITS_FILE
        if not path.exists():
            scored = score_folds(run, self.store, self.meter, only=fold)
            write_text(path, json.dumps(scored.is_right[scored.truth.any(1)].tolist()))
        return list(json.loads(path.read_text()))

    def _test_clips(self) -> int:
        return sum(segment.fold in self._folds and bool(segment.labels) for segment in self.store.segments)

    def _budget(self) -> str:
        def span(values: Iterable[int]) -> str:
            least, *others = sorted(set(values))
            return f"{least:,}" + (f" to {others[-1]:,}" if others else "")

        plans = self._plans.values()
        epochs, band = span(plan.recipe.train.epochs for plan in plans), span(plan.bandwidth_hz for plan in plans)
        examples = span(sum(plan.batch_sizes(self._folds[0])) for plan in plans)
        folds = f"fold {self._folds[0]} only" if len(self._folds) == 1 else f"all {len(self._folds)} folds"
        return (
            f"Recipe {self.recipe.base.name}: {epochs} epochs of {examples} examples, last epoch; "
            f"{self.recipe.seeds} seed(s); {self.store.name} up to {band} Hz, {folds}, "
            f"{self._test_clips():,} test clips."
        )

    def _record_recipe(self) -> None:
        """A folder keeps one budget. A second table in it gets a recipe file of its own."""
        first = self.out / RECIPE_FILE
        if not first.exists() and self.out.exists() and (self.out.is_file() or any(self.out.glob("[!.]*"))):
            raise UsageError(f"{self.out} exists and is not an ablation. Choose another --out.")
        target = first
        if first.exists():
            stored = load_recipe(AblateRecipe, str(first))
            if changes := differences(stored.base, self.recipe.base):
                raise UsageError("\n".join([f"{self.out} has another budget:", *changes, "Choose another --out."]))
            if stored.name != self.recipe.name:
                target = self.out / f"{self.recipe.name}.{RECIPE_FILE}"
        save_recipe(target, self.recipe, data_fingerprint=self.store.fingerprint)


def _train_cell(recipe: TrainRecipe, run: Path, resources: Resources) -> None:
    train(recipe, find_store(recipe.data), run, resources, Meter())
