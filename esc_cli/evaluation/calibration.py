"""A final model's temperature and thresholds, from out-of-fold predictions."""

import numpy as np

from esc_cli.evaluation.scoring import Scored
from esc_cli.tasks import MultiLabel, Scores, Task, Truth

# A few easy clips would drive sharpness, and with it confidence in unknown sound, without limit.
_SHARPNESSES = np.geomspace(0.4, 2.5, 31)
_THRESHOLD_RANGE = (0.1, 0.9)
_PRIOR_CLIPS = 40  # a class's own threshold counts for half once it has this many clips


def default_threshold(task: Task, classes: int) -> float:
    """For a model with no calibration: well above an even guess. Mixing leaves such models modest."""
    return 0.5 if isinstance(task, MultiLabel) else round(min(0.55, 0.3 + 0.5 / classes), 3)


def calibrate(scored: Scored, labelled_share: float) -> tuple[float, list[float]]:
    sharpness = fit_sharpness(scored, np.ones(len(scored.segments), bool))
    # Predict reports a class when any one window passes its threshold.
    peaks = np.stack([scored.task.sharpen(windows, sharpness).max(0) for windows in scored.windows])
    if isinstance(scored.task, MultiLabel):
        own = np.array([_best_f1_threshold(*column) for column in zip(peaks.T, scored.truth.T, strict=True)])
        common, counts = _best_f1_threshold(peaks.ravel(), scored.truth.ravel()), scored.truth.sum(0)
    else:
        own, common, counts = _quantile_thresholds(peaks[scored.truth.any(1)], labelled_share)
    thresholds = (counts * own + _PRIOR_CLIPS * common) / (counts + _PRIOR_CLIPS)
    return round(sharpness, 4), thresholds.clip(*_THRESHOLD_RANGE).round(4).tolist()


def fit_sharpness(scored: Scored, clips: Truth) -> float:
    """The inverse temperature with the least log loss on the chosen clips."""
    truth = scored.truth[clips]
    return float(min(_SHARPNESSES, key=lambda value: scored.task.log_loss(votes_at(scored, value)[clips], truth)))


def votes_at(scored: Scored, sharpness: float) -> Scores:
    counts = np.array([len(windows) for windows in scored.windows])
    sharpened = scored.task.sharpen(np.concatenate(scored.windows), sharpness)
    return np.asarray(np.add.reduceat(sharpened, counts.cumsum() - counts) / counts[:, None], np.float32)


def _quantile_thresholds(peaks: Scores, labelled_share: float) -> tuple[np.ndarray, float, np.ndarray]:
    """As high as they can be while that share of known sounds still gets a label."""
    best, predicted = peaks.max(1), peaks.argmax(1)
    common = float(np.quantile(best, 1 - labelled_share))
    counts = np.bincount(predicted, minlength=peaks.shape[1])
    own = [
        np.quantile(best[predicted == index], 1 - labelled_share) if count else common
        for index, count in enumerate(counts)
    ]
    return np.array(own), common, counts


def _best_f1_threshold(probabilities: Scores, truth: Truth) -> float:
    """The middle of the thresholds that tie for the best F1."""
    candidates = np.linspace(*_THRESHOLD_RANGE, 33)
    found = probabilities >= candidates[:, None]
    f1 = 2 * (found & truth).sum(1) / (found.sum(1) + truth.sum()).clip(1)
    return float(np.median(candidates[f1 == f1.max()]))
