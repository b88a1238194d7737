"""From a trained body to its model file: what the file says of itself, and its calibration."""

from dataclasses import replace
from pathlib import Path

from esc_cli.evaluation.calibration import calibrate, default_threshold
from esc_cli.evaluation.overlap import marks_of
from esc_cli.evaluation.scoring import score_folds
from esc_cli.export.to_onnx import WholeModel, export_model
from esc_cli.export.to_torch import describe_network
from esc_cli.inference.model_file import MODEL_FILE, Heard, ModelInfo, fold_folder, fold_models
from esc_cli.inference.scorer import Scorer
from esc_cli.models.build import count_parameters
from esc_cli.progress import Meter
from esc_cli.training.loop import Trainer
from esc_cli.training.plan import Plan

_SHORTEST_SECONDS = 0.1


def _can_calibrate(plan: Plan, run: Path) -> bool:
    return set(plan.store.folds) <= set(fold_models(run))


def is_finished(plan: Plan, run: Path, fold: int | None) -> bool:
    model = fold_folder(run, fold) / MODEL_FILE
    if fold is not None or not model.exists():
        return model.exists()
    # A final model from `--fold none` is written again once there are folds to calibrate it.
    will_calibrate = _can_calibrate(plan, run) or len(plan.folds()) > 1
    return Scorer(model, threads=1).info.calibrated or not will_calibrate


def write_model(trainer: Trainer, run: Path, meter: Meter) -> None:
    plan, fold = trainer.plan, trainer.fold
    recipe, store, segments = plan.recipe, plan.store, plan.training_segments(fold)
    info = ModelInfo(
        name=f"{recipe.name}, trained on {store.name}" + ("" if fold is None else f" without fold {fold}"),
        classes=store.classes,
        task=plan.task.name,
        sample_rate=plan.sample_rate,
        bandwidth_hz=plan.bandwidth_hz,
        window=recipe.audio.window,
        windows=recipe.audio.windows,
        fill=recipe.audio.fill,
        parameters=count_parameters(trainer.body),
        shortest_seconds=min(_SHORTEST_SECONDS, min(s.length for s in segments if s.labels) / store.sample_rate / 2),
        thresholds=[default_threshold(plan.task, len(store.classes))] * len(store.classes),
    )
    if fold is None and _can_calibrate(plan, run):
        fit = calibrate(score_folds(run, store, meter), recipe.train.labelled_share)
        info = replace(info, sharpness=fit.inverse_temperature, thresholds=fit.thresholds, calibrated=True)
    start = plan.starting_model(fold)
    inherited = start.heard.marks if start else []
    network = describe_network(recipe, plan.frontend_bandwidth_hz)
    meter.start("Writing the model", None)
    familiarity = trainer.fit_familiarity() if plan.rejects_unfamiliar else None
    whole = WholeModel(plan.frontend, trainer.body.cpu(), info, familiarity)
    export_model(fold_folder(run, fold) / MODEL_FILE, whole, network, Heard(marks_of(segments), inherited))
