"""`esc train`: every fold of a recipe, then the final model, into one run folder; in turn, or several at once."""

import multiprocessing
import os
import signal
import statistics
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil
import torch

from esc_cli.data.store import Store, find_store
from esc_cli.errors import EscError, UsageError
from esc_cli.evaluation.calibration import default_threshold
from esc_cli.evaluation.scoring import clip_fingerprints
from esc_cli.export.network import WholeModel, describe_network, export_model
from esc_cli.files import exclusive
from esc_cli.inference.model_file import ModelInfo, TrainingClips
from esc_cli.models.build import count_parameters
from esc_cli.parallel import current_rank
from esc_cli.progress import Meter, spoken_duration
from esc_cli.recipe.schema import TrainRecipe
from esc_cli.runs import LOG_FILE, Run, logged
from esc_cli.training.cuda import interleave
from esc_cli.training.features import load_features
from esc_cli.training.finish import (
    calibrated,
    folds_to_train,
    model_name,
    run_and_store,
    shortest_seconds,
    unfinished_folds,
)
from esc_cli.training.hardware import (
    SINGLE_PROCESS,
    Hardware,
    OutOfMemory,
    ProcessGroup,
    Resources,
    choose_hardware,
    naming_lack_of_memory,
)
from esc_cli.training.loop import Trainer, write_log
from esc_cli.training.plan import Plan, make_plan

_WARM_UP_STEPS, _TIMED_STEPS = 4, 8
_LONG_SECONDS = 2 * 3600
_EXAMPLES_WORTH_A_PROCESS = 4000  # which takes seconds to start
_BYTES_A_JOB = 4 * 2**30  # one takes 2 to 3, and other programs need theirs
_MOST_JOBS = 61  # on Windows


def train(
    recipe: TrainRecipe,
    store: Store,
    out: Path | None,
    resources: Resources,
    meter: Meter,
    ranks: ProcessGroup = SINGLE_PROCESS,
    only: Sequence[int | None] = (),
) -> Run:
    """Train the models that the run still lacks, or `only` those folds of them."""
    hardware = choose_hardware(resources, recipe.train.precision)
    if hardware.device.type == "cuda" and ranks.size > 1 and current_rank().local_count > torch.cuda.device_count():
        raise UsageError("Ranks that train one model need a GPU each. To fill one GPU, use --jobs without torchrun.")
    run, store = run_and_store(recipe, store, out)
    plan = make_plan(recipe, store)
    parameters = count_parameters(plan.new_body())  # a network that cannot be built should leave no folder
    # From all folds, not from those left, so that a resumed fold has as many threads as before, and the same sums.
    folds = [fold for fold in folds_to_train(recipe, store) if not only or fold in only]
    count = models_at_once([plan] * len(folds), resources, hardware)
    machine = _machine(hardware, count, ranks)
    ranks.on_main(lambda: run.claim(plan.recipe, store.fingerprint, machine, plan.start_digest))
    pending = ranks.on_main(lambda: [f for f in unfinished_folds(run, recipe, store) if not only or f in only])
    if not pending:
        meter.say(f"{run} is already trained.")
        return run
    meter.say(f"Training '{recipe.name}' ({parameters:,} parameters) on {plan.store.folder}, into {run}. {machine}.")
    if hardware.advice:
        meter.say(hardware.advice)
    if start := plan.starting_model(pending[0]):
        meter.say(f"The network and its first weights are those of: {start.info.name}.")
    jobs = [Job(plan.recipe, run, [fold]) for fold in full_rounds(folds, count, resources) if fold in pending]
    if count > 1 and jobs:
        load_features(plan, run.folder, torch.device("cpu"), meter)  # here, where its progress shows
        with (
            suppress(TooManyJobs),
            closing(train_at_once(jobs, count, resources, meter, len(pending) - len(jobs))) as endings,
        ):
            for job, error in endings:
                if error:
                    raise error
                meter.say(f"{_title(job.folds[0])} is trained.")
        pending = unfinished_folds(run, recipe, store)  # those left over, and a final model that awaits calibration
    if pending:
        _train_folds(plan, run, pending, hardware, meter, ranks)
    return run


def _machine(hardware: Hardware, jobs: int, ranks: ProcessGroup = SINGLE_PROCESS) -> str:
    several = [f"{count} {unit}" for count, unit in ((ranks.size, "ranks"), (jobs, "jobs")) if count > 1]
    return ", ".join([str(hardware), *several])


