"""`esc ablate`: train whatever cells are missing."""

from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from esc_cli.data.store import Store
from esc_cli.errors import EscError
from esc_cli.experiments.claims import detectable_difference
from esc_cli.experiments.formats import detection_limit
from esc_cli.experiments.runs import CellRuns, TableResult, caveats, seconds_per_example, tabulate
from esc_cli.progress import Meter, spoken_duration
from esc_cli.recipe.load import save_recipe
from esc_cli.recipe.tables import AblateRecipe
from esc_cli.runs import RECIPE_FILE, RUNS_FOLDER, Run, resume_or_refuse
from esc_cli.training.hardware import SINGLE_PROCESS, ProcessGroup, Resources, choose_hardware
from esc_cli.training.run import Job, TooManyJobs, full_rounds, models_at_once, train, train_at_once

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
        self._seconds_left: dict[Run, float] = {}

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
        self.meter.say(
            f"{len(pending)} of {len(runs.plans)} runs to train. Estimated time: {total} of steps ({hardware})."
        )
        self.meter.say(detection_limit(len(runs.clips), detectable_difference(len(runs.clips))))
        for line in caveats(runs):
            self.meter.say(line)

    def train(self, ranks: ProcessGroup = SINGLE_PROCESS) -> None:
        """Each rank trains its own share of the runs."""
        ranks.on_main(self._record_recipe)
        pending = ranks.on_main(self._runs.pending)
        if ranks.size > 1:
            pending = sorted(pending, key=lambda run: -self._runs.sizes[run].multiply_adds)[ranks.index :: ranks.size]
        for run in pending:
            self._runs.forget_failure(run)
        resources, hardware = self.resources, choose_hardware(self.resources, self.recipe.base.train.precision)
        if (count := models_at_once([self._runs.plans[run] for run in pending], resources, hardware)) > 1:
            at_once = full_rounds(pending, count, resources)
            try:
                self._train_at_once(at_once, count, len(pending) - len(at_once))
            except TooManyJobs:
                resources = replace(resources, jobs=1)  # or a cell's folds would train at once
            pending = [run for run in self._runs.pending() if not self._runs.failure(run)]
        for number, run in enumerate(pending, 1):
            self.meter.say(f"Run {number} of {len(pending)}: {self._title(run)}")
            try:
                train(self._runs.plans[run].recipe, self.store, run.folder, resources, self.meter)
            except _CELL_FAILURES as error:
                self._fail(run, error)
        ranks.gather(None)  # waits for the others

    def result(self) -> TableResult:
        return tabulate(self._runs, self._seconds_left, self.meter)

    def _train_at_once(self, runs: list[Run], count: int, later: int) -> None:
        jobs = [Job(self._runs.plans[run].recipe, run, self._runs.folds) for run in runs]
        with closing(train_at_once(jobs, count, self.resources, self.meter, later)) as endings:
            for job, error in endings:
                if error and not isinstance(error, _CELL_FAILURES):
                    raise error
                self.meter.say(f"Ended: {self._title(job.run)}")
                if error:
                    self._fail(job.run, error)

    def _fail(self, run: Run, error: BaseException) -> None:
        message = (str(error) or type(error).__name__).splitlines()[0]
        self.meter.say(f"That cell failed, and the rest go on: {message}")
        self._runs.record_failure(run, message)

    def _title(self, run: Run) -> str:
        seed = f", seed {self._runs.plans[run].recipe.seed}" if self.recipe.seeds > 1 else ""
        return self._runs.title(self._runs.first_cell_of(run)) + seed

    def _record_recipe(self) -> None:
        """A folder keeps one budget. A second table in it gets a recipe file of its own."""
        stored = resume_or_refuse(self.out, self.recipe, "an ablation", occupied_by="[!.]*")
        name = f"{self.recipe.name}.{RECIPE_FILE}" if stored and stored.name != self.recipe.name else RECIPE_FILE
        save_recipe(self.out / name, self.recipe, data_fingerprint=self.store.fingerprint)
