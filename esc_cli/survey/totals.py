"""Totals over a recorder's files: by hour, by class, and by day, evening and night."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO, NamedTuple
from weakref import finalize

import numpy as np
from numpy.typing import ArrayLike, NDArray

from esc_cli.audio.levels import SILENT_DB, TICKS_PER_SECOND, Log, Powers, Tally
from esc_cli.files import writing_to
from esc_cli.inference.events import Event
from esc_cli.inference.formats import Outcome
from esc_cli.labels.record import UNIDENTIFIED
from esc_cli.survey.timelines import Entry, Placed, Timeline, common_folder, timelines

HOUR, DAY = 3600, 86_400
PERIODS = ("day", "evening", "night")
PERIOD_STARTS = (7, 19, 23)  # hours, as in the EU's Environmental Noise Directive

_PENALTIES_DB = (0, 5, 10)
_WHOLE = 0.99  # of a period, from which it counts as covered
_LOGS_IN_MEMORY_BYTES = 2**24


class Survey:
    """Every file's outcome. Their logs wait in a temporary file."""

    def __init__(self) -> None:
        self.outcomes: list[Outcome] = []
        self.rates: set[int] = set()
        self._logs = SpooledTemporaryFile(_LOGS_IN_MEMORY_BYTES)  # noqa: SIM115
        self._places: dict[str, tuple[int, int, int]] = {}
        finalize(self, _discard, self._logs)

    def add(self, outcome: Outcome) -> None:
        if (found := outcome.prediction) and (log := found.log):
            with writing_to(gettempdir()):
                self._places[outcome.file] = (self._logs.seek(0, 2), self._logs.write(log.rows.tobytes()), log.rate)
                self._logs.flush()
            self.rates.add(log.rate)
        self.outcomes.append(replace(outcome, prediction=found and replace(found, log=None, top=[])))

    def log_of(self, file: str) -> Log | None:
        if file not in self._places:
            return None
        place, size, rate = self._places[file]
        self._logs.seek(place)
        return Log(np.frombuffer(self._logs.read(size), np.int16).reshape(-1, 3), rate)

    @cached_property
    def root(self) -> Path:
        return common_folder([outcome.file for outcome in self.outcomes])

    def timelines(self) -> list[Timeline]:
        return timelines([Entry(outcome.file, outcome.prediction) for outcome in self.outcomes if outcome.prediction])


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # a write that failed is tried again on closing
        file.close()


class Heard(NamedTuple):
    """An event on its recorder's timeline."""

    start: float
    end: float
    event: Event
    file: str


class Ticks(NamedTuple):
    """Tenths of a second of one file, within one hour, less any that an earlier file holds."""

    file: Placed
    first: int  # in the file
    times: Powers  # of their middles
    seconds: Powers
    energy: Powers
    fast_db: Powers
    peak: Powers


@dataclass
class ClassTotal:
    label: str
    count: int = 0
    seconds: float = 0.0
    energy: float = 0.0
    max: float | None = None  # as reported


@dataclass
class Hour:
    tally: Tally = field(default_factory=Tally)
    counts: Counter[str] = field(default_factory=Counter)  # of the events that begin in it


class Rated(NamedTuple):
    power: float | None  # None where nothing was recorded
    coverage: float

    @property
    def is_partial(self) -> bool:
        return self.coverage < _WHOLE


