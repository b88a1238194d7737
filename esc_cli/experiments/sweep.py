"""`esc ablate`: train whatever cells are missing."""

from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from esc_cli.data.store import Store, find_store
from esc_cli.errors import EscError, UsageError
from esc_cli.evaluation.run_folder import RUNS_FOLDER
from esc_cli.experiments.claims import detectable_difference
from esc_cli.experiments.cost import seconds_per_example
from esc_cli.experiments.formats import detection_limit
from esc_cli.experiments.results import TableResult, caveats, tabulate
from esc_cli.experiments.runs import CellRuns
from esc_cli.inference.model_file import fold_folder
from esc_cli.progress import Meter, spoken_duration
from esc_cli.recipe.load import load_recipe
from esc_cli.recipe.save import RECIPE_FILE, differences, save_recipe
from esc_cli.recipe.schema import TrainRecipe
from esc_cli.recipe.tables import AblateRecipe
from esc_cli.training.hardware import Resources, choose_hardware
from esc_cli.training.jobs import Job, run_at_once
from esc_cli.training.run import train
from esc_cli.training.team import ALONE, Team

_CELL_FAILURES = (EscError, RuntimeError, MemoryError)  # torch reports lack of memory as RuntimeError


class Sweep:
    def __init__(
        self, recipe: AblateRecipe, store: Store, out: Path | None, resources: Resources, meter: Meter
    ) -> None:
        base = recipe.base.model_copy(update={"data": store.folder.resolve()})
        self.recipe = recipe.model_copy(update={"base": base, "seed": base.seed})
        self.store, self.resources, self.meter = store, resources, meter
        self.out = out or RUNS_FOLDER / f"{store.folder.resolve().name}-{base.name}-{recipe.name}"
        self._runs = CellRuns(self.recipe, store, self.out)
        self._seconds_left: dict[Path, float] = {}

    def forecast(self) -> None:
        """Say how long the missing cells will take, and what they will be able to show."""
        runs = self._runs
        if not (pending := runs.pending()):
            return
        self.meter.start("Timing a few steps", None)
        plans, sizes = [runs.plans[run] for run in pending], [runs.sizes[run] for run in pending]
        hardware = choose_hardware(replace(self.resources, compiled=False), self.recipe.base.train.precision)
        speeds = []
        # A cell that cannot take a step is marked when its turn comes.
        with TemporaryDirectory() as scratch, suppress(*_CELL_FAILURES):
            speeds = seconds_per_example(plans, sizes, hardware, Path(scratch))
        for run, plan, speed in zip(pending, plans, speeds, strict=False):
            examples = sum(sum(plan.batch_sizes(fold)) for fold in runs.missing_folds(run))
            self._seconds_left[run] = speed * examples * plan.recipe.train.epochs
        total = spoken_duration(sum(self._seconds_left.values())) if speeds else "unknown"
        self.meter.say(f"{len(pending)} of {len(runs.plans)} runs to train. Estimated time: {total} ({hardware}).")
        self.meter.say(detection_limit(len(runs.clips), detectable_difference(len(runs.clips))))
        for line in caveats(runs):
            self.meter.say(line)

    def train(self, team: Team = ALONE) -> None:
        """Each of a team's members trains its own share of the runs."""
        team.by_leader(self._record_recipe)
        pending = team.by_leader(self._runs.pending)
        if team.size > 1:
            pending = sorted(pending, key=lambda run: -self._runs.sizes[run].multiply_adds)[team.index :: team.size]
        for run in pending:
            self._runs.forget_failure(run)
        if self.resources.jobs > 1 and len(pending) > 1:
            self._train_at_once(pending)
        else:
            for number, run in enumerate(pending, 1):
                self.meter.say(f"Run {number} of {len(pending)}: {self._title(run)}")
                try:
                    train(self._runs.plans[run].recipe, self.store, run, self.resources, self.meter)
                except _CELL_FAILURES as error:
                    self._fail(run, error)
        team.gather(None)  # waits for the others

    def result(self) -> TableResult:
        return tabulate(self._runs, self._seconds_left, self.meter)

    def _train_at_once(self, runs: list[Path]) -> None:
        alone, jobs = replace(self.resources, jobs=1), []
        for run in runs:
            recipe, folders = self._runs.plans[run].recipe, [fold_folder(run, fold) for fold in self._runs.folds]
            jobs.append(Job(partial(_train_cell, recipe, run, alone), folders, recipe.train.epochs))
        with closing(run_at_once(jobs, self.resources.jobs, self.meter)) as endings:
            for index, error in endings:
                if error and not isinstance(error, _CELL_FAILURES):
                    raise error
                self.meter.say(f"Ended: {self._title(runs[index])}")
                if error:
                    self._fail(runs[index], error)

    def _fail(self, run: Path, error: BaseException) -> None:
        message = (str(error) or type(error).__name__).splitlines()[0]
        self.meter.say(f"That cell failed, and the rest go on: {message}")
        self._runs.record_failure(run, message)

    def _title(self, run: Path) -> str:
        seed = f", seed {self._runs.plans[run].recipe.seed}" * (self.recipe.seeds > 1)
        return self._runs.title(self._runs.first_cell_of(run)) + seed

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
