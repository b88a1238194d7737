"""Events' levels, and events for loud sound that got no class."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from esc_cli.audio.levels import TICKS_PER_SECOND, LevelMeter, Powers, decibels, level
from esc_cli.inference.events import Event
from esc_cli.inference.scorer import Window
from esc_cli.labels.record import UNIDENTIFIED

MARGIN_DB = 12.0  # above the background, A-weighted or flat: A-weighting alone hides an engine or a bass line
BACKGROUND_SECONDS = 300  # before a moment
BACKGROUND_SHARE = 0.3  # of the time is quieter than the background
FAINTEST_DB = -80.0  # of full scale, as for classes
LONG_EVENT_SECONDS = 10  # from which an event with a class has a usual level, that another sound can stand above

_LOOKAHEAD_SECONDS = 60  # of background, so that a sound at a file's start is not its own
_EDGE_DB = 4.0  # under the margin, down to which a loud sound goes on
_ECHO_SECONDS = 0.5  # around an event with a class, which belong to it
_ECHO_POWER = 2.0  # times the event's own at that edge, above which they do not
_USUAL_SECONDS = 15  # of a long event on each side of a moment, which give its usual peak
_PEAK_TICKS = 25  # longer than the pauses within an event, so that a dog's usual peak is a bark


@dataclass
class _Stretch:
    """In ticks."""

    first: int
    last: int
    is_announced: bool = False


class LoudEvents:
    """Goes along with `find_events`: it watches the windows that go in, and hears of the events that come out."""

    def __init__(
        self,
        meter: LevelMeter,
        calibration: float | None,
        merge_gap: float,
        min_duration: float,
        on_event: Callable[[Event], object],
        on_start: Callable[[Event], object],
        is_live: bool,
    ) -> None:
        self._meter, self._calibration, self._gap, self._shortest = meter, calibration, merge_gap, min_duration
        self._on_event, self._on_start = on_event, on_start
        self._lookahead = 0 if is_live else _LOOKAHEAD_SECONDS * TICKS_PER_SECOND
        self._event_lookahead = 0 if is_live else _USUAL_SECONDS
        self._named: list[Event] = []  # that may cover ticks still to be judged; an open one has no end
        self._judged = 0  # ticks
        self._rise: int | None = None  # where the present run of raised ticks began
        self._is_loud = False  # whether that run has passed the margin
        self._open: _Stretch | None = None

    def watch(self, windows: Iterable[Window], rate: int) -> Iterator[Window]:
        for window in windows:
            yield window
            # Before this, no event can appear that has not been announced, and each open one reaches it.
            settled = window.start / rate - self._gap - self._shortest - _ECHO_SECONDS - self._event_lookahead
            ticks = min(math.floor(max(0, settled) * TICKS_PER_SECOND), self._meter.ticks - self._lookahead)
            self._judge(ticks - ticks % TICKS_PER_SECOND)
            self._meter.forget_before(self._judged / TICKS_PER_SECOND - BACKGROUND_SECONDS)

    def started(self, event: Event) -> None:
        self._named.append(replace(event, end=math.inf))
        self._on_start(event)

    def ended(self, event: Event) -> Event:
        """With its levels."""
        others = (own for own in self._named if own.label != event.label or not event.start <= own.start <= event.end)
        self._named = [*others, event]
        return self._measured(event)

    def finish(self) -> None:
        self._named = [event for event in self._named if event.end < math.inf]
        self._judge(self._meter.ticks)
        self._close()

    def _measured(self, event: Event) -> Event:
        power, peak, clipped = self._meter.between(event.start, event.end)
        return replace(event, leq=level(power, self._calibration), max=level(peak, self._calibration), clipped=clipped)

    def _judge(self, until: int) -> None:
        for first in range(self._judged, until, TICKS_PER_SECOND):
            self._judged = last = min(until, first + TICKS_PER_SECOND)
            self._named = [event for event in self._named if event.end + _ECHO_SECONDS > first / TICKS_PER_SECOND]
            levels, limits = decibels(self._meter.powers(first, last)), self._limits(first, last)
            times = (np.arange(first, last) + 0.5) / TICKS_PER_SECOND
            for event in self._named:
                is_inside = (event.start <= times) & (times < event.end)
                if is_inside.any():
                    limits[is_inside] = np.maximum(limits[is_inside], self._usual_peak(event, first, last) + MARGIN_DB)
            for tick, excess in enumerate((levels - limits).max(1).tolist(), first):
                self._step(tick, excess, excess == -math.inf or any(self._echoes(own, tick) for own in self._named))

    def _limits(self, first: int, last: int) -> Powers:
        """[ticks, 2]: the levels from which a tick is loud against the background."""
        around = self._meter.powers(max(0, first - BACKGROUND_SECONDS * TICKS_PER_SECOND), last + self._lookahead)
        rank = int(BACKGROUND_SHARE * len(around))
        limits = np.maximum(decibels(np.partition(around, rank, axis=0)[rank]) + MARGIN_DB, FAINTEST_DB)
        return np.tile(limits, (last - first, 1))

    def _usual_peak(self, event: Event, first: int, last: int) -> Powers:
        """What rain or traffic commonly reaches near these ticks. A short event accounts for any level."""
        start = max(event.start, first / TICKS_PER_SECOND - _USUAL_SECONDS)
        end = min(event.end, last / TICKS_PER_SECOND + self._event_lookahead, self._meter.ticks / TICKS_PER_SECOND)
        if end - start < LONG_EVENT_SECONDS:
            return np.full(2, np.inf)
        powers = self._meter.powers(round(start * TICKS_PER_SECOND), round(end * TICKS_PER_SECOND))
        peaks = powers[len(powers) % _PEAK_TICKS :].reshape(-1, _PEAK_TICKS, 2).max(1)
        return decibels(np.sort(peaks, 0)[len(peaks) // 2])

    def _echoes(self, event: Event, tick: int) -> bool:
        time = (tick + 0.5) / TICKS_PER_SECOND
        if event.start <= time < event.end or not event.start - _ECHO_SECONDS <= time < event.end + _ECHO_SECONDS:
            return False
        is_before = time < event.start
        start, end = (
            (event.start, min(event.end, event.start + 1))
            if is_before
            else (max(event.start, event.end - 1), event.end)
        )
        edge = self._meter.powers(math.floor(start * TICKS_PER_SECOND), math.ceil(end * TICKS_PER_SECOND))
        return bool((self._meter.powers(tick, tick + 1) <= _ECHO_POWER * edge.max(0, initial=0)).all())

    def _step(self, tick: int, excess: float, is_named: bool) -> None:
        if is_named or excess < -_EDGE_DB:
            self._rise, self._is_loud = None, False
        else:
            self._rise, self._is_loud = tick if self._rise is None else self._rise, self._is_loud or excess >= 0
        next_start = tick + 1 if self._rise is None else self._rise
        if self._open and (is_named or next_start - self._open.last > self._gap * TICKS_PER_SECOND):
            self._close()
        if self._is_loud:
            self._open = stretch = self._open or _Stretch(next_start, tick)
            stretch.last = tick + 1
            if not stretch.is_announced and stretch.last - stretch.first >= self._shortest * TICKS_PER_SECOND:
                stretch.is_announced = True
                self._on_start(self._event(stretch))

    def _close(self) -> None:
        stretch, self._open = self._open, None
        if stretch and stretch.is_announced:
            self._on_event(self._measured(self._event(stretch)))

    def _event(self, stretch: _Stretch) -> Event:
        end = min(stretch.last / TICKS_PER_SECOND, round(self._meter.seconds, 3))
        return Event(stretch.first / TICKS_PER_SECOND, end, UNIDENTIFIED, 0.0)
