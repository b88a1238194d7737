"""Figures from scored clips. Where there is background, they are of what `predict` would report."""

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from esc_cli.evaluation.calibration import count_reaching
from esc_cli.evaluation.intervals import Interval, poisson_interval, proportion_interval
from esc_cli.evaluation.scoring import Scored
from esc_cli.tasks import MultiLabel, Truth

BACKGROUND = "(background)"

_CONFUSED_PAIRS = 10
_CALIBRATION_BINS = 10
_THRESHOLDS_SHOWN = (0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 0.99, 0.999)


@dataclass(frozen=True)
class FoldResult:
    fold: int
    accuracy: float
    interval: Interval
    clips: int


@dataclass(frozen=True)
class ClassResult:
    label: str
    clips: int
    precision: float | None  # None where the class was never predicted, or every clip has it
    recall: float | None  # None where it has no clips
    false_alarms: int  # background clips that were given this label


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
class Detection:
    hits: int  # labels that were found
    misses: int
    recall: float
    recall_interval: Interval
    false_alarms: int  # events in background
    background_seconds: float
    false_alarms_per_hour: float | None  # None without background
    false_alarms_per_hour_interval: Interval | None


@dataclass(frozen=True)
class OperatingPoint:
    threshold: float
    hits: int
    false_alarms: int
    other_classes: int  # clips of other classes in which it is found


@dataclass(frozen=True)
class Metrics:
    accuracy: float  # of the answer: with several labels, that it is one; with several heads, in each
    interval: Interval
    balanced_accuracy: float
    top1_accuracy: float  # of labelled clips, whatever the thresholds
    top5_accuracy: float
    mean_average_precision: float
    auc: float | None  # the classes' mean; None where no class has both clips of its own and others
    d_prime: float | None  # None where it would be infinite
    heads: list[HeadResult]  # where there are several
    clips: int
    background_clips: int
    background_unlabelled: float | None
    detection: Detection | None  # where there is background, or only one class
    folds: list[FoldResult]
    classes: list[ClassResult]
    confused: list[Confusion]


def measure(scored: Scored, calibrated: Scored | None = None) -> Metrics:
    """`calibrated` is the same clips at the temperature and thresholds to judge. Figures of rank need neither."""
    judged, labelled = calibrated or scored, scored.truth.any(1)
    first, top5 = (scored.task.in_top(count, scored.votes[labelled], scored.truth[labelled]) for count in (1, 5))
    right, groups = judged.is_answer_right, scored.groups
    folds = [
        FoldResult(fold, float(right[own].mean()), proportion_interval(right[own], groups[own]), int(own.sum()))
        for fold in np.unique(scored.folds).tolist()
        for own in [scored.folds == fold]
    ]
    predicted = judged.detected if isinstance(scored.task, MultiLabel) else judged.answers
    counts, names = confusion_counts(judged)
    mistakes = counts * ~np.eye(len(names), dtype=bool)
    worst = np.unravel_index(np.argsort(-mistakes, None, kind="stable")[:_CONFUSED_PAIRS], mistakes.shape)
    average_precision, auc = _ranking_scores(scored)
    heads = [
        HeadResult(head, float(first[:, h].mean()), float(top5[:, h].mean()))
        for h, head in enumerate(scored.task.heads)
        if head
    ]
    return Metrics(
        accuracy=float(right.mean()),
        interval=proportion_interval(right, groups),
        balanced_accuracy=float(np.mean([right[own].mean() for own in (*scored.truth.T, ~labelled) if own.any()])),
        top1_accuracy=float(first.all(1).mean()),
        top5_accuracy=float(top5.all(1).mean()),
        mean_average_precision=average_precision,
        auc=auc,
        d_prime=sqrt(2) * NormalDist().inv_cdf(auc) if auc is not None and 0 < auc < 1 else None,
        heads=heads,
        clips=int(labelled.sum()),
        background_clips=int((~labelled).sum()),
        background_unlabelled=None if labelled.all() else float(right[~labelled].mean()),
        detection=_detection(judged, predicted) if scored.is_detection else None,
        folds=folds,
        classes=_class_results(scored, predicted),
        confused=[
            Confusion(names[a], names[b], int(mistakes[a, b])) for a, b in zip(*worst, strict=True) if mistakes[a, b]
        ],
    )


def confusion_counts(scored: Scored) -> tuple[NDArray[np.int64], list[str]]:
    """[true, predicted], and their names. In each head, a clip of several labels is right, or against its first."""
    names = scored.info.classes
    counts, none = np.zeros((len(names) + 1,) * 2, np.int64), len(names)
    for head in scored.task.heads.values():
        truth, answers = scored.truth[:, head], scored.answers[:, head]
        true, predicted = (np.where(own.any(1), (head.start or 0) + own.argmax(1), none) for own in (truth, answers))
        np.add.at(counts, (np.where((truth & answers).any(1), predicted, true), predicted), 1)
    return (counts, [*names, BACKGROUND]) if scored.is_detection else (counts[:-1, :-1], names)


