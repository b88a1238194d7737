"""`esc evaluate`: a run on its own held-out folds, or any model on new labelled data."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from esc_cli.data.store import Store, find_store
from esc_cli.errors import UsageError
from esc_cli.evaluation.calibration import fit_sharpness, votes_at
from esc_cli.evaluation.metrics import Metrics, confusion_counts, measure, reliability_bins
from esc_cli.evaluation.run_folder import RUNS_FOLDER, is_run_on, training_data
from esc_cli.evaluation.scoring import Scored, score_folds, score_new_data
from esc_cli.files import write_bytes, write_text
from esc_cli.inference.model_file import BUNDLED_NAME, locate_model
from esc_cli.progress import Meter
from esc_cli.recipe.save import RECIPE_FILE, save_recipe
from esc_cli.recipe.schema import EvaluateRecipe
from esc_cli.spreadsheet import csv_line

EVALUATE_FILE = "evaluate.yaml"
PREDICTIONS_FILE = "predictions.csv"
CONFUSION_FILE = "confusion.png"
REPORT_FILE = "report.html"


@dataclass(frozen=True)
class Evaluation:
    recipe: EvaluateRecipe
    store: Store
    scored: Scored
    metrics: Metrics
    is_cross_validation: bool
    folder: Path  # of its files

    @property
    def title(self) -> str:
        return f"{self.recipe.run.name} on {self.store.folder.resolve().name}"

    @property
    def basis(self) -> str:
        """What the headline figure rests on, so that one fold is never taken for all."""
        clips, done, total = f"{self.metrics.clips:,} clips", len(self.metrics.folds), len(self.store.folds)
        if not self.is_cross_validation:
            return f"{clips} of other data, scored by one model"
        if self.store.training_fold is not None:
            return f"{clips} of the official test split"
        if done == 1:
            return f"{clips}: one fold only (fold {self.metrics.folds[0].fold} of {total}), and folds differ"
        return f"{clips} in {'all' if done == total else f'{done} of'} {total} folds"

    @property
    def caveat(self) -> str | None:
        if self.scored.is_fair:
            return None
        return (
            f"This figure is not a fair one: the model, or one that it started from, was trained on at least "
            f"{self.scored.already_heard:,} of these {len(self.scored.segments):,} clips, or on their recordings."
        )

    def calibration(self) -> list[tuple[float, float, int]]:
        """Of probabilities like the final model's: each fold sharpened as the other folds suggest."""
        scored, votes = self.scored, self.scored.votes.copy()
        if self.is_cross_validation and len(self.metrics.folds) > 1:
            fold_of = np.array([segment.fold for segment in scored.segments])
            for fold in np.unique(fold_of):
                votes[fold_of == fold] = votes_at(scored, fit_sharpness(scored, fold_of != fold))[fold_of == fold]
        return reliability_bins(scored, votes)

    def to_record(self) -> dict[str, Any]:
        return asdict(self.metrics) | {
            "parameters": self.scored.info.parameters,
            "task": self.scored.info.task,
            "cross_validation": self.is_cross_validation,
            "basis": self.basis,
            "fair": self.scored.is_fair,
            "already_heard": self.scored.already_heard,
            "folder": str(self.folder),
        }


def evaluate(recipe: EvaluateRecipe, meter: Meter | None = None) -> Evaluation:
    meter, run = meter or Meter(), recipe.run
    is_run = (run / RECIPE_FILE).is_file()
    if recipe.data is None and not is_run and (run.is_file() or str(run) == BUNDLED_NAME):
        raise UsageError(f"{run} is a single model, so say with --data what to score it on.")
    store = training_data(run) if recipe.data is None else find_store(recipe.data)
    if is_own := is_run_on(run, store):
        scored, folder = score_folds(run, store, meter), run
    else:
        scored = score_new_data(locate_model(str(run)), store, meter)
        name = f"on-{store.folder.resolve().name}"
        folder = run / name if is_run else RUNS_FOLDER / f"{_model_name(run)}-{name}"
    if not scored.truth.any():
        raise UsageError("The finished folds hold no labelled clip to score.")
    located = {"run": run.resolve() if run.exists() else run, "data": store.folder.resolve()}
    return Evaluation(recipe.model_copy(update=located), store, scored, measure(scored), is_own, folder)


def write_files(evaluation: Evaluation) -> None:
    from esc_cli.evaluation.report import render_report
    from esc_cli.plots.results import confusion_matrix

    scored, folder = evaluation.scored, evaluation.folder
    lines = [csv_line("file", "fold", "label", "predicted", "probability")]
    for segment, (predicted, probability) in zip(scored.segments, scored.answers, strict=True):
        lines.append(
            csv_line(segment.file, segment.fold, ";".join(segment.labels), ";".join(predicted), round(probability, 4))
        )
    write_text(folder / PREDICTIONS_FILE, "".join(lines))
    confusion = confusion_matrix(confusion_counts(scored), scored.info.classes, evaluation.title)
    write_bytes(folder / CONFUSION_FILE, confusion)
    write_text(folder / REPORT_FILE, render_report(evaluation, confusion))
    save_recipe(folder / EVALUATE_FILE, evaluation.recipe, data_fingerprint=evaluation.store.fingerprint)


def _model_name(model: Path) -> str:
    return "-".join(model.resolve().parts[-3:-1]) if model.stem == "model" else model.stem
