"""What runs of every kind share: which models they need, and how those are described and calibrated. No torch."""

from dataclasses import replace
from itertools import count
from pathlib import Path

from esc_cli.data.store import Segment, Store
from esc_cli.errors import UsageError
from esc_cli.evaluation.calibration import calibrate
from esc_cli.evaluation.scoring import score_folds
from esc_cli.inference.model_file import SHORTEST_SECONDS, ModelInfo
from esc_cli.inference.scorer import Scorer
from esc_cli.progress import Meter
from esc_cli.recipe.schema import Train, TrainRecipe
from esc_cli.runs import RUNS_FOLDER, Run


def run_and_store(recipe: TrainRecipe, store: Store, out: Path | None) -> tuple[Run, Store]:
    """A run's own recipe resumes it on the labels that it began with. Otherwise corrected data gets a new run."""
    name, recorded = f"{store.folder.resolve().name}-{recipe.name}", recipe.provenance.get("data_fingerprint")
    for number in count(1):
        run = Run(out or RUNS_FOLDER / (name if number == 1 else f"{name}-{number}"))
        if recorded and run.was_trained_on(str(recorded)):
            return run, store.as_of(recorded)
        if out or not run.exists() or store.as_of(run.recipe().provenance.get("data_fingerprint")) is store:
            break
    return run, store


def require_bandwidth(store: Store, bandwidth_hz: int, model: str) -> None:
    if store.lies_above(bandwidth_hz):
        share = store.share_above(bandwidth_hz)
        raise UsageError(
            f"{share:.0%} of this sound's energy lies above {bandwidth_hz:,} Hz, which {model} cannot hear.\n"
            f"Train at the data's own rate instead: esc train --recipe quick --data {store.folder}"
        )


def folds_to_train(recipe: TrainRecipe, store: Store) -> list[int | None]:
    """The models to train, by the fold that each leaves out. None is the final model, on all clips."""
    fold, folds = recipe.fold, store.folds
    if fold == "none" or (fold == "all" and not store.can_hold_out):
        return [None]
    if fold == "all":
        return [*folds, None] if recipe.train.final_model else [*folds]
    if fold not in folds or not store.can_hold_out:
        known = ", ".join(map(str, folds))
        raise UsageError(f"Cannot hold out fold {fold}: the folds of {store.folder} are {known}.")
    return [fold]


def unfinished_folds(run: Run, recipe: TrainRecipe, store: Store) -> list[int | None]:
    folds = folds_to_train(recipe, store)
    unfinished = [fold for fold in folds if not run.model(fold).exists()]
    # A final model from `--fold none` is written again once there are folds to calibrate it.
    is_due = None in folds and None not in unfinished and (bool(unfinished) or _can_calibrate(run, store))
    return [*unfinished, None] if is_due and not Scorer(run.model(None), threads=1).info.calibrated else unfinished


def model_name(recipe: TrainRecipe, store: Store, fold: int | None) -> str:
    return f"{recipe.name}, trained on {store.name}" + ("" if fold is None else f" without fold {fold}")


def shortest_seconds(store: Store, segments: list[Segment]) -> float:
    """Shorter sound gets no label. It is less for classes as brief as a bat's call."""
    return min([SHORTEST_SECONDS, *(s.length / store.sample_rate / 2 for s in segments if s.labels)])


def calibrated(info: ModelInfo, run: Run, store: Store, settings: Train, meter: Meter) -> ModelInfo:
    """The final model's description, calibrated on out-of-fold predictions if every fold is trained."""
    if not _can_calibrate(run, store):
        return info
    fit = calibrate(score_folds(run, store, meter), settings)
    return replace(info, inverse_temperature=fit.inverse_temperature, thresholds=fit.thresholds, calibrated=True)


def _can_calibrate(run: Run, store: Store) -> bool:
    is_ever_tested = len({(label, s.fold) for s in store.segments for label in s.labels}) > len(store.classes)
    return is_ever_tested and set(store.folds) <= set(run.fold_models())
