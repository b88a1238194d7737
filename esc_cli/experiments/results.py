"""A table's figures and verdicts, from whichever of its runs are finished."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from esc_cli.evaluation.intervals import proportion_interval
from esc_cli.experiments.claims import Verdict, detectable_difference, judge
from esc_cli.experiments.runs import CellRuns
from esc_cli.progress import Meter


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


def tabulate(table: CellRuns, seconds_left: Mapping[Path, float], meter: Meter) -> TableResult:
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
