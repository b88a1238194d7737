"""Model files run over prepared clips, through the scorer that `predict` uses; and which clips they were trained on."""

import hashlib
import io
from collections import Counter
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from esc_cli.audio.samples import SILENCE_PEAK
from esc_cli.audio.signature import matches
from esc_cli.clap.checkpoint import open_checkpoint
from esc_cli.data.benchmarks import FREESOUND
from esc_cli.data.store import DATA_FOLDER, Segment, Store, find_store
from esc_cli.errors import UsageError
from esc_cli.evaluation.embeddings import embed_once, segment_sounds
from esc_cli.files import atomic
from esc_cli.inference.events import MERGE_GAP
from esc_cli.inference.model_file import ModelInfo, TrainingClips
from esc_cli.inference.scorer import WORTH_SEPARATING, Scorer, Vote, pieces_of
from esc_cli.labels.record import plain_name
from esc_cli.parallel import ordered_map
from esc_cli.progress import Meter
from esc_cli.runs import Run
from esc_cli.runtime import EMBEDDING, FRAME_EMBEDDINGS, FRAME_PROBABILITIES, PROBABILITIES
from esc_cli.tasks import MultiLabel, Scores, Task, Truth

_DIGEST = "sha:"
_SCORES_FILE = ".scores.npz"
_SCORES_VERSION = 1  # raise whenever the same model would score the same sound otherwise


@dataclass(frozen=True)
class Scored:
    info: ModelInfo
    segments: list[Segment]
    truth: Truth
    windows: list[Scores]  # for each segment, [windows, classes]
    already_heard: int  # segments that the model, or the one it started from, was trained on
    sample_rate: int  # of the segments
    was_taught_background: bool = True  # false where the background was scored by a model that had heard none
    clip_thresholds: NDArray[np.float64] | None = None  # [clips, classes], in place of the model's
    frames: list[Scores] | None = None  # for each segment, [frames, classes], where the model has them
    encoder: str | None = None  # its name, if it is pretrained
    untaught: Container[str] = ()  # classes that lie in one fold, and so were scored by a model that had heard none

    @property
    def evidence(self) -> list[Scores]:
        """What is compared with the thresholds."""
        return self.frames or self.windows

    def scaled(self, inverse_temperatures: list[float]) -> Self:
        """With one for each clip."""
        windows, frames = (
            [self.task.scale_logits(*pair) for pair in zip(own, inverse_temperatures, strict=True)] if own else []
            for own in (self.windows, self.frames)
        )
        return replace(self, windows=windows, frames=frames or None)

    @cached_property
    def task(self) -> Task:
        return self.info.new_task()

    @property
    def is_fair(self) -> bool:
        return is_fair(self.already_heard, len(self.segments))

    @cached_property
    def folds(self) -> NDArray[np.int64]:
        return np.array([segment.fold for segment in self.segments])

    @cached_property
    def groups(self) -> NDArray[np.str_]:
        return np.array([segment.cluster for segment in self.segments])

    @cached_property
    def seconds(self) -> NDArray[np.float64]:
        return np.array([segment.length / self.sample_rate for segment in self.segments])

    @cached_property
    def is_audible(self) -> NDArray[np.bool_]:
        """`predict` gives no label to a clip that is silent or too short."""
        is_loud = np.array([segment.peak >= SILENCE_PEAK for segment in self.segments])
        return np.asarray(is_loud & (self.seconds >= self.info.shortest_seconds))

    @cached_property
    def is_detection(self) -> bool:
        """Whether "no label" is one of the answers. With one class it must be, or every answer would be right."""
        return len(self.info.classes) == 1 or not self.truth.any(1).all()

    @property
    def needs_thresholds(self) -> bool:
        return self.is_detection or isinstance(self.task, MultiLabel)

    @cached_property
    def is_judged(self) -> Truth:
        """Elsewhere scores count as 0, so that they are no answer, no false alarm and no reason for a threshold."""
        judged, names = np.ones_like(self.truth), list(map(plain_name, self.info.classes))
        for row, segment in zip(judged, self.segments, strict=True):
            if segment.absent and not segment.labels:
                row[:] = np.isin(names, list(map(plain_name, segment.absent)))
        return judged

    @cached_property
    def votes(self) -> Scores:
        votes = [Vote(self.info, own).result for own in self.windows]
        return np.asarray(np.stack(votes) * self.is_judged)

    @cached_property
    def peaks(self) -> Scores:
        return np.asarray(np.stack([own.max(0) for own in self.evidence]) * self.is_audible[:, None] * self.is_judged)

    @cached_property
    def detected(self) -> Truth:
        """As in `predict`, a class is present when any one frame, or window, reaches its threshold."""
        return self.peaks >= self.thresholds

    @cached_property
    def thresholds(self) -> Scores:
        """[clips, classes]"""
        thresholds = self.info.thresholds if self.clip_thresholds is None else self.clip_thresholds
        return np.broadcast_to(np.array(thresholds, np.float32), self.truth.shape)

    @cached_property
    def top_classes(self) -> Truth:
        return self.task.chosen(self.votes)

    @cached_property
    def answers(self) -> Truth:
        """Each head's most probable class. In detection, as in `predict`, only of those present: so maybe none."""
        if not self.is_detection:
            return self.top_classes
        return self.task.chosen(np.where(self.detected, self.votes, -1)) & self.detected

    @cached_property
    def is_answer_right(self) -> NDArray[np.bool_]:
        """For background, the right answer is none."""
        is_true = (self.answers & self.truth).sum(1) == len(self.task.heads)
        return np.where(self.truth.any(1), is_true, ~self.answers.any(1))

    def count_events(self, clip: int, is_heard: Truth) -> int:
        """How many events `predict` would make of these rows of a clip's evidence."""
        info, length = self.info, round(self.seconds[clip] * self.info.sample_rate)
        if length <= info.window or len(self.windows[clip]) == 1:
            return int(is_heard.any())
        windows = [piece.start for piece in pieces_of([np.ones(length, np.float32)], info)]
        steps = len(is_heard) // len(self.windows[clip])
        starts = np.add.outer(windows, np.arange(steps) * info.window / steps).ravel()
        gaps = np.diff(np.sort(np.resize(starts, len(is_heard))[is_heard]), prepend=-np.inf) - info.window / steps
        return int((gaps > MERGE_GAP * info.sample_rate).sum())

    def describe(self, answers: Truth) -> list[tuple[list[str], float]]:
        """Each answer's class names and probability; with no answer, the probability of the best that was rejected."""
        return [
            ([self.info.classes[c] for c in np.flatnonzero(own)], float(votes[own if own.any() else top].prod()))
            for votes, own, top in zip(self.votes, answers, self.top_classes, strict=True)
        ]