class Totals:
    def __init__(self, timeline: Timeline, log_of: Callable[[str], Log | None]) -> None:
        self.timeline, self._log_of = timeline, log_of
        self.seconds = sum(file.found.duration - file.repeated for file in timeline.files)
        self.silent_seconds = self.background_energy = 0.0
        self.events = [
            Heard(file.start + max(event.start, file.repeated), file.start + event.end, event, file.file)
            for file in timeline.files
            for event in file.found.events
            if event.end > file.repeated
        ]
        self._classes: dict[str, ClassTotal] = {}
        hours: dict[int, Hour] = defaultdict(Hour)
        for start, end, event, _ in self.events:
            total = self._classes.setdefault(event.label, ClassTotal(event.label))
            total.count, total.seconds = total.count + 1, total.seconds + end - start
            total.max = max((peak for peak in (total.max, event.max) if peak is not None), default=None)
            hours[int(start // HOUR)].counts[event.label] += 1
        for ticks in self.ticks():
            sums = (float(ticks.seconds.sum()), float(ticks.energy.sum()), float(ticks.peak.max()))
            hours[int(ticks.times[0] // HOUR)].tally.add(*sums, ticks.fast_db)
            self.silent_seconds += float(ticks.seconds[ticks.energy == 0].sum())
            self._share_out(ticks)
        self.hours = dict(sorted(hours.items()))  # counted from the timeline's origin
        self.whole = sum((hour.tally for hour in self.hours.values()), Tally())
        self.classes = sorted(self._classes.values(), key=lambda total: (-total.energy, -total.seconds, total.label))

    def share(self, energy: float) -> float:
        return energy / self.whole.energy if self.whole.energy else 0.0

    def ticks(self) -> Iterator[Ticks]:
        for file in self.timeline.files:
            if not (log := self._log_of(file.file)):
                continue
            first = math.floor(file.repeated * TICKS_PER_SECOND)
            while first < len(log.rows):
                times = (
                    file.start
                    + (np.arange(first, min(len(log.rows), first + HOUR * TICKS_PER_SECOND)) + 0.5) / TICKS_PER_SECOND
                )
                times = times[times // HOUR == times[0] // HOUR]
                last = first + len(times)
                edges = (np.arange(first, last + 1) / TICKS_PER_SECOND).clip(file.repeated, file.found.duration)
                logged, seconds = log.rows[first:last].T / 100, np.diff(edges)
                power, _, peak = np.where(logged > SILENT_DB, 10 ** (logged / 10), 0)
                yield Ticks(file, first, times, seconds, power * seconds, logged[1], peak)
                first = last

    def _share_out(self, ticks: Ticks) -> None:
        """A moment's energy goes in equal parts to the classes that are heard in it, so the shares add up to 1."""
        heard: dict[str, Powers] = defaultdict(lambda: np.zeros(len(ticks.times)))
        for event in ticks.file.found.events:
            first = math.floor(round(event.start * TICKS_PER_SECOND, 6)) - ticks.first
            last = math.ceil(round(event.end * TICKS_PER_SECOND, 6)) - ticks.first
            if first < len(ticks.times) and last > 0 and event.end > ticks.file.repeated:
                heard[event.label][max(0, first) : last] = 1
        if UNIDENTIFIED in heard:  # it stands far above any class that is heard with it
            for label in heard.keys() - {UNIDENTIFIED}:
                heard[label] *= 1 - heard[UNIDENTIFIED]
        together = sum(heard.values(), np.zeros(len(ticks.times)))
        self.background_energy += float(ticks.energy[together == 0].sum())
        for label, is_heard in heard.items():
            self._classes[label].energy += float((is_heard * ticks.energy / together.clip(1)).sum())

    def periods(self, starts: tuple[int, int, int]) -> dict[int | None, list[Rated]]:
        """Day, evening, night and Lden for each day from the origin, and under None for all of them together.

        A night belongs to the day before it.
        """
        if not self.timeline.origin:
            return {}
        lengths = np.diff([*starts, starts[0]]) % 24
        period_of = np.repeat(np.arange(len(PERIODS)), lengths)  # each hour from the day's start
        sums: dict[int, Powers] = defaultdict(lambda: np.zeros((len(PERIODS), 2)))
        for number, hour in self.hours.items():
            day, into = divmod(number - starts[0], 24)
            sums[day][period_of[into]] += (hour.tally.energy, hour.tally.seconds)
        rows: dict[int | None, list[Rated]] = {day: _rated(own, lengths, lengths * HOUR) for day, own in sums.items()}

        def passed(time: float) -> Powers:
            days, into = divmod(time - starts[0] * HOUR, DAY)
            return np.asarray(HOUR * (days * lengths + (into / HOUR - lengths.cumsum() + lengths).clip(0, lengths)))

        # The whole survey should hold each period whenever it fell within the survey, and at least once.
        due = np.maximum(passed(self.timeline.end) - passed(self.timeline.start), lengths * HOUR)
        return rows | {None: _rated(sum(sums.values(), np.zeros((len(PERIODS), 2))), lengths, due)}


def _rated(sums: Powers, hours: NDArray[np.int64], due_seconds: ArrayLike) -> list[Rated]:
    coverages = np.minimum(1, sums[:, 1] / np.asarray(due_seconds))
    powers = [energy / seconds if seconds else None for energy, seconds in sums.tolist()]
    weights = hours / 24 * 10 ** (np.array(_PENALTIES_DB) / 10)
    lden = None if None in powers else float(weights @ np.array(powers))
    return [*map(Rated, powers, coverages.tolist()), Rated(lden, float(coverages @ hours) / 24)]