@naming_lack_of_memory()
def _train_folds(
    plan: Plan, run: Run, folds: list[int | None], hardware: Hardware, meter: Meter, ranks: ProcessGroup
) -> None:
    features = load_features(plan, run.folder, hardware.device, meter)
    epochs = plan.recipe.train.epochs
    forecast = _Forecast(sum(epochs * sum(plan.batch_sizes(fold)) for fold in folds), meter)
    for fold in folds:
        folder = run.fold_folder(fold)
        with exclusive(folder) if ranks.is_main else nullcontext():
            trainer = Trainer(plan, features, fold, folder, hardware, ranks)
            title, done = _title(fold), len(trainer.log)
            if 0 < done < epochs:
                meter.say(f"{title}: resuming after epoch {done}.")
            forecast.examples -= done * sum(trainer.sizes)
            meter.start(title, (epochs - done) * sum(trainer.sizes))
            for size, status in trainer.steps():
                forecast.on_step(size, status)
            if ranks.is_main and not write_log(folder, trainer.log):
                meter.say(
                    f"{folder / LOG_FILE} is out of date, as it is open elsewhere. The checkpoint has the whole log."
                )
            ranks.on_main(partial(_write_model, trainer, run, meter))
            seconds = sum(epoch["seconds"] for epoch in trainer.log)
            meter.say(f"{title}: loss {trainer.log[-1]['loss']:.3f} after {spoken_duration(seconds)} of training.")


def uncalibrated_info(plan: Plan, fold: int | None, parameters: int) -> ModelInfo:
    recipe, store = plan.recipe, plan.store
    return ModelInfo(
        name=model_name(recipe, store, fold),
        classes=store.classes,
        task=plan.task.name,
        sample_rate=plan.sample_rate,
        bandwidth_hz=plan.bandwidth_hz,
        window=recipe.audio.window,
        windows=recipe.audio.windows,
        fill=recipe.audio.fill,
        parameters=parameters,
        shortest_seconds=shortest_seconds(store, plan.training_segments(fold)),
        thresholds=[default_threshold(plan.task, len(store.classes))] * len(store.classes),
    )


def _write_model(trainer: Trainer, run: Run, meter: Meter) -> None:
    plan, fold = trainer.plan, trainer.fold
    recipe, store, segments = plan.recipe, plan.store, plan.training_segments(fold)
    info = uncalibrated_info(plan, fold, count_parameters(trainer.body))
    if fold is None:
        info = calibrated(info, run, store, recipe.train, meter)
    start = plan.starting_model(fold)
    inherited = start.clips.fingerprints if start else []
    network = describe_network(recipe, plan.frontend_bandwidth_hz)
    meter.start("Writing the model", None)
    familiarity = trainer.fit_familiarity() if plan.rejects_unfamiliar else None
    whole = WholeModel(
        plan.frontend, trainer.body.cpu(), info, familiarity, was_taught_frames=bool(recipe.augment.scenes)
    )
    export_model(run.model(fold), whole, network, TrainingClips(clip_fingerprints(segments), inherited))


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
            _say_estimate((time.perf_counter() - self.since) / (_TIMED_STEPS * size) * self.examples, self.meter)


def _say_estimate(seconds: float, meter: Meter) -> None:
    meter.say(f"Estimated time: {spoken_duration(seconds)}. Ctrl-C is safe: the same command resumes.")
    if seconds > _LONG_SECONDS:
        meter.say("For minutes a fold, use `--recipe quick` or `ptfmsan-short`; `--fold 1` trains one fold.")


@dataclass(frozen=True)
class Job:
    recipe: TrainRecipe
    run: Run
    folds: Sequence[int | None]


class TooManyJobs(Exception):
    """For the memory. Whatever is left must train one model at a time."""


