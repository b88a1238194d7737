"""The Python API for prediction, which `esc predict` is built on."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from esc_cli.audio.band import BandMeter
from esc_cli.audio.decode import Recording
from esc_cli.audio.levels import Levels, Log
from esc_cli.audio.metered import Metered, MeteredArray, MeteredRecording
from esc_cli.audio.samples import Samples, resample
from esc_cli.audio.source import SampleArray, Source
from esc_cli.audio.windows import CLIP_SECONDS
from esc_cli.clap.checkpoint import open_checkpoint, source_of
from esc_cli.errors import AudioError, UsageError
from esc_cli.inference.events import MERGE_GAP, Event, find_events
from esc_cli.inference.loud import LoudEvents
from esc_cli.inference.model_file import ModelInfo, class_index, locate_model
from esc_cli.inference.scorer import Scorer, Vote, Window
from esc_cli.runs import Run
from esc_cli.tasks import Scores

Sound = str | os.PathLike[str] | ArrayLike

_HIGHEST_CALIBRATION_DB = 250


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
    levels: Levels | None = None
    log: Log | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Options:
    threshold: float | None = None  # for every class, in place of the model's own
    classes: Sequence[str] = ()  # report only these; with the general model, listen for these words
    hop: float | None = None  # seconds between the windows of a recording
    merge_gap: float = MERGE_GAP  # seconds; events of one class that lie closer are one
    channel: int | None = None  # from 1; otherwise all, mixed
    top: int = 5
    min_duration: float | None = None  # seconds; shorter events are dropped
    levels: bool | None = None  # measure A-weighted levels, and report loud sound that gets no class
    calibration: float | None = None  # the sound pressure level of a full-scale 1 kHz sine; implies `levels`

    @property
    def has_levels(self) -> bool:
        return bool(self.levels) or self.calibration is not None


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
                nothing = np.zeros_like(window.frame_probabilities)
                window = replace(window, probabilities=nothing[0], frame_probabilities=nothing)
            yield window

    @property
    def note(self) -> str | None:
        if not self._above:
            return None
        where = "" if self._above == self._windows else f" in {self._above:,} of {self._windows:,} windows"
        top_khz = self._info.bandwidth_hz / 1000
        return f"no label{where}, as nearly all the energy lies above {top_khz:g} kHz, which the model does not hear"


def open_model(model: str | Path | None, names: Sequence[str] = (), threads: int | None = None) -> Scorer:
    """A model file, a run, `bundled`, or a CLAP checkpoint such as `general`, which listens for `names`."""
    if not (source := model and source_of(str(model))):
        return Scorer(locate_model(model), threads)
    from esc_cli.inference.general import general_model

    return Scorer(general_model(open_checkpoint(source), names), threads)


def _split(entries: Sequence[str], whole: Sequence[str] = ()) -> list[str]:
    """Each entry is one of `whole`, or names with commas between."""
    entries = [entries] if isinstance(entries, str) else entries
    parts = (
        part for entry in entries for part in ([entry] if entry in whole else map(str.strip, re.split("[,;]", entry)))
    )
    if not (names := list(filter(None, parts))) and entries:
        raise UsageError("--classes names no class. Give names with commas between, or leave it out.")
    return names


def _caveat(model: str | Path | None, path: Path, info: ModelInfo) -> str | None:
    """What a user should know before trusting this model."""
    if info.calibrated:
        return None
    uncalibrated = "uncalibrated: its probabilities and thresholds are rough"
    if model and source_of(str(model)):
        return f"This checkpoint is {uncalibrated}, as they were fitted for the general model."
    if model and path in Run(Path(model)).fold_models().values():
        return (
            f"{model} is unfinished: it has no final model. That of {path.parent.name} listens instead, and is "
            f"{uncalibrated}. To finish the run, repeat its `esc train` with every fold."
        )
    if not Run(path.parent.parent).exists():
        return f"This model is {uncalibrated}."
    return f"This model is {uncalibrated}. Calibration needs every fold trained, and a class in two of them."


class Classifier:
    """A loaded model. Sound is a file's path, or an array of [frames] or [frames, channels] with its `rate`."""

    def __init__(
        self, model: str | Path | None = None, options: Options | None = None, threads: int | None = None
    ) -> None:
        self.options = options = options or Options()
        if options.calibration is not None and not 0 <= options.calibration <= _HIGHEST_CALIBRATION_DB:
            raise UsageError(
                "The calibration is the sound pressure level of a full-scale sine, such as 120: "
                f"from 0 to {_HIGHEST_CALIBRATION_DB} dB, not {options.calibration:g}."
            )
        self.scorer = open_model(model, _split(options.classes), threads)
        self.info = info = self.scorer.info
        self.caveat = _caveat(model, self.scorer.path, info)
        chosen = {class_index(name, info.classes, "The model") for name in _split(options.classes, info.classes)}
        self._chosen = sorted(chosen or range(len(info.classes)))
        self.chosen_classes = [info.classes[index] for index in self._chosen]
        self._heads = [set(info.classes[head]) for head in info.new_task().heads.values()]
        self._thresholds = np.full(len(info.classes), np.inf, np.float32)
        own = np.array(info.thresholds)[self._chosen]
        self._thresholds[self._chosen] = own if options.threshold is None else options.threshold
        longest = info.window / info.sample_rate
        if options.hop is not None and not longest / 1000 <= options.hop <= longest:
            raise UsageError(f"The hop must lie between {longest / 1000:.2g} s and the model's window, {longest:g} s.")
        self._hop = None if options.hop is None else max(1, min(info.window, round(options.hop * info.sample_rate)))

    def classify(
        self,
        sound: Sound,
        rate: int | None = None,
        on_window: Callable[[Window, float], None] = lambda *_: None,
        keeps_log: bool = False,
    ) -> Prediction:
        """`on_window` hears of each scored window, and of the share of the sound that has been read."""
        with self._open(sound, rate, self.options.has_levels, keeps_log) as source:
            frames, band = (source.declared_seconds or np.inf) * source.rate, _Band(source, self.info)
            windows = self.scorer.score(band.blocks(), self._hop)
            return self._predict(
                source, band, windows, lambda each: on_window(each, min(1, source.frames_read / frames))
            )

    def follow(
        self,
        sound: Sound,
        on_event: Callable[[Event], object],
        rate: int | None = None,
        on_start: Callable[[Event], object] = lambda _: None,
        keeps_log: bool = False,
    ) -> Prediction:
        """Like `classify`, for live sound: `on_start` hears of each event as it begins, and `on_event` at its end."""
        heard: list[Samples] = []

        def remember_start(blocks: Iterable[Samples]) -> Iterator[Samples]:
            for block in blocks:
                if source.frames_read <= CLIP_SECONDS * source.rate:
                    heard.append(block)
                yield block

        with self._open(sound, rate, self.options.has_levels, keeps_log) as source:
            band = _Band(source, self.info)
            windows = self.scorer.score_live(remember_start(band.blocks()), self._hop)
            found = self._predict(source, band, windows, on_event=on_event, on_start=on_start, is_live=True)
        if source.frames_read > CLIP_SECONDS * source.rate:
            return found
        # It turned out to be a clip, so it gets the same answer as it would from a file.
        return self._predict(source, band, self.scorer.score(heard, self._hop))

    def events(self, sound: Sound, rate: int | None = None) -> Iterator[Event]:
        """Events as they end, in constant memory. A damaged file raises AudioError after its last one."""
        with self._open(sound, rate, self.options.has_levels) as source:
            band, unidentified = _Band(source, self.info), deque[Event]()
            windows = band.screen(self.scorer.score(band.blocks(), self._hop))
            for event in self._events(windows, source, unidentified.append):
                while unidentified:
                    yield unidentified.popleft()
                yield event
            yield from unidentified
        if source.damage:
            raise AudioError(source.damage)

    def embeddings(self, sound: Sound, rate: int | None = None) -> Iterator[tuple[float, float, Scores]]:
        """Each window's start and end in seconds, and its embedding, in constant memory."""
        with self._open(sound, rate) as source:
            blocks = _Band(source, self.info).blocks(is_metered=False)
            for window in self.scorer.score(blocks, self._hop, skips_silence=False, separates=False):
                start, end = window.start, window.start + len(window.samples)
                yield start / self.info.sample_rate, end / self.info.sample_rate, window.embedding
        if source.damage:
            raise AudioError(source.damage)

    def embed(self, sound: Sound, rate: int | None = None) -> Scores:
        """[windows, dimensions]. Take the mean for one vector."""
        return np.stack([embedding for _, _, embedding in self.embeddings(sound, rate)])

    @contextmanager
    def _open(self, sound: Sound, rate: int | None, metered: bool = False, keeps_log: bool = False) -> Iterator[Source]:
        channel = self.options.channel
        if isinstance(sound, str | os.PathLike):
            path = Path(sound)
            with MeteredRecording(path, channel, keeps_log) if metered else Recording(path, channel) as recording:
                yield recording
        elif rate is None:
            raise UsageError("An array needs its sample rate: classify(samples, rate=44100).")
        else:
            yield MeteredArray(sound, rate, channel, keeps_log) if metered else SampleArray(sound, rate, channel)

    def _events(
        self,
        windows: Iterable[Window],
        source: Source,
        on_unidentified: Callable[[Event], object],
        on_start: Callable[[Event], object] = lambda _: None,
        is_live: bool = False,
    ) -> Iterator[Event]:
        """Those that have a class."""
        rules, loud = (self.options.merge_gap, self.options.min_duration or 0), None
        if isinstance(source, Metered):
            loud = LoudEvents(source.meter, self.options.calibration, *rules, on_unidentified, on_start, is_live)
            windows, on_start = loud.watch(windows, self.info.sample_rate), loud.started
        for event in find_events(windows, self.info, self._thresholds, *rules, on_start):
            if source.frames_read / source.rate >= self.info.shortest_seconds:
                yield loud.ended(event) if loud else event
        if loud:
            loud.finish()

    def _predict(
        self,
        source: Source,
        band: _Band,
        windows: Iterable[Window],
        on_window: Callable[[Window], object] = lambda _: None,
        on_event: Callable[[Event], object] = lambda _: None,
        on_start: Callable[[Event], object] = lambda _: None,
        is_live: bool = False,
    ) -> Prediction:
        classes, events = self.info.classes, list[Event]()
        vote = Vote(self.info)

        def voting() -> Iterator[Window]:
            for window in band.screen(windows):
                vote.add(window.probabilities)
                on_window(window)
                yield window

        def report(event: Event) -> None:
            on_event(event)
            events.append(event)

        for event in self._events(voting(), source, report, on_start, is_live):
            report(event)
        votes, heard = vote.result.tolist(), {event.label for event in events}
        ranking = sorted(self._chosen, key=votes.__getitem__, reverse=True)
        top = [Ranked(classes[index], round(votes[index], 4)) for index in ranking[: self.options.top]]
        present = [classes[index] for index in ranking if classes[index] in heard]
        answers = (next((label for label in present if label in head), None) for head in self._heads)
        answer, duration = ";".join(filter(None, answers)) or None, round(source.frames_read / source.rate, 3)
        found = Prediction(duration, answer, top, sorted(events), source.damage, source.start_time, band.note)
        if isinstance(source, Metered):
            return replace(found, levels=source.meter.levels(self.options.calibration), log=source.meter.log())
        return found
