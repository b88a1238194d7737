"""`esc evaluate`: a run on its own held-out folds, or any model on new labelled data."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from esc_cli.clap.checkpoint import source_of
from esc_cli.data.store import Store, find_store
from esc_cli.errors import UsageError
from esc_cli.evaluation.calibration import Calibration, Calibrator
from esc_cli.evaluation.metrics import Metrics, measure
from esc_cli.evaluation.scoring import Scored, score_folds, score_new_data, training_data
from esc_cli.inference.classifier import open_model
from esc_cli.inference.model_file import BUNDLED_NAME, locate_model
from esc_cli.inference.scorer import Scorer
from esc_cli.progress import Meter, spoken_duration
from esc_cli.recipe.schema import EvaluateRecipe
from esc_cli.runs import RUNS_FOLDER, Run

_SAME_THRESHOLD = 0.002  # another CPU rounds scores differently


@dataclass(frozen=True)
class Evaluation:
    recipe: EvaluateRecipe
    store: Store
    scored: Scored
    calibrated: Scored  # at the temperature and thresholds to judge: cross-fitted, where these clips chose them
    deployed: Scored  # at exactly those that `predict` uses
    threshold_basis: str
    metrics: Metrics
    is_cross_validation: bool
    folder: Path  # of its files

    @property
    def title(self) -> str:
        return f"{self.recipe.run.name} on {self.store.folder.resolve().name}"

    @property
    def judged(self) -> Scored:
        """The clips as they are answered."""
        return self.calibrated if self.scored.needs_thresholds else self.scored

    @property
    def headlines(self) -> list[tuple[str, str]]:
        """Each main figure, and what follows it."""
        metrics = self.metrics
        if not (found := metrics.detection):
            return [(f"Accuracy {metrics.accuracy:.2%}", f"95% interval {percent_range(metrics.interval)}")]
        recall = f"recall {found.recall:.1%}, 95% interval {percent_range(found.recall_interval)}"
        hits = f"{found.hits:,} of {found.hits + found.misses:,} found", recall
        if found.false_alarms_per_hour is None or found.false_alarms_per_hour_interval is None:
            return [hits, ("False alarms not measured", "no background was tested; see esc prepare --background")]
        rate, low, high = map(hourly, (found.false_alarms_per_hour, *found.false_alarms_per_hour_interval))
        sample = f"{metrics.background_clips:,} background clips, {spoken_duration(found.background_seconds)}"
        return [
            hits,
            (f"{rate} false alarms an hour", f"{found.false_alarms:,} in {sample}; 95% interval {low} to {high}"),
        ]

    @property
    def basis(self) -> str:
        """What the headline figure rests on, so that one fold is never taken for all."""
        clips, done, total = f"{len(self.scored.segments):,} clips", len(self.metrics.folds), len(self.store.folds)
        if not self.is_cross_validation:
            return f"{clips} of other data, scored by one model"
        if self.store.training_fold is not None:
            return f"{clips} of the official test split"
        if done == 1:
            return f"{clips}: one fold only (fold {self.metrics.folds[0].fold} of {total}), and folds differ"
        return f"{clips} in {'all' if done == total else f'{done} of'} {total} folds"

    @property
    def caveats(self) -> list[str]:
        scored, caveats = self.scored, []
        if not scored.is_fair:
            caveats.append(
                f"This figure is not a fair one: the model, or one that it started from, was trained on at least "
                f"{scored.already_heard:,} of these {len(scored.segments):,} clips, or on their recordings."
            )
        if scored.encoder:
            caveats.append(
                f"The pretrained encoder ({scored.encoder}) may have heard any public recording, and so those of "
                "ESC-50 and UrbanSound8K. On such data, do not compare this figure with one from scratch."
            )
        if self.metrics.background_clips and not scored.was_taught_background:
            caveats.append(
                "All background lies in one fold, so it was scored by a model trained without any. That probably "
                "overstates the final model's false alarms, and no threshold is chosen from it. "
                "Add an independent background recording."
            )
        return caveats

    def to_record(self) -> dict[str, Any]:
        return asdict(self.metrics) | {
            "parameters": self.scored.info.parameters,
            "task": self.scored.info.task,
            "cross_validation": self.is_cross_validation,
            "basis": self.basis,
            "thresholds": dict(zip(self.scored.info.classes, self.deployed.info.thresholds, strict=True)),
            "threshold_basis": self.threshold_basis,
            "fair": self.scored.is_fair,
            "pretrained_encoder": self.scored.encoder,
            "already_heard": self.scored.already_heard,
            "folder": str(self.folder),
        }


def evaluate(recipe: EvaluateRecipe, meter: Meter | None = None) -> Evaluation:
    meter, path, run = meter or Meter(), recipe.run, Run(recipe.run)
    if recipe.data is None and not run.exists() and (path.is_file() or str(run) == BUNDLED_NAME or source_of(str(run))):
        raise UsageError(f"{run} is a single model, so say with --data what to score it on.")
    store = training_data(run) if recipe.data is None else find_store(recipe.data)
    if run.exists():
        store = store.as_of(run.recipe().provenance.get("data_fingerprint"))
    if is_own := run.was_trained_on(store.fingerprint):
        scored, folder = score_folds(run, store, meter), path
    else:
        scored = score_new_data(open_model(path, store.classes).path, store, meter)
        name = f"on-{store.folder.resolve().name}"
        folder = path / name if run.exists() else RUNS_FOLDER / f"{_model_name(path)}-{name}"
    if not scored.truth.any():
        raise UsageError("The finished folds hold no labelled clip to score.")
    located = {"run": path.resolve() if path.exists() else path, "data": store.folder.resolve()}
    if is_own:
        calibrated, deployed, basis = _as_predict_would(run, scored)
    else:
        calibrated, deployed, basis = scored, scored, "Thresholds are the model's own, which predict uses."
    metrics = measure(scored, calibrated if scored.needs_thresholds else None)
    recipe = recipe.model_copy(update=located)
    return Evaluation(recipe, store, scored, calibrated, deployed, basis, metrics, is_own, folder)


def _as_predict_would(run: Run, scored: Scored) -> tuple[Scored, Scored, str]:
    """Held-out clips at the calibration to judge, and at that of the run's model; and where the former comes from."""
    model = locate_model(run.folder)
    info = Scorer(model, threads=1).info
    if not info.calibrated:
        return scored, scored, "Thresholds are the defaults, which predict uses until the run has a calibrated model."
    deployed = Calibration(info.inverse_temperature, info.thresholds).apply(scored)
    calibrator = Calibrator(scored, run.recipe().train)
    if scored.needs_thresholds and not np.allclose(calibrator.fit().thresholds, info.thresholds, 0, _SAME_THRESHOLD):
        # Cross-fitting would judge a rule that this model does not follow.
        basis = (
            "Thresholds are those that predict uses, but an earlier esc or other folds chose them, partly from these "
            f"clips. To choose them anew from misses and false alarms, delete {model} and repeat its esc train."
        )
        return deployed, deployed, basis
    others = "folds" if len(set(scored.folds)) > 1 else "recordings"
    basis = f"Each clip is judged at thresholds chosen as predict's were, but from the other {others} only."
    return calibrator.cross_fit(), deployed, basis


def percent_range(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.1%} to {interval[1]:.1%}"


def hourly(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"


def _model_name(model: Path) -> str:
    return "-".join(model.resolve().parts[-3:-1]) if model.stem == "model" else model.stem
