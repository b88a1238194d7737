"""Level over time, as paths for SVG. They stretch to any width, so the page sets all text beside them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from esc_cli.audio.levels import Powers, decibels
from esc_cli.survey.timelines import Timeline
from esc_cli.survey.totals import DAY, HOUR, Heard, Ticks

_MOST_BINS, _MOST_MARKS, _MOST_DOTS = 720, 8, 120
_STEPS = (
    *(0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30),
    *(minutes * 60 for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * HOUR for hours in (1, 2, 3, 6, 12)),
)
_WIDEST_RANGE_DB = 100
_FLAG_SIZE = (2, 7)  # hundredths of a chart. A flag that another would hide is left out


def _step(span: float, most: int) -> float:
    """A round length of time, of which at most so many fill the span."""
    return next((step for step in _STEPS if span / step <= most), DAY * math.ceil(span / most / DAY))


class Series:
    """Leq and the maximum, in equal bins from `start` to `end`."""

    def __init__(self, start: float, end: float) -> None:
        self.step = _step(end - start, _MOST_BINS)
        self.start = math.floor(start / self.step) * self.step
        bins = max(1, math.ceil(round((end - self.start) / self.step, 6)))
        self.span = bins * self.step
        self._seconds, self._energy, self._peak = np.zeros((3, bins))

    def add(self, ticks: Ticks) -> None:
        bins = ((ticks.times - self.start) // self.step).astype(int).clip(0, len(self._peak) - 1)
        np.add.at(self._seconds, bins, ticks.seconds)
        np.add.at(self._energy, bins, ticks.energy)
        np.maximum.at(self._peak, bins, ticks.peak)

    @property
    def is_recorded(self) -> Powers:
        return np.sign(self._seconds)

    def levels(self, calibration: float | None) -> Powers:
        """[2, bins]: Leq and the maximum. NaN where there is no sound."""
        powers = np.stack([self._energy / self._seconds.clip(1e-9), self._peak])
        return np.where(self._energy > 0, decibels(powers) + (calibration or 0), np.nan)

    def place(self, time: float) -> float:
        return 100 * (time - self.start) / self.span


@dataclass(frozen=True)
class Scale:
    low: int
    high: int

    @classmethod
    def around(cls, levels: Iterable[Powers]) -> "Scale":
        values = np.concatenate([own[~np.isnan(own)] for own in levels])
        high = 10 * math.ceil((values.max() + 2) / 10) if len(values) else 0
        low = 10 * math.floor((values.min() - 1) / 10) if len(values) else high
        return cls(min(max(low, high - _WIDEST_RANGE_DB), high - 30), high)

    def place(self, level: float) -> float:
        """Down from the top, in hundredths of the height."""
        return round(min(100, 100 * (self.high - level) / (self.high - self.low)), 1)

    def marks(self, most: int) -> list[tuple[float, int]]:
        step = 10 * math.ceil((self.high - self.low) / 10 / most)
        return [(self.place(level), level) for level in range(-(-self.low // step) * step, self.high + 1, step)]


@dataclass(frozen=True)
class Chart:
    """Paths are in a box of `bins` by 100. Marks and flags are placed in hundredths."""

    bins: int
    step: float
    scale: Scale
    leq_area: str
    leq_line: str
    max_area: str
    gaps: str
    dots: dict[int, str]  # by colour: the loudest event of each short stretch
    lanes: dict[int, str]  # by colour: how much of each bin it is heard for
    marks: list[tuple[float, str]]
    flags: list[tuple[float, float, int]]  # the loudest events, by number


def draw(
    series: Series,
    timeline: Timeline,
    scale: Scale,
    calibration: float | None,
    events: list[Heard],
    colours: dict[str, int],
    loudest: list[Heard],
) -> Chart:
    leq, peak = series.levels(calibration)
    bins, lanes = len(leq), defaultdict[int, Powers](lambda: np.zeros(len(leq)))
    tops: dict[int, tuple[float, float, int]] = {}

    def top_of(heard: Heard) -> float:
        """The time at which to mark it: where the chart peaks while it lasts."""
        first, last = within(heard)
        return series.start + series.step * (first + 0.5 + int(np.nan_to_num(peak[first:last], nan=-np.inf).argmax()))

    def within(heard: Heard) -> tuple[int, int]:
        first = min(bins - 1, max(0, math.floor((heard.start - series.start) / series.step)))
        return first, max(first + 1, math.ceil((heard.end - series.start) / series.step))

    shown = [heard for heard in events if heard.end > series.start and heard.start < series.start + series.span]
    for heard in shown:
        colour = colours[heard.event.label]
        first, last = within(heard)
        edges = series.start + series.step * np.arange(first, min(last, bins) + 1)
        lanes[colour][first:last] += np.diff(edges.clip(heard.start, heard.end))
        if heard.event.max is not None:
            at = series.place(top_of(heard))
            dot = (heard.event.max, at, colour)
            tops[int(at * _MOST_DOTS / 100)] = max(dot, tops.get(int(at * _MOST_DOTS / 100), dot))
    dots: dict[int, str] = defaultdict(str)
    for level, at, colour in tops.values():
        dots[colour] += f"M{at * bins / 100:.1f} {scale.place(level):g}h.001"
    flags: list[tuple[float, float, int]] = []
    for number, heard in enumerate(loudest, 1):
        x, y = round(series.place(top_of(heard)), 2), scale.place(heard.event.max or 0)
        if all(abs(x - other[0]) > _FLAG_SIZE[0] or abs(y - other[1]) > _FLAG_SIZE[1] for other in flags):
            flags.append((x, y, number))
    return Chart(
        bins,
        series.step,
        scale,
        _area(leq, scale),
        "".join(f"M{first} {top:g}{steps}" for first, top, steps in _outlines(leq, scale)),
        _area(peak, scale),
        "".join(f"M{first} 0H{last}V100H{first}z" for first, last in _runs(1 - series.is_recorded)),
        dict(dots),
        {colour: _area(_lane_heights(lanes[colour]), Scale(0, 1)) for colour in sorted(lanes)},
        list(_marks(series, timeline)),
        flags,
    )


def _lane_heights(seconds: Powers) -> Powers:
    """Against the lane's own busiest bin. The briefest event still shows."""
    return np.where(seconds > 0, 0.2 + 0.8 * seconds / max(seconds.max(), 1e-9), np.nan)


