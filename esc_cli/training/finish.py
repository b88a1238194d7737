"""Which models a run needs, whether each is finished, and the final one's calibration. None of it needs torch."""

from dataclasses import replace

from esc_cli.data.store import Store
from esc_cli.errors import UsageError
from esc_cli.evaluation.calibration import calibrate
from esc_cli.evaluation.scoring import score_folds
from esc_cli.inference.model_file import ModelInfo
from esc_cli.inference.scorer import Scorer
from esc_cli.progress import Meter
from esc_cli.recipe.schema import TrainRecipe
from esc_cli.runs import Run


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
    is_due = None in folds and None not in unfinished and (len(folds) > 1 or _can_calibrate(run, store))
    return [*unfinished, None] if is_due and not Scorer(run.model(None), threads=1).info.calibrated else unfinished


def calibrated(info: ModelInfo, run: Run, store: Store, labelled_share: float, meter: Meter) -> ModelInfo:
    """The final model's description, calibrated on out-of-fold predictions if every fold is trained."""
    if not _can_calibrate(run, store):
        return info
    fit = calibrate(score_folds(run, store, meter), labelled_share)
    return replace(info, inverse_temperature=fit.inverse_temperature, thresholds=fit.thresholds, calibrated=True)


def _can_calibrate(run: Run, store: Store) -> bool:
    return set(store.folds) <= set(run.fold_models())
