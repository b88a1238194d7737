"""`esc train`: every fold of a recipe, then the final model, into one run folder."""

import time
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path

import torch

from esc_cli.data.store import Store, find_store
from esc_cli.errors import UsageError
from esc_cli.evaluation.run_folder import LOG_FILE, RUNS_FOLDER, claim_run
from esc_cli.files import exclusive
from esc_cli.inference.model_file import fold_folder
from esc_cli.models.build import count_parameters
from esc_cli.parallel import current_rank
from esc_cli.progress import Meter, spoken_duration
from esc_cli.recipe.schema import TrainRecipe
from esc_cli.training.checkpoint import write_log
from esc_cli.training.features import load_features
from esc_cli.training.finish import is_finished, write_model
from esc_cli.training.hardware import Hardware, Resources, choose_hardware, naming_lack_of_memory
from esc_cli.training.jobs import Job, run_at_once
from esc_cli.training.loop import Trainer
from esc_cli.training.plan import Plan, make_plan
from esc_cli.training.team import ALONE, Team

_WARM_UP_STEPS, _TIMED_STEPS = 4, 8
_LONG_SECONDS = 2 * 3600


def train(
    recipe: TrainRecipe, store: Store, out: Path | None, resources: Resources, meter: Meter, team: Team = ALONE
) -> Path:
    """Do whatever of the recipe the run folder still lacks, and return that folder."""
    hardware = choose_hardware(resources, recipe.train.precision)
    if hardware.device.type == "cuda" and team.size > 1 and current_rank().local_count > torch.cuda.device_count():
        raise UsageError("Ranks that train one model need a GPU each. To fill one GPU, use --jobs without torchrun.")
    plan = make_plan(recipe, store)
    run = out or RUNS_FOLDER / f"{plan.store.folder.resolve().name}-{recipe.name}"
    parameters = count_parameters(plan.new_body())  # a network that cannot be built should leave no folder
    several = [f"{count} {unit}" for count, unit in ((team.size, "ranks"), (resources.jobs, "jobs")) if count > 1]
    machine = ", ".join([str(hardware), *several])
    team.by_leader(lambda: claim_run(run, plan.recipe, plan.store, hardware=machine, start=plan.start_digest))
    pending = team.by_leader(lambda: [fold for fold in plan.folds() if not is_finished(plan, run, fold)])
    if not pending:
        meter.say(f"{run} is already trained.")
        return run
    meter.say(f"Training '{recipe.name}' ({parameters:,} parameters) on {plan.store.folder}, into {run}. {machine}.")
    if hardware.advice:
        meter.say(hardware.advice)
    if start := plan.starting_model(pending[0]):
        meter.say(f"The network and its first weights are those of: {start.info.name}.")
    if resources.jobs > 1 and len(pending) > 1:
        _train_at_once(plan, run, pending, resources, meter)
        # The final model is calibrated by the folds, which may have ended after it.
        pending = [fold for fold in pending if not is_finished(plan, run, fold)]
    if pending:
        _train_folds(plan, run, pending, hardware, meter, team)
    return run


@naming_lack_of_memory()
def _train_folds(plan: Plan, run: Path, folds: list[int | None], hardware: Hardware, meter: Meter, team: Team) -> None:
    features = load_features(plan, run, hardware.device, meter)
    epochs = plan.recipe.train.epochs
    forecast = _Forecast(sum(epochs * sum(plan.batch_sizes(fold)) for fold in folds), meter)
    for fold in folds:
        folder = fold_folder(run, fold)
        with exclusive(folder) if team.leads else nullcontext():
            trainer = Trainer(plan, features, fold, folder, hardware, team)
            title, done = _title(fold), len(trainer.log)
            if 0 < done < epochs:
                meter.say(f"{title}: resuming after epoch {done}.")
            forecast.examples -= done * sum(trainer.sizes)
            meter.start(title, (epochs - done) * sum(trainer.sizes))
            trainer.run(forecast.on_step)
            if team.leads and not write_log(folder, trainer.log):
                meter.say(
                    f"{folder / LOG_FILE} is out of date, as it is open elsewhere. The checkpoint has the whole log."
                )
            team.by_leader(partial(write_model, trainer, run, meter))
            seconds = sum(epoch["seconds"] for epoch in trainer.log)
            meter.say(f"{title}: loss {trainer.log[-1]['loss']:.3f} after {spoken_duration(seconds)} of training.")


def _train_at_once(plan: Plan, run: Path, folds: list[int | None], resources: Resources, meter: Meter) -> None:
    load_features(plan, run, torch.device("cpu"), meter)  # here, where its progress shows
    work = partial(_train_fold, plan.recipe, run, resources)
    jobs = [Job(partial(work, fold), [fold_folder(run, fold)], plan.recipe.train.epochs) for fold in folds]
    with closing(run_at_once(jobs, resources.jobs, meter)) as endings:
        for index, error in endings:
            if error:
                raise error
            meter.say(f"{_title(folds[index])} is trained.")


def _train_fold(recipe: TrainRecipe, run: Path, resources: Resources, fold: int | None) -> None:
    hardware = choose_hardware(resources, recipe.train.precision)
    _train_folds(make_plan(recipe, find_store(recipe.data)), run, [fold], hardware, Meter(), ALONE)


def _title(fold: int | None) -> str:
    return "Final model" if fold is None else f"Fold {fold}"


class _Forecast:
    """Passes progress on, and says once how long the whole command will take."""

    def __init__(self, examples: int, meter: Meter) -> None:
        self.examples, self.meter = examples, meter
        self.steps, self.since = 0, 0.0

    def on_step(self, size: int, status: str) -> None:
        self.examples -= size
        self.steps += 1
        self.meter.advance(size, status)
        if self.steps == _WARM_UP_STEPS:
            self.since = time.perf_counter()
        elif self.steps == _WARM_UP_STEPS + _TIMED_STEPS:
            seconds = (time.perf_counter() - self.since) / (_TIMED_STEPS * size) * self.examples
            self.meter.say(f"Estimated time: {spoken_duration(seconds)}. Ctrl-C is safe: the same command resumes.")
            if seconds > _LONG_SECONDS:
                self.meter.say(
                    "For minutes a fold, use `--recipe quick` or `ptfmsan-short`; `--fold 1` trains one fold."
                )
