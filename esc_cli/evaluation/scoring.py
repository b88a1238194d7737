"""Model files run over prepared clips, through the scorer that `predict` uses."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from esc_cli.data.store import Segment, Store
from esc_cli.errors import UsageError
from esc_cli.evaluation.overlap import already_heard, is_fair
from esc_cli.inference.model_file import Heard, ModelInfo, fold_models, plain_name
from esc_cli.inference.scorer import Scorer
from esc_cli.parallel import ordered_map
from esc_cli.progress import Meter
from esc_cli.tasks import Scores, Task, Truth


@dataclass(frozen=True)
class Scored:
    info: ModelInfo
    segments: list[Segment]
    truth: Truth
    windows: list[Scores]  # for each segment, [windows, classes]
    already_heard: int  # segments that the model, or the one it started from, was trained on

    @cached_property
    def task(self) -> Task:
        return self.info.new_task()

    @property
    def is_fair(self) -> bool:
        return is_fair(self.already_heard, len(self.segments))

    @cached_property
    def votes(self) -> Scores:
        return np.stack([windows.mean(0) for windows in self.windows])

    @cached_property
    def is_right(self) -> NDArray[np.bool_]:
        """For each clip, whether every head's most probable class is a true one."""
        return np.asarray(self.task.in_top(1, self.votes, self.truth).all(1))

    @cached_property
    def answers(self) -> list[tuple[list[str], float]]:
        """For each clip, every head's most probable class, and the probability of them all."""
        return [
            ([self.info.classes[index] for index in np.flatnonzero(chosen)], float(votes[chosen].prod()))
            for votes, chosen in zip(self.votes, self.task.chosen(self.votes), strict=True)
        ]


def held_out_segments(store: Store, folds: Container[int]) -> list[Segment]:
    # Background in one fold alone would be judged by the one model that was taught none, unlike the final one.
    tests_background = len({segment.fold for segment in store.segments if not segment.labels}) > 1
    return [segment for segment in store.segments if segment.fold in folds and (segment.labels or tests_background)]


def score_folds(run: Path, store: Store, meter: Meter, only: int | None = None) -> Scored:
    """Each finished fold's model on the fold that it left out."""
    models = {fold: path for fold, path in fold_models(run).items() if only in (None, fold)}
    if not models:
        raise UsageError(
            f"{run} has no finished fold, so none of its own data is fit to test it on. "
            "Train with `--fold all`, or give new labelled data with --data."
        )
    tested = held_out_segments(store, models)
    meter.start("Scoring", len(tested))
    segments, windows, heard = [], [], 0
    for fold, path in models.items():
        scorer, held_out = Scorer(path, threads=1), [s for s in tested if s.fold == fold]
        segments += held_out
        windows += _score(scorer, store, held_out, meter)
        heard += len(already_heard(held_out, Heard.from_metadata(scorer.metadata).marks))
    return Scored(
        scorer.info,
        segments,
        _truth(segments, {c: i for i, c in enumerate(store.classes)}, scorer.info),
        windows,
        heard,
    )


def score_new_data(model: Path, store: Store, meter: Meter) -> Scored:
    """One model on the clips of another set whose classes it knows, matched by name."""
    scorer = Scorer(model, threads=1)
    task = scorer.info.new_task()

    def key(name: str) -> str:
        return plain_name(task.identity(name))

    known = {key(name): index for index, name in enumerate(scorer.info.classes)}
    exact = {name: index for index, name in enumerate(scorer.info.classes)}
    columns = {name: exact.get(name, known[key(name)]) for name in store.classes if key(name) in known}
    if not columns:
        raise UsageError(
            f"{store.folder} and the model share no class name. The data has {', '.join(store.classes[:8])}; "
            f"the model has {', '.join(scorer.info.classes[:8])}."
        )
    if unknown := [name for name in store.classes if name not in columns]:
        meter.say(f"Left out, as the model has no such class: {', '.join(unknown)}.")
    # A clip can be judged if each head knows one of its labels.
    segments = [s for s in store.segments if not s.labels or len(columns.keys() & s.labels) >= len(task.heads)]
    meter.start("Scoring", len(segments))
    overlap = len(already_heard(segments, Heard.from_metadata(scorer.metadata).marks))
    return Scored(
        scorer.info, segments, _truth(segments, columns, scorer.info), _score(scorer, store, segments, meter), overlap
    )


def _score(scorer: Scorer, store: Store, segments: list[Segment], meter: Meter) -> list[Scores]:
    def score(segment: Segment) -> Scores:
        samples = store.samples(segment, scorer.info.sample_rate, scorer.info.bandwidth_hz)
        return np.stack([window.scores for window in scorer.score_clip(samples)])

    scores = []
    for windows in ordered_map(score, segments):
        scores.append(windows)
        meter.advance()
    return scores


def _truth(segments: list[Segment], columns: dict[str, int], info: ModelInfo) -> Truth:
    truth = np.zeros((len(segments), len(info.classes)), bool)
    for row, segment in zip(truth, segments, strict=True):
        row[[columns[label] for label in segment.labels if label in columns]] = True
    return truth