def training_data(run: Run) -> Store:
    recipe = run.recipe()
    folder = recipe.data
    if folder and not folder.exists():
        folder = DATA_FOLDER / folder.name  # the project may have moved
        if not folder.exists():
            raise UsageError(f"{run} was trained on {recipe.data}, which is gone. Say where it is with --data.")
    store = find_store(folder).as_of(recipe.provenance.get("data_fingerprint"))
    if not run.was_trained_on(store.fingerprint):
        raise UsageError(
            f"{store.folder} has changed since {run} was trained on it, so its folds no longer hold. "
            "Give the original with --data, or train again."
        )
    return store


def score_folds(run: Run, store: Store, meter: Meter, only: list[int] | None = None) -> Scored:
    """Each finished fold's model on the fold that it left out."""
    models = {fold: path for fold, path in run.fold_models().items() if only is None or fold in only}
    if not models:
        step = "Train with `--fold all`" if store.can_hold_out else "Its data has one fold: add independent recordings"
        raise UsageError(
            f"{run} has no finished fold, so none of its own data is fit to test it on. "
            f"{step}, or give new labelled data with --data."
        )
    tested = [segment for segment in store.segments if segment.fold in models]
    meter.start("Scoring", len(tested))
    segments, scores, heard = [], [], 0
    for fold, path in models.items():
        scorer, held_out = Scorer(path, threads=1), [s for s in tested if s.fold == fold]
        segments += held_out
        scores += _score_once(scorer, store, held_out, meter)
        heard += len(overlapping(held_out, TrainingClips.from_metadata(scorer.metadata).fingerprints))
    truth = _truth(segments, {name: index for index, name in enumerate(store.classes)}, scorer.info)
    was_taught = len({segment.fold for segment in store.segments if not segment.labels}) > 1
    folds = Counter(label for label, _ in {(label, s.fold) for s in store.segments for label in s.labels})
    untaught = {label for label, count in folds.items() if count == 1}
    scored = _scored(scorer, store, segments, truth, scores, heard)
    return replace(scored, was_taught_background=was_taught, untaught=untaught)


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
    said = ((s, s.labels or s.absent) for s in store.segments)
    segments = [s for s, names in said if not names or len(columns.keys() & names) >= len(task.heads)]
    meter.start("Scoring", len(segments))
    overlap = len(overlapping(segments, TrainingClips.from_metadata(scorer.metadata).fingerprints))
    truth, scores = _truth(segments, columns, scorer.info), _score(scorer, store, segments, meter)
    return _scored(scorer, store, segments, truth, scores, overlap)


