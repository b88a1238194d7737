"""Figures from scored clips. Background clips count only towards false alarms."""

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from esc_cli.evaluation.scoring import Scored
from esc_cli.tasks import MultiLabel, Scores

_Z = NormalDist().inv_cdf(0.975)
_CONFUSED_PAIRS = 10
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class FoldResult:
    fold: int
    accuracy: float
    interval: tuple[float, float]
    clips: int


@dataclass(frozen=True)
class ClassResult:
    label: str
    clips: int
    precision: float | None  # None where the class was never predicted
    recall: float


@dataclass(frozen=True)
class Confusion:
    label: str
    predicted: str
    clips: int


@dataclass(frozen=True)
class Metrics:
    accuracy: float  # of the most probable class; with several labels, that it is one of them
    interval: tuple[float, float]
    balanced_accuracy: float
    top5_accuracy: float
    mean_average_precision: float | None  # multi-label only
    clips: int
    background_clips: int
    background_unlabelled: float | None
    folds: list[FoldResult]
    classes: list[ClassResult]
    confused: list[Confusion]


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """95%; unlike ±1.96 standard errors, it holds up near 100% and for few clips."""
    centre = share + _Z**2 / (2 * count)
    margin = _Z * sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    scale = 1 + _Z**2 / count
    return max(0.0, (centre - margin) / scale), min(1.0, (centre + margin) / scale)


def accuracy_interval(right: NDArray[np.bool_ | np.float64], groups: NDArray[np.str_]) -> tuple[float, float]:
    """Clips of one recording are right or wrong together, so they count as fewer (Kish's design effect)."""
    share, members = float(right.mean()), np.unique(groups, return_inverse=True)[1]
    residuals = np.bincount(members, right - share)
    variance = float(residuals @ residuals) / len(right) ** 2
    effective = share * (1 - share) / variance if variance > 1e-12 else len(residuals)
    return wilson_interval(share, min(len(right), effective))


def measure(scored: Scored) -> Metrics:
    labelled = scored.truth.any(1)
    truth, votes, names = scored.truth[labelled], scored.votes[labelled], scored.info.classes
    segments = [segment for segment in scored.segments if segment.labels]
    ranked_hits = np.take_along_axis(truth, np.argsort(-votes, 1, kind="stable"), 1)
    right = ranked_hits[:, 0]
    groups = np.array([segment.group or segment.recording for segment in segments])
    fold_of = np.array([segment.fold for segment in segments])
    folds = [
        FoldResult(fold, float(right[own].mean()), accuracy_interval(right[own], groups[own]), int(own.sum()))
        for fold in np.unique(fold_of).tolist()
        for own in [fold_of == fold]
    ]
    reported = np.stack([windows.max(0) for windows in scored.windows]) >= np.array(scored.info.thresholds)
    is_multi_label = isinstance(scored.task, MultiLabel)
    predicted = reported[labelled] if is_multi_label else np.arange(len(names)) == votes.argmax(1)[:, None]
    hits, claimed, present = ((predicted & truth).sum(0), predicted.sum(0), truth.sum(0))
    classes = [
        ClassResult(
            names[c], int(present[c]), float(hits[c] / claimed[c]) if claimed[c] else None, float(hits[c] / present[c])
        )
        for c in np.flatnonzero(present)
    ]
    mistakes = confusion_counts(scored) * ~np.eye(len(names), dtype=bool)
    worst = np.unravel_index(np.argsort(-mistakes, None, kind="stable")[:_CONFUSED_PAIRS], mistakes.shape)
    return Metrics(
        accuracy=float(right.mean()),
        interval=accuracy_interval(right, groups),
        balanced_accuracy=float(np.mean([right[column].mean() for column in truth.T if column.any()])),
        top5_accuracy=float(ranked_hits[:, :5].any(1).mean()),
        mean_average_precision=_mean_average_precision(scored) if is_multi_label else None,
        clips=len(right),
        background_clips=int((~labelled).sum()),
        background_unlabelled=None if labelled.all() else float(1 - reported[~labelled].any(1).mean()),
        folds=folds,
        classes=classes,
        confused=[
            Confusion(names[a], names[b], int(mistakes[a, b])) for a, b in zip(*worst, strict=True) if mistakes[a, b]
        ],
    )


def confusion_counts(scored: Scored) -> NDArray[np.int64]:
    """[true, predicted]. A clip with several labels counts once: as right, or against its first."""
    labelled = scored.truth.any(1)
    truth, predicted = scored.truth[labelled], scored.votes[labelled].argmax(1)
    counts = np.zeros((truth.shape[1],) * 2, np.int64)
    np.add.at(counts, (np.where(truth[np.arange(len(truth)), predicted], predicted, truth.argmax(1)), predicted), 1)
    return counts


def reliability_bins(scored: Scored, votes: Scores) -> list[tuple[float, float, int]]:
    """(mean probability, share right, clips) of the most probable class, in equal ranges of probability."""
    stated, right = votes.max(1), scored.truth[np.arange(len(votes)), votes.argmax(1)]
    places = (stated * _CALIBRATION_BINS).astype(int).clip(max=_CALIBRATION_BINS - 1)
    members = (places == place for place in np.unique(places))
    return [(float(stated[own].mean()), float(right[own].mean()), int(own.sum())) for own in members]


def _mean_average_precision(scored: Scored) -> float:
    from sklearn.metrics import average_precision_score

    columns = zip(scored.truth.T, scored.votes.T, strict=True)
    return float(np.mean([average_precision_score(truth, votes) for truth, votes in columns if truth.any()]))
