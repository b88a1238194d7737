"""The Python API for prediction, which `esc predict` is built on."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from esc_cli.audio.band import BandMeter
from esc_cli.audio.decode import Recording
from esc_cli.audio.samples import Samples, join, resample
from esc_cli.audio.source import SampleArray, Source
from esc_cli.audio.windows import CLIP_SECONDS
from esc_cli.errors import AudioError, UsageError
from esc_cli.inference.events import Event, find_events
from esc_cli.inference.model_file import FINAL, ModelInfo, class_index, locate_model
from esc_cli.inference.scorer import Scorer, Window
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
    start_time: datetime | None = None  # on the recorder's own clock
    note: str | None = None  # why some sound that was read got no label


@dataclass(frozen=True)
class Options:
    threshold: float | None = None  # for every class, in place of the model's own
    classes: Sequence[str] = ()  # report only these
    hop: float | None = None  # seconds between the windows of a recording
    merge_gap: float = 1.5  # seconds; events of one class that lie closer are one
    channel: int | None = None  # from 1; otherwise all, mixed
    top: int = 5


class _Band:
    """A source at the model's rate and within its band."""

    def __init__(self, source: Source, info: ModelInfo) -> None:
        self._source, self._info = source, info
        self._meter = BandMeter(source.rate) if source.rate > 2 * info.bandwidth_hz else None
        self._windows = self._above = 0

    def blocks(self, is_metered: bool = True) -> Iterator[Samples]:
        source, info = self._source, self._info
        blocks = self._meter.watch(source.blocks()) if self._meter and is_metered else source.blocks()
        return resample(blocks, source.rate, info.sample_rate, info.bandwidth_hz)

    def screen(self, windows: Iterable[Window]) -> Iterator[Window]:
        """A model ignores level, so it would name the faint remnant of a sound that lies above its band."""
        self._windows = self._above = 0
        for window in windows:
            self._windows += 1
            if self._meter and self._meter.lies_above(window.samples, window.start, self._info.sample_rate):
                self._above += 1
                window = replace(window, probabilities=np.zeros_like(window.probabilities))
            yield window

    @property
    def note(self) -> str | None:
        if not self._above:
            return None
        where = "" if self._above == self._windows else f" in {self._above:,} of {self._windows:,} windows"
        top_khz = self._info.bandwidth_hz / 1000
        return f"no label{where}, as nearly all the energy lies above {top_khz:g} kHz, which the model does not hear"


class _Tally:
    """What is kept of windows once they have passed."""

    def __init__(self, classes: int) -> None:
        self.total, self.count = np.zeros(classes), 0

    def watch(
        self, windows: Iterable[Window], on_window: Callable[[Window], None] = lambda _: None
    ) -> Iterator[Window]:
        for window in windows:
            self.total += window.probabilities
            self.count += 1
            on_window(window)
            yield window


def _caveat(model: str | Path | None, path: Path, info: ModelInfo) -> str | None:
    """What a user should know before trusting this model."""
    if info.calibrated:
        return None
    uncalibrated = "uncalibrated: its probabilities and thresholds are rough"
    if model and path.parent.parent == Path(model) and path.parent.name != FINAL:
        return (
            f"{model} is unfinished: it has no final model. That of {path.parent.name} listens instead, and is "
            f"{uncalibrated}. To finish the run, repeat its `esc train` with every fold."
        )
    return f"This model is {uncalibrated}. Only the final model of a run with all its folds is calibrated."


class Classifier:
    """A loaded model. Sound is a file's path, or an array of [frames] or [frames, channels] with its `rate`."""

    def __init__(
        self, model: str | Path | None = None, options: Options | None = None, threads: int | None = None
    ) -> None:
        self.scorer = Scorer(locate_model(model), threads)
        self.info, self.options = self.scorer.info, options or Options()
        info, options = self.info, self.options
        self.caveat = _caveat(model, self.scorer.path, info)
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
            frames, band = (source.declared_seconds or np.inf) * source.rate, _Band(source, self.info)
            windows = tally.watch(
                band.screen(self._windows(band.blocks())),
                lambda each: on_window(each, min(1, source.frames_read / frames)),
            )
            events = sorted(self._events(windows, source))
        return self._summarise(source, tally, events, band.note)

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
            band = _Band(source, self.info)
            windows = self.scorer.score_stream(remember_start(band.blocks()), self._hop, is_live=True)
            for event in self._events(tally.watch(band.screen(windows)), source):
                on_event(event)
                events.append(event)
        if source.frames_read <= CLIP_SECONDS * source.rate:
            # It turned out to be a clip, so it gets the same vote as it would from a file.
            tally = _Tally(len(self.info.classes))
            events = list(self._events(tally.watch(band.screen(self.scorer.score_clip(join(heard)))), source))
        return self._summarise(source, tally, sorted(events), band.note)

    def events(self, sound: Sound, rate: int | None = None) -> Iterator[Event]:
        """Events as they end, in constant memory. A damaged file raises AudioError after its last one."""
        with self._open(sound, rate) as source:
            band = _Band(source, self.info)
            yield from self._events(band.screen(self._windows(band.blocks())), source)
        if source.damage:
            raise AudioError(source.damage)

    def embeddings(self, sound: Sound, rate: int | None = None) -> Iterator[tuple[float, float, Scores]]:
        """Each window's start and end in seconds, and its embedding, in constant memory."""
        with self._open(sound, rate) as source:
            for window in self._windows(_Band(source, self.info).blocks(is_metered=False)):
                start, end = window.start, window.start + len(window.samples)
                yield start / self.info.sample_rate, end / self.info.sample_rate, window.embedding
        if source.damage:
            raise AudioError(source.damage)

    def embed(self, sound: Sound, rate: int | None = None) -> Scores:
        """[windows, dimensions]. Take the mean for one vector."""
        return np.stack([embedding for _, _, embedding in self.embeddings(sound, rate)])

    @contextmanager
    def _open(self, sound: Sound, rate: int | None) -> Iterator[Source]:
        if isinstance(sound, str | os.PathLike):
            with Recording(Path(sound), self.options.channel) as recording:
                yield recording
        elif rate is None:
            raise UsageError("An array needs its sample rate: classify(samples, rate=44100).")
        else:
            yield SampleArray(sound, rate, self.options.channel)

    def _windows(self, blocks: Iterator[Samples]) -> Iterator[Window]:
        head, length = [], 0
        for block in blocks:
            head.append(block)
            length += len(block)
            if length > CLIP_SECONDS * self.info.sample_rate:
                return self.scorer.score_stream(chain(head, blocks), self._hop)
        return iter(self.scorer.score_clip(join(head)))

    def _events(self, windows: Iterable[Window], source: Source) -> Iterator[Event]:
        for event in find_events(windows, self.info, self._thresholds, self.options.merge_gap):
            if source.frames_read / source.rate >= self.info.shortest_seconds:
                yield event

    def _summarise(self, source: Source, tally: _Tally, events: list[Event], note: str | None) -> Prediction:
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
        answer = ";".join(filter(None, answers)) or None
        return Prediction(round(duration, 3), answer, top, events, source.damage, source.start_time, note)

    def _chosen_names(self) -> Iterator[str]:
        """Each entry is a class, or several with commas between."""
        entries = self.options.classes
        for entry in [entries] if isinstance(entries, str) else entries:
            yield from [entry] if entry in self.info.classes else filter(str.strip, entry.split(","))