def _area(values: Powers, scale: Scale) -> str:
    return "".join(f"M{first} 100{steps}V100z" for first, _, steps in _outlines(values, scale))


def _runs(flags: Powers) -> list[list[int]]:
    return list(np.flatnonzero(np.diff(flags, prepend=0, append=0)).reshape(-1, 2).tolist())


def _outlines(levels: Powers, scale: Scale) -> Iterator[tuple[int, float, str]]:
    """Each unbroken run's first bin, its height there, and its steps."""
    for first, last in _runs(1.0 - np.isnan(levels)):
        heights = list(map(scale.place, levels[first:last].tolist()))
        yield first, heights[0], "".join(f"V{height:g}h1" for height in heights)


def _marks(series: Series, timeline: Timeline) -> Iterator[tuple[float, str]]:
    step = max(1, _step(series.span, _MOST_MARKS))
    for number in range(math.ceil(series.start / step), math.floor((series.start + series.span) / step) + 1):
        time = number * step
        if not (clock := timeline.clock(time)):
            minutes, seconds = divmod(round(time), 60)
            text = f"{minutes}:{seconds:02}" if series.span < HOUR else f"{minutes // 60} h {minutes % 60:02}"
        elif series.span > 60 * DAY:
            text = f"{clock:%Y-%m-%d}"
        elif time % DAY == 0 and series.span > DAY:
            text = f"{clock:%a} {clock.day}"
        else:
            text = f"{clock:%H:%M:%S}" if step < 60 else f"{clock:%H:%M}"
        yield round(series.place(time), 2), text
