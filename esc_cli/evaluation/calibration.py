"""Temperature scaling and each class's threshold, from held-out predictions."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from esc_cli.evaluation.scoring import Scored
from esc_cli.recipe.schema import LABELLED_SHARE, Train
from esc_cli.tasks import MultiLabel, Scores, Task, Truth

LOWEST_THRESHOLD = 0.1

# A few easy clips would drive the inverse temperature, and with it confidence in unknown sound, without limit.
_INVERSE_TEMPERATURES = np.geomspace(0.4, 2.5, 31)
_HIGHEST_QUANTILE_THRESHOLD = 0.9
# Real recordings hold false alarms that a sample lacks, so a low threshold must save more than a clip.
_LOW_THRESHOLD, _LOW_THRESHOLD_COST = 0.4, 1.5
_PRIOR_CLIPS = 40  # a class's own quantile counts for half once it has this many clips
_PARTS_OF_ONE_FOLD = 5
_DEFAULTS = Train()


@dataclass(frozen=True)
class Calibration:
    inverse_temperature: float
    thresholds: list[float]

    def apply(self, scored: Scored) -> Scored:
        scaled = scored.scaled([self.inverse_temperature] * len(scored.segments))
        return replace(scaled, info=replace(scored.info, thresholds=self.thresholds))


def default_threshold(task: Task, classes: int) -> float:
    """For a model with no calibration: well above an even guess. Mixing leaves such models modest."""
    return 0.5 if isinstance(task, MultiLabel) else round(min(0.55, 0.3 + 0.5 / classes), 3)


def calibrate(scored: Scored, settings: Train = _DEFAULTS) -> Calibration:
    return Calibrator(scored, settings).fit()


class Calibrator:
    """Fits to all of the scored clips, or to parts of them."""

    def __init__(self, scored: Scored, settings: Train = _DEFAULTS) -> None:
        self._scored, self._settings = scored, settings
        # A model that was not taught a class, or background, says nothing of how the final one will treat it.
        is_untaught = scored.truth[:, [name in scored.untaught for name in scored.info.classes]].any(1)
        self._usable = np.asarray((scored.truth.any(1) | scored.was_taught_background) & ~is_untaught)
        counts = np.array([len(own) for own in scored.windows])
        votes = (self._pooled(np.add, scored.windows, value) / counts[:, None] for value in _INVERSE_TEMPERATURES)
        self._losses = np.stack([scored.task.log_losses(own, scored.truth) for own in votes])

    def fit(self, clips: Truth | bool = True) -> Calibration:
        scored, used = self._scored, self._usable & clips
        truth = scored.truth[used]
        if not truth.any():
            return Calibration(1.0, scored.info.thresholds)
        inverse_temperature = round(float(_INVERSE_TEMPERATURES[self._losses[:, used].sum(1).argmin()]), 4)
        peaks = (self._pooled(np.maximum, scored.evidence, inverse_temperature) * scored.is_audible[:, None])[used]
        labelled, share, cost = np.asarray(truth.any(1)), self._settings.labelled_share, self._settings.false_alarm_cost
        if isinstance(scored.task, MultiLabel) or (not labelled.all() and share == LABELLED_SHARE):
            columns = zip(peaks.T, truth.T, scored.is_judged[used].T & ~labelled, strict=True)
            thresholds = [_least_error_threshold(*column, cost) for column in columns]
        else:
            thresholds = _quantile_thresholds(peaks[labelled], share)
        return Calibration(inverse_temperature, thresholds)

    def cross_fit(self) -> Scored:
        """Each fold's clips, calibrated by the other folds. A lone fold is split by group instead."""
        scored, parts = self._scored, self._scored.folds
        if len(set(parts)) == 1:
            parts = np.unique(scored.groups, return_inverse=True)[1] % _PARTS_OF_ONE_FOLD
        fits = {part: self.fit(parts != part) for part in set(parts)}
        scaled = scored.scaled([fits[part].inverse_temperature for part in parts])
        return replace(scaled, clip_thresholds=np.array([fits[part].thresholds for part in parts]))

    def _pooled(self, pool: np.ufunc, clips: list[Scores], inverse_temperature: float) -> Scores:
        """Each clip's rows as one."""
        scaled = self._scored.task.scale_logits(np.concatenate(clips), inverse_temperature)
        return np.asarray(pool.reduceat(scaled, np.cumsum([0, *map(len, clips[:-1])])) * self._scored.is_judged)


def count_reaching(peaks: Scores, thresholds: NDArray[np.float64]) -> NDArray[np.intp]:
    return len(peaks) - np.searchsorted(np.sort(peaks), thresholds)


def _least_error_threshold(peaks: Scores, is_class: Truth, is_background: Truth, cost: float) -> float:
    """The middle of the widest gap between scores that gives the fewest misses plus `cost` × false positives."""
    edges = np.unique(
        np.append(peaks.astype(np.float64), [LOWEST_THRESHOLD, _LOW_THRESHOLD, 1]).clip(LOWEST_THRESHOLD, 1)
    )
    middles, widths = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
    # In use most sound is background, so a small sample of it must not be outvoted by the class's clips.
    weight = max(1, int(is_class.sum()) / max(1, int(is_background.sum())))
    hits, alarms, mix_ups = (
        count_reaching(peaks[own], middles) for own in (is_class, is_background, ~is_class & ~is_background)
    )
    errors = is_class.sum() - hits + cost * (weight * alarms + mix_ups)
    errors += _LOW_THRESHOLD_COST * (middles < _LOW_THRESHOLD)
    best = np.lexsort((-widths, errors.round(6)))[0]
    return round(float(middles[best]), 2 - int(np.log10(widths[best])))  # as few digits as stay near the middle


def _quantile_thresholds(peaks: Scores, labelled_share: float) -> list[float]:
    """With no background to count false alarms in: as high as they can be while that share of clips gets a label."""
    best, predicted = peaks.max(1), peaks.argmax(1)
    common = float(np.quantile(best, 1 - labelled_share))
    counts = np.bincount(predicted, minlength=peaks.shape[1])
    own = [
        np.quantile(best[predicted == index], 1 - labelled_share) if count else common
        for index, count in enumerate(counts)
    ]
    thresholds = (counts * np.array(own) + _PRIOR_CLIPS * common) / (counts + _PRIOR_CLIPS)
    return [round(float(value), 4) for value in thresholds.clip(LOWEST_THRESHOLD, _HIGHEST_QUANTILE_THRESHOLD)]
