"""The runs behind a table's cells: where each lies, what it costs and holds so far, and the figures that they give."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from esc_cli.data.store import Store
from esc_cli.errors import UsageError
from esc_cli.evaluation.intervals import proportion_interval
from esc_cli.evaluation.scoring import is_fair, overlapping, score_folds
from esc_cli.experiments.cells import Cell, cells_of, run_name
from esc_cli.experiments.claims import Hits, Verdict, detectable_difference, judge
from esc_cli.files import write_text
from esc_cli.models.build import count_parameters
from esc_cli.models.frontends import frame_count
from esc_cli.progress import Meter
from esc_cli.recipe.tables import AblateRecipe
from esc_cli.runs import Run
from esc_cli.training.features import load_features
from esc_cli.training.finish import folds_to_train
from esc_cli.training.hardware import Hardware, naming_lack_of_memory
from esc_cli.training.loop import Trainer
from esc_cli.training.plan import Plan, make_plan

_CELLS = "cells"
_FAILURE_FILE = ".failure"  # hidden, so that a folder which holds nothing else can still become a run


@dataclass(frozen=True)
class Size:
    parameters: int
    multiply_adds: int  # of the body, for one window


def size_of(plan: Plan) -> Size:
    body = plan.new_body().eval().requires_grad_(False)
    features = torch.ones(1, frame_count(plan.frontend, plan.recipe.audio.window), plan.frontend.bands)
    with FlopCounterMode(display=False) as counter:
        body(features)
    return Size(count_parameters(body), counter.get_total_flops() // 2)


def seconds_per_example(plans: list[Plan], sizes: list[Size], hardware: Hardware, scratch: Path) -> list[float]:
    """Time real steps of the cheapest and the costliest, and place the rest between them by multiply-adds."""
    by_work = {size.multiply_adds: plan for size, plan in zip(sizes, plans, strict=True)}
    ends = sorted({min(by_work), max(by_work)})
    timed = [_time_steps(by_work[work], hardware, scratch) for work in ends]
    return [float(np.interp(size.multiply_adds, ends, timed)) for size in sizes]


@naming_lack_of_memory()
def _time_steps(plan: Plan, hardware: Hardware, scratch: Path) -> float:
    trainer = Trainer(plan, load_features(plan, scratch, hardware.device, Meter()), None, scratch, hardware)
    for _ in ("warming up", "timed"):
        began = time.perf_counter()
        float(trainer.step(trainer.sizes[0], progress=0.99))  # reading the loss waits for a GPU
    return (time.perf_counter() - began) / trainer.sizes[0]


class CellRuns:
    def __init__(self, recipe: AblateRecipe, store: Store, out: Path) -> None:
        self.recipe, self.store, self.out = recipe, store, out
        self.plans: dict[Run, Plan] = {}  # each distinct run
        self._existing = self._runs_nearby()
        cells = cells_of(recipe.table, recipe.base, store)
        self.cells = [(cell, [self._add(cell, repeat) for repeat in range(recipe.seeds)]) for cell in cells]
        if len(cells) > 1 and len(self.plans) == recipe.seeds:
            raise UsageError(
                f"Under the recipe '{recipe.base.name}', all of this table's cells are the same run, so it compares "
                f"nothing. The table was written for '{recipe.table.recipe}'."
            )
        self.folds = [fold for fold in folds_to_train(cells[0].recipe, store) if fold is not None]
        if not self.folds:
            raise UsageError("An ablation needs a fold to test on: --fold N or --fold all, on data with two or more.")
        self.clips = [clip for fold in self.folds for clip in store.segments if clip.fold == fold]
        self.sizes = {run: size_of(plan) for run, plan in self.plans.items()}
        self.unfair = {run for run, plan in self.plans.items() if not self._is_fair(plan)}

    def missing_folds(self, run: Run) -> list[int]:
        trained = run.fold_models()
        return [fold for fold in self.folds if fold not in trained]

    def pending(self) -> list[Run]:
        return [run for run in self.plans if self.missing_folds(run)]

    def title(self, cell: Cell) -> str:
        return f"{cell.row}, {cell.column}" if len(self.recipe.table.columns) > 1 else cell.row

    def first_cell_of(self, run: Run) -> Cell:
        return next(cell for cell, runs in self.cells if run in runs)

    def _is_fair(self, plan: Plan) -> bool:
        """Known before training: only a starting model can have heard the test clips."""
        heard = 0
        for fold in self.folds:
            if start := plan.starting_model(fold):
                heard += len(overlapping([clip for clip in self.clips if clip.fold == fold], start.clips.fingerprints))
        return is_fair(heard, len(self.clips))

    def failure(self, run: Run) -> str | None:
        path = run.folder / _FAILURE_FILE
        return path.read_text(encoding="utf-8") if self.missing_folds(run) and path.exists() else None

    def record_failure(self, run: Run, message: str) -> None:
        write_text(run.folder / _FAILURE_FILE, message)

    def forget_failure(self, run: Run) -> None:
        (run.folder / _FAILURE_FILE).unlink(missing_ok=True)

    def hits(self, runs: list[Run], meter: Meter) -> Hits:
        right = np.array([score_folds(run, self.store, meter, self.folds).is_answer_right for run in runs], float)
        return Hits(right, np.array([clip.cluster for clip in self.clips]))

    def _runs_nearby(self) -> dict[str, Run]:
        """Tables that lie side by side share their cells. These are known by recipe, as folder names can change."""
        runs = {}
        for run in sorted(Run.all_in(self.out.parent, f"*/{_CELLS}/*"), key=lambda r: r.folder.parents[1] == self.out):
            with suppress(UsageError):  # another version's, or damaged
                stored = run.recipe()
                inputs = (str(stored.provenance.get(key) or "") for key in ("data_fingerprint", "starting_model"))
                runs[run_name(stored, *inputs)] = run
        return runs

    def _add(self, cell: Cell, repeat: int) -> Run:
        try:
            plan = make_plan(cell.recipe.model_copy(update={"seed": cell.recipe.seed + repeat}), self.store)
        except UsageError as error:
            raise UsageError(f"The cell '{self.title(cell)}' cannot be trained. {error}") from None
        name = run_name(plan.recipe, self.store.fingerprint, plan.start_digest or "")
        run = self._existing.get(name, Run(self.out / _CELLS / name))
        self.plans[run] = plan
        return run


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
    interval: tuple[float, float] | None = None  # over the choice of test clips
    seed_accuracies: list[float] | None = None
    estimated_seconds: float | None = None  # of what is left to train
    error: str | None = None
    fair: bool = True  # false where its starting model was trained on the test clips


@dataclass(frozen=True)
class TableResult:
    title: str
    budget: str
    seeds: int
    clips: int
    detectable_difference: float
    caveats: list[str]
    cells: list[CellResult]
    claims: list[Verdict]


def tabulate(table: CellRuns, seconds_left: Mapping[Run, float], meter: Meter) -> TableResult:
    measured, results = {}, {}
    for cell, runs in table.cells:
        error = next(filter(None, map(table.failure, runs)), None)
        result = CellResult(
            cell.row,
            cell.column,
            cell.paper,
            **asdict(table.sizes[runs[0]]),
            status="failed" if error else "pending",
            runs=list(map(str, runs)),
            error=error,
            fair=runs[0] not in table.unfair,
        )
        if any(map(table.missing_folds, runs)):
            result = replace(result, estimated_seconds=sum(seconds_left.get(run, 0) for run in runs) or None)
        else:
            hits = measured[cell.row, cell.column] = table.hits(runs, meter)
            result = replace(
                result,
                status="done",
                accuracy=float(hits.right.mean()),
                interval=proportion_interval(hits.right.mean(0), hits.groups),
                seed_accuracies=hits.right.mean(1).tolist(),
            )
        results[cell.row, cell.column] = result
    layout = table.recipe.table
    withheld = {}
    for claim in layout.claims:
        pairs = [(results[better], results[worse]) for better, worse in layout.pairs(claim)]
        if all(better.runs == worse.runs for better, worse in pairs):
            withheld[claim] = "same run"
        elif not all(result.fair for pair in pairs for result in pair):
            withheld[claim] = "not fair"
    return TableResult(
        layout.title,
        _budget(table),
        table.recipe.seeds,
        len(table.clips),
        detectable_difference(len(table.clips)),
        list(caveats(table)),
        list(results.values()),
        judge(layout, measured, withheld),
    )


def caveats(table: CellRuns) -> Iterator[str]:
    """What is amiss with cells, whatever training brings."""
    for cell, runs in table.cells:
        if (first := table.first_cell_of(runs[0])) is not cell and (first, runs) in table.cells:
            reason = (
                "the starting model decides the network"
                if cell.recipe.start_from
                else "what differs has no effect here"
            )
            yield f"'{table.title(cell)}' is the same run as '{table.title(first)}': {reason}."
    if unfair := [f"'{table.title(cell)}'" for cell, runs in table.cells if runs[0] in table.unfair]:
        yield f"Not fair, as the starting model was trained on the test clips or their recordings: {', '.join(unfair)}."


def _budget(table: CellRuns) -> str:
    def span(values: Iterable[int]) -> str:
        least, *others = sorted(set(values))
        return f"{least:,}" + (f" to {others[-1]:,}" if others else "")

    plans, folds = table.plans.values(), table.folds
    epochs, band = span(plan.recipe.train.epochs for plan in plans), span(plan.bandwidth_hz for plan in plans)
    examples = span(sum(plan.batch_sizes(folds[0])) for plan in plans)
    tested = f"fold {folds[0]} only" if len(folds) == 1 else f"all {len(folds)} folds"
    return (
        f"Recipe {table.recipe.base.name}: {epochs} epochs of {examples} examples, last epoch; "
        f"{table.recipe.seeds} seed(s); {table.store.name} up to {band} Hz, {tested}, {len(table.clips):,} test clips."
    )