def trade_offs(scored: Scored) -> dict[str, list[OperatingPoint]]:
    """For each class taken alone, what a range of thresholds would find. The model's own is among them."""
    background, points = ~scored.truth.any(1), {}
    for c, (name, own) in enumerate(zip(scored.info.classes, scored.info.thresholds, strict=True)):
        thresholds, peaks, is_class = np.unique([*_THRESHOLDS_SHOWN, own]), scored.peaks[:, c], scored.truth[:, c]
        hits, mix_ups = (
            count_reaching(peaks[rows], thresholds).tolist() for rows in (is_class, ~is_class & ~background)
        )
        alarms = [
            sum([scored.count_events(i, scored.evidence[i][:, c] >= at) for i in np.flatnonzero(clips).tolist()])
            for at, clips in zip(thresholds, background & (peaks >= thresholds[:, None]), strict=True)
        ]
        points[name] = list(map(OperatingPoint, thresholds.tolist(), hits, alarms, mix_ups))
    return points


def reliability_bins(scored: Scored) -> list[tuple[float, float, int]]:
    """(mean probability, share right, clips) of the most probable class, in equal ranges of probability."""
    from sklearn.calibration import calibration_curve

    stated = scored.votes.max(1).clip(0, 1)
    right = scored.truth[np.arange(len(stated)), scored.votes.argmax(1)]
    shares, means = calibration_curve(right, stated, pos_label=True, n_bins=_CALIBRATION_BINS, strategy="uniform")
    places = np.searchsorted(np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1], stated)  # it does not give its counts
    return list(zip(means.tolist(), shares.tolist(), np.unique(places, return_counts=True)[1].tolist(), strict=True))


def _class_results(scored: Scored, predicted: Truth) -> list[ClassResult]:
    from sklearn.metrics import precision_recall_fscore_support

    # With one more column, scikit-learn takes even a single class's matrix for multi-label.
    padded = (np.pad(matrix, ((0, 0), (0, 1))) for matrix in (scored.truth, predicted))
    precisions, recalls, _, clips = precision_recall_fscore_support(*padded, average=None, zero_division=np.nan)
    precisions[np.flatnonzero(scored.truth.all(0))] = np.nan  # with no negatives, it could only be 100%
    alarms = predicted[~scored.truth.any(1)].sum(0)
    return [
        ClassResult(name, int(clips[c]), _defined(precisions[c]), _defined(recalls[c]), int(alarms[c]))
        for c, name in enumerate(scored.info.classes)
        if clips[c] or alarms[c]
    ]


def _defined(share: float) -> float | None:
    return None if np.isnan(share) else float(share)


def _detection(scored: Scored, predicted: Truth) -> Detection:
    background, found = ~scored.truth.any(1), predicted[scored.truth]
    alarms, seconds = np.asarray(predicted[background].any(1)), float(scored.seconds[background].sum())
    events = sum(
        scored.count_events(clip, ((scored.evidence[clip] >= scored.thresholds[clip]) & scored.detected[clip]).any(1))
        for clip in np.flatnonzero(background)[alarms]
    )
    rate = interval = None
    if seconds:
        clips_an_hour = 3600 * len(alarms) / seconds
        low, high = proportion_interval(alarms, scored.groups[background])
        # Clips show how far recordings differ, but only the count shows how many alarms a clip could hold.
        scale, (least, most) = clips_an_hour * max(1, events / max(1, int(alarms.sum()))), poisson_interval(events)
        rate = 3600 * events / seconds
        interval = min(low * scale, 3600 * least / seconds), max(high * scale, 3600 * most / seconds)
    return Detection(
        hits=int(found.sum()),
        misses=int((~found).sum()),
        recall=float(found.mean()),
        recall_interval=proportion_interval(found, scored.groups[scored.truth.nonzero()[0]]),
        false_alarms=events,
        background_seconds=seconds,
        false_alarms_per_hour=rate,
        false_alarms_per_hour_interval=interval,
    )


def _ranking_scores(scored: Scored) -> tuple[float, float | None]:
    """Mean average precision and mean ROC area, over the classes that have them."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    classes = zip(scored.truth.T, scored.votes.T, scored.is_judged.T, strict=True)
    columns = [(truth[judged], votes[judged]) for truth, votes, judged in classes if truth.any()]
    areas = [roc_auc_score(truth, votes) for truth, votes in columns if not truth.all()]
    precision = float(np.mean([average_precision_score(truth, votes) for truth, votes in columns]))
    return precision, float(np.mean(areas)) if areas else None
