"""The Python API for prediction, which `esc predict` is built on."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from esc_cli.audio.decode import Recording
from esc_cli.audio.samples import Samples, join, resample
from esc_cli.audio.source import SampleArray, Source
from esc_cli.audio.windows import CLIP_SECONDS
from esc_cli.errors import AudioError, UsageError
from esc_cli.inference.events import Event, find_events
from esc_cli.inference.model_file import class_index, locate_model
from esc_cli.inference.scorer import EMBEDDING, PROBABILITIES, Scorer, Window
from esc_cli.tasks import Scores

Sound = str | os.PathLike[str] | ArrayLike

DEFAULT_HOP = 0.75  # of the window


@dataclass(frozen=True)
class Ranked:
    label: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    duration: float  # seconds
    label: str | None  # None where no known sound is present
    top: list[Ranked]
    events: list[Event]
    error: str | None = None  # why part of the file could not be read


@dataclass(frozen=True)
class Options:
    threshold: float | None = None  # for every class, in place of the model's own
    classes: Sequence[str] = ()  # report only these
    hop: float | None = None  # seconds between the windows of a recording
    merge_gap: float = 1.5  # seconds; events of one class that lie closer are one
    channel: int | None = None  # from 1; otherwise all, mixed
    top: int = 5


class _Tally:
    """What is kept of windows once they have passed."""

    def __init__(self, classes: int) -> None:
        self.total, self.count = np.zeros(classes), 0

    def watch(
        self, windows: Iterable[Window], on_window: Callable[[Window], None] = lambda _: None
    ) -> Iterator[Window]:
        for window in windows:
            self.total += window.scores
            self.count += 1
            on_window(window)
            yield window


class Classifier:
    """A loaded model. Sound is a file's path, or an array of [frames] or [frames, channels] with its `rate`."""

    def __init__(
        self, model: str | Path | None = None, options: Options | None = None, threads: int | None = None
    ) -> None:
        self.scorer = Scorer(locate_model(model), threads)
        self.info, self.options = self.scorer.info, options or Options()
        info, options = self.info, self.options
        self._chosen = sorted({class_index(name, info.classes, "The model") for name in self._chosen_names()}) or list(
            range(len(info.classes))
        )
        self._heads = [set(info.classes[head]) for head in info.new_task().heads.values()]
        self._thresholds = np.full(len(info.classes), np.inf, np.float32)
        own = np.array(info.thresholds)[self._chosen]
        self._thresholds[self._chosen] = own if options.threshold is None else options.threshold
        longest = info.window / info.sample_rate
        if options.hop is not None and not longest / 1000 <= options.hop <= longest:
            raise UsageError(f"The hop must lie between {longest / 1000:.2g} s and the model's window, {longest:g} s.")
        self._hop = max(1, min(info.window, round((options.hop or DEFAULT_HOP * longest) * info.sample_rate)))

    def classify(
        self, sound: Sound, rate: int | None = None, on_window: Callable[[Window, float], None] = lambda *_: None
    ) -> Prediction:
        """A clip's classes are ranked by its windows' vote, and a recording's by their share of event time.

        `on_window` hears of each scored window, and of the share of the sound that has been read.
        """
        tally = _Tally(len(self.info.classes))
        with self._open(sound, rate) as source:
            frames = (source.declared_seconds or np.inf) * source.rate
            windows = tally.watch(
                self._windows(source), lambda each: on_window(each, min(1, source.frames_read / frames))
            )
            events = sorted(self._events(windows, source))
        return self._summarise(source, tally, events)

    def follow(self, sound: Sound, on_event: Callable[[Event], object], rate: int | None = None) -> Prediction:
        """Like `classify`, for live sound: each event is passed on as soon as it is over."""
        tally, events = _Tally(len(self.info.classes)), []
        heard: list[Samples] = []

        def remember_start(blocks: Iterable[Samples]) -> Iterator[Samples]:
            for block in blocks:
                if source.frames_read <= CLIP_SECONDS * source.rate:
                    heard.append(block)
                yield block

        with self._open(sound, rate) as source:
            windows = self.scorer.score_stream(remember_start(self._blocks(source)), self._hop, is_live=True)
            for event in self._events(tally.watch(windows), source):
                on_event(event)
                events.append(event)
        if source.frames_read <= CLIP_SECONDS * source.rate:
            # It turned out to be a clip, so it gets the same vote as it would from a file.
            tally = _Tally(len(self.info.classes))
            events = list(self._events(tally.watch(self.scorer.score_clip(join(heard))), source))
        return self._summarise(source, tally, sorted(events))

    def events(self, sound: Sound, rate: int | None = None) -> Iterator[Event]:
        """Events as they end, in constant memory. A damaged file raises AudioError after its last one."""
        with self._open(sound, rate) as source:
            yield from self._events(self._windows(source), source)
        if source.damage:
            raise AudioError(source.damage)

    def embed(self, sound: Sound, rate: int | None = None) -> Scores:
        """[windows, dimensions]: what the classifier sees of each window. Take the mean for one vector."""
        with self._open(sound, rate) as source:
            rows = [window.scores for window in self._windows(source, EMBEDDING)]
        if source.damage:
            raise AudioError(source.damage)
        return np.stack(rows)

    @contextmanager
    def _open(self, sound: Sound, rate: int | None) -> Iterator[Source]:
        if isinstance(sound, str | os.PathLike):
            with Recording(Path(sound), self.options.channel) as recording:
                yield recording
        elif rate is None:
            raise UsageError("An array needs its sample rate: classify(samples, rate=44100).")
        else:
            yield SampleArray(sound, rate, self.options.channel)

    def _blocks(self, source: Source) -> Iterator[Samples]:
        return resample(source.blocks(), source.rate, self.info.sample_rate, self.info.bandwidth_hz)

    def _windows(self, source: Source, output: str = PROBABILITIES) -> Iterator[Window]:
        blocks, head, length = self._blocks(source), [], 0
        for block in blocks:
            head.append(block)
            length += len(block)
            if length > CLIP_SECONDS * self.info.sample_rate:
                return self.scorer.score_stream(chain(head, blocks), self._hop, output)
        return iter(self.scorer.score_clip(join(head), output))

    def _events(self, windows: Iterable[Window], source: Source) -> Iterator[Event]:
        for event in find_events(windows, self.info, self._thresholds, self.options.merge_gap):
            if source.frames_read / source.rate >= self.info.shortest_seconds:
                yield event

    def _summarise(self, source: Source, tally: _Tally, events: list[Event]) -> Prediction:
        duration, classes = source.frames_read / source.rate, self.info.classes
        means = tally.total / max(1, tally.count)
        scores = {classes[index]: float(means[index]) for index in self._chosen}
        seconds = Counter[str]()
        for event in events:
            seconds[event.label] += max(1, round(1000 * (event.end - event.start)))
        if duration > CLIP_SECONDS and events:
            scores = {label: time / seconds.total() for label, time in seconds.items()}
        ranking = sorted(scores, key=scores.__getitem__, reverse=True)
        top = [Ranked(label, round(scores[label], 4)) for label in ranking[: self.options.top]]
        present = [label for label in ranking if label in seconds]
        answers = (next((label for label in present if label in head), None) for head in self._heads)
        return Prediction(round(duration, 3), ";".join(filter(None, answers)) or None, top, events, source.damage)

    def _chosen_names(self) -> Iterator[str]:
        """Each entry is a class, or several with commas between."""
        entries = self.options.classes
        for entry in [entries] if isinstance(entries, str) else entries:
            yield from [entry] if entry in self.info.classes else filter(str.strip, entry.split(","))
