"""Figures from scored clips. Background clips count only as false alarms, and as negatives in mAP and AUC."""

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
class HeadResult:
    head: str
    accuracy: float
    top5_accuracy: float


@dataclass(frozen=True)
class Metrics:
    accuracy: float  # of the most probable class: with several labels, that it is one; with several heads, in each
    interval: tuple[float, float]
    balanced_accuracy: float
    top5_accuracy: float
    mean_average_precision: float
    auc: float | None  # the classes' mean; None where no class has both clips of its own and others
    d_prime: float | None  # None where it would be infinite
    heads: list[HeadResult]  # where there are several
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
    first, top5 = (scored.task.in_top(count, votes, truth) for count in (1, 5))
    right = np.asarray(first.all(1))
    groups = np.array([segment.group or segment.recording for segment in segments])
    fold_of = np.array([segment.fold for segment in segments])
    folds = [
        FoldResult(fold, float(right[own].mean()), accuracy_interval(right[own], groups[own]), int(own.sum()))
        for fold in np.unique(fold_of).tolist()
        for own in [fold_of == fold]
    ]
    reported = np.stack([windows.max(0) for windows in scored.windows]) >= np.array(scored.info.thresholds)
    predicted = reported[labelled] if isinstance(scored.task, MultiLabel) else scored.task.chosen(votes)
    hits, claimed, present = ((predicted & truth).sum(0), predicted.sum(0), truth.sum(0))
    classes = [
        ClassResult(
            names[c], int(present[c]), float(hits[c] / claimed[c]) if claimed[c] else None, float(hits[c] / present[c])
        )
        for c in np.flatnonzero(present)
    ]
    mistakes = confusion_counts(scored) * ~np.eye(len(names), dtype=bool)
    worst = np.unravel_index(np.argsort(-mistakes, None, kind="stable")[:_CONFUSED_PAIRS], mistakes.shape)
    average_precision, auc = _ranking_scores(scored)
    heads = [
        HeadResult(head, float(first[:, h].mean()), float(top5[:, h].mean()))
        for h, head in enumerate(scored.task.heads)
        if head
    ]
    return Metrics(
        accuracy=float(right.mean()),
        interval=accuracy_interval(right, groups),
        balanced_accuracy=float(np.mean([right[column].mean() for column in truth.T if column.any()])),
        top5_accuracy=float(top5.all(1).mean()),
        mean_average_precision=average_precision,
        auc=auc,
        d_prime=sqrt(2) * NormalDist().inv_cdf(auc) if auc is not None and 0 < auc < 1 else None,
        heads=heads,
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
    """[true, predicted]. In each head, a clip with several labels counts once: as right, or against its first."""
    counts = np.zeros((scored.truth.shape[1],) * 2, np.int64)
    for head in scored.task.heads.values():
        labelled = scored.truth[:, head].any(1)
        truth, predicted = scored.truth[labelled, head], scored.votes[labelled, head].argmax(1)
        true = np.where(truth[np.arange(len(truth)), predicted], predicted, truth.argmax(1))
        np.add.at(counts[head, head], (true, predicted), 1)
    return counts


def reliability_bins(scored: Scored, votes: Scores) -> list[tuple[float, float, int]]:
    """(mean probability, share right, clips) of the most probable class, in equal ranges of probability."""
    stated, right = votes.max(1), scored.truth[np.arange(len(votes)), votes.argmax(1)]
    places = (stated * _CALIBRATION_BINS).astype(int).clip(max=_CALIBRATION_BINS - 1)
    members = (places == place for place in np.unique(places))
    return [(float(stated[own].mean()), float(right[own].mean()), int(own.sum())) for own in members]


def _ranking_scores(scored: Scored) -> tuple[float, float | None]:
    """Mean average precision and mean ROC area, over the classes that have them."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    columns = [column for column in zip(scored.truth.T, scored.votes.T, strict=True) if column[0].any()]
    areas = [roc_auc_score(truth, votes) for truth, votes in columns if not truth.all()]
    precision = float(np.mean([average_precision_score(truth, votes) for truth, votes in columns]))
    return precision, float(np.mean(areas)) if areas else None