def models_at_once(plans: Sequence[Plan], resources: Resources, hardware: Hardware) -> int:
    """Unless the user says, as many as a CPU has cores and memory for: processes get more from cores than threads."""
    if resources.jobs:
        return min(resources.jobs, len(plans))
    count = min(len(plans), torch.get_num_threads(), psutil.virtual_memory().total // _BYTES_A_JOB, _MOST_JOBS)
    if count < 2 or hardware.device.type != "cpu" or current_rank().count > 1:
        return 1
    examples = min(plan.recipe.train.epochs * sum(plan.batch_sizes(None)) for plan in plans)
    networks = {plan.recipe.network.model_dump_json(): plan for plan in plans}.values()
    return count if examples >= _EXAMPLES_WORTH_A_PROCESS and all(plan.new_body().is_small for plan in networks) else 1


def full_rounds[Item](items: list[Item], count: int, resources: Resources) -> list[Item]:
    """Those to train at once. Unless the user chose the count, the last few do better in turn, on every core."""
    return items if resources.jobs else items[: len(items) // count * count]


def train_at_once(
    jobs: Sequence[Job], count: int, resources: Resources, meter: Meter, later: int = 0
) -> Generator[tuple[Job, BaseException | None], None, None]:
    """A process for each of `count` jobs at a time. Yields each as it ends, and what it raised.

    Unless the user chose the count, lack of memory raises TooManyJobs.
    The forecast allows for `later` more jobs.
    """
    threads, count = max(1, torch.get_num_threads() // count), min(count, len(jobs))
    progress = _LoggedProgress(jobs, count, 1 + later / len(jobs), meter)
    if resources.compiled and (device := choose_hardware(resources).device).type == "cuda":
        # The processes below then only write the models, or train those that this leaves.
        for _ in interleave((_small_steps(job, count, resources) for job in jobs), count, device):
            progress.update()
        torch.cuda.empty_cache()
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_worker, (threads,)) as pool:
        # Workers inherit this, which covers the seconds that they take to start.
        on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        running = {pool.submit(_work, job, replace(resources, jobs=1)): job for job in jobs}
        try:
            signal.signal(signal.SIGINT, on_interrupt)
            while running:
                for ended in wait(running, 1, FIRST_COMPLETED).done:
                    error = ended.exception()
                    if not resources.jobs and isinstance(error, BrokenProcessPool | MemoryError | OutOfMemory):
                        meter.say("A job was killed, or ran out of memory. The rest train one at a time.")
                        raise TooManyJobs
                    if isinstance(error, BrokenProcessPool):
                        raise EscError("A job was killed, perhaps for lack of memory. Repeat it with fewer --jobs.")
                    yield running.pop(ended), error
                progress.update()
        finally:
            if running:  # leaving the pool would wait for them, and they resume from their checkpoints
                for worker in set(multiprocessing.active_children()) - others:
                    worker.kill()


def _small_steps(job: Job, count: int, resources: Resources) -> Iterator[object]:
    """A job's training, if its network is small. One that fails is left to fail again where errors are reported."""
    with suppress(EscError), naming_lack_of_memory():
        plan = make_plan(job.recipe, find_store(job.recipe.data))
        hardware = choose_hardware(resources, job.recipe.train.precision)
        if not plan.new_body().is_small:
            return
        job.run.claim(plan.recipe, plan.store.fingerprint, _machine(hardware, count), plan.start_digest)
        features = load_features(plan, job.run.folder, hardware.device, Meter())
        for fold in unfinished_folds(job.run, job.recipe, plan.store):
            if fold in job.folds:
                with exclusive(folder := job.run.fold_folder(fold)):
                    yield from Trainer(plan, features, fold, folder, hardware).steps()


def _work(job: Job, resources: Resources) -> None:
    train(job.recipe, find_store(job.recipe.data), job.run.folder, resources, Meter(), only=job.folds)


class _LoggedProgress:
    """Follows jobs by their logs, and says once how long they will take: times `share`, for those that come after."""

    def __init__(self, jobs: Sequence[Job], count: int, share: float, meter: Meter) -> None:
        self._logs = [job.run.fold_folder(fold) / LOG_FILE for job in jobs for fold in job.folds]
        self._meter, self._done, self._read_at = meter, self._epoch_seconds(), time.monotonic()
        left = sum(job.recipe.train.epochs * len(job.folds) for job in jobs) - len(self._done)
        self._epochs_to_wait = left * share / count
        if self._done:
            meter.say(f"Resuming after {len(self._done):,} epoch(s) in all.")
        meter.start(f"Training {count} at once", left)

    def update(self) -> None:
        if time.monotonic() < self._read_at + 1:
            return
        before, self._done, self._read_at = self._done, self._epoch_seconds(), time.monotonic()
        self._meter.advance(len(self._done) - len(before))
        if len(self._done) > len(before) and self._epochs_to_wait:
            _say_estimate(statistics.median(self._done) * self._epochs_to_wait, self._meter)
            self._epochs_to_wait = 0

    def _epoch_seconds(self) -> list[float]:
        return [seconds for log in self._logs if log.exists() for seconds in logged(log, "seconds")]


def _start_worker(threads: int) -> None:
    torch.set_num_threads(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """An orphan would keep its fold locked against the command that resumes it."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