def _score_once(scorer: Scorer, store: Store, segments: list[Segment], meter: Meter) -> list[tuple[Scores, Scores]]:
    """Kept beside a fold's model, as calibration, `evaluate` and `ablate` all ask for the same."""
    sounds = [(segment.digest, segment.peak) for segment in segments]
    # A head's own file stays the same when its encoder is converted anew.
    model = scorer.digest(), scorer.checkpoint and scorer.checkpoint.folder.parent.name
    key = hashlib.sha256(repr((_SCORES_VERSION, model, store.sample_rate, sounds)).encode()).hexdigest()
    path = scorer.path.with_name(_SCORES_FILE)
    with suppress(OSError, EOFError, KeyError, ValueError, BadZipFile), np.load(io.BytesIO(path.read_bytes())) as kept:
        if kept["key"] == key:
            meter.advance(len(segments))
            parts = np.split(kept["scores"], kept["ends"][:-1])
            return list(zip(parts[::2], parts[1::2], strict=True))
    scores = _score(scorer, store, segments, meter)
    parts = [part for pair in scores for part in pair]
    with suppress(OSError), atomic(path) as draft:  # a run may be read-only
        np.savez(draft, key=key, scores=np.concatenate(parts), ends=np.cumsum([len(part) for part in parts]))
    return scores


def _score(scorer: Scorer, store: Store, segments: list[Segment], meter: Meter) -> list[tuple[Scores, Scores]]:
    """Each segment's probabilities by window, and by frame."""
    by_digest: dict[str, tuple[Scores, Scores]] = {}
    if scorer.checkpoint and scorer.is_head_alone:
        checkpoint = open_checkpoint(scorer.checkpoint.source, scorer.checkpoint.digest)
        sounds = segment_sounds(store, segments, scorer.info)
        for digest, embedded in embed_once(sounds, store, checkpoint, scorer.info, meter):
            found = scorer.head.run({EMBEDDING: embedded[:, 0], FRAME_EMBEDDINGS: embedded[:, 1:]})
            # The scorer may separate a recording's sounds, which the stored embeddings cannot.
            if len(embedded) <= scorer.info.windows or found[FRAME_PROBABILITIES].max() < WORTH_SEPARATING:
                by_digest[digest] = found[PROBABILITIES], np.concatenate(found[FRAME_PROBABILITIES])

    def score(segment: Segment) -> tuple[Scores, Scores]:
        own = list(scorer.score([store.samples(segment, scorer.info.sample_rate, scorer.info.bandwidth_hz)]))
        return np.stack([w.probabilities for w in own]), np.concatenate([w.frame_probabilities for w in own])

    left = [segment for segment in segments if segment.digest not in by_digest]
    if left and scorer.is_head_alone:
        meter.start("Scoring", len(left))
    fresh = []
    for scores in ordered_map(score, left):
        fresh.append(scores)
        meter.advance()
    rest = iter(fresh)
    return [by_digest.get(segment.digest) or next(rest) for segment in segments]


def _scored(
    scorer: Scorer, store: Store, segments: list[Segment], truth: Truth, scores: list[tuple[Scores, Scores]], heard: int
) -> Scored:
    windows = [own for own, _ in scores]
    frames = [own for _, own in scores] if FRAME_PROBABILITIES in scorer.head.outputs else None
    encoder = scorer.checkpoint.name if scorer.checkpoint else None
    return Scored(scorer.info, segments, truth, windows, heard, store.sample_rate, frames=frames, encoder=encoder)


def _truth(segments: list[Segment], columns: dict[str, int], info: ModelInfo) -> Truth:
    truth = np.zeros((len(segments), len(info.classes)), bool)
    for row, segment in zip(truth, segments, strict=True):
        row[[columns[label] for label in segment.labels if label in columns]] = True
    return truth


def clip_fingerprints(segments: list[Segment]) -> list[str]:
    """What a model file keeps of its training clips, to know them again."""
    sources = {segment.group for segment in segments if segment.group.startswith(FREESOUND)}
    return sorted(sources | {segment.signature or _DIGEST + segment.digest for segment in segments})


def overlapping(segments: list[Segment], fingerprints: list[str]) -> set[int]:
    """The indices of segments that are fingerprinted audio, or come from a fingerprinted recording."""
    exact = {known for known in fingerprints if ":" in known}
    similar = matches(
        [segment.signature for segment in segments], [known for known in fingerprints if known not in exact]
    )
    same = {index for index, s in enumerate(segments) if s.group in exact or _DIGEST + s.digest in exact}
    return same | {index for index, _ in similar}


def is_fair(heard: int, tested: int) -> bool:
    """A few shared recordings, as ESC-50's official folds have, can barely move the figure."""
    return heard < 0.02 * tested
