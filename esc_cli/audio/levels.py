"""A sound level meter for a stream. Powers are mean squares, scaled so that a full-scale 1 kHz sine has 1."""

import base64
import math
import zlib
from array import array
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from esc_cli.audio.samples import Samples
from esc_cli.audio.weighting import LOOKAHEAD, a_weighted_squares, lookback

Powers = NDArray[np.float64]

TICKS_PER_SECOND = 10
SILENT_DB = -160  # far below the last bit of 24; at or under it, there is no level

_TOP_DB = 210  # above the largest samples that are decoded
_CELLS = 25  # of a tick. The Fast level is followed in these steps of 4 ms
_CELLS_PER_SECOND = _CELLS * TICKS_PER_SECOND
_FAST_SECONDS = 0.125
_FLAT_CELLS = 5  # taking out the mean of each 20 ms plays down wind and all else below about 25 Hz
_FLAT_RATE = 8000  # enough samples a second to tell the flat power, which aliasing keeps
_FULL_SCALE = 0.99  # 8-bit sound reaches no more than 127/128
_ROUNDING_POWER = 1e-11

_AGES = np.arange(_CELLS) - np.arange(_CELLS)[:, None]
_KEPT = math.exp(-1 / _CELLS_PER_SECOND / _FAST_SECONDS)
_FAST_RISE = np.triu((1 - _KEPT) * _KEPT**_AGES)  # from each cell of a tick to each later one
_FAST_DECAY = _KEPT ** np.arange(1, _CELLS + 1)


def decibels(power: ArrayLike) -> Powers:
    return np.asarray(10 * np.log10(np.maximum(power, 10 ** (SILENT_DB / 10))))


def level(power: float, calibration: float | None) -> float | None:
    """As it is reported. Digital silence has none."""
    return None if power <= 10 ** (SILENT_DB / 10) else round(10 * math.log10(power) + (calibration or 0), 2) + 0.0


def unit_of(calibration: float | None) -> str:
    return "dBFS(A)" if calibration is None else "dB(A)"


@dataclass(frozen=True)
class Levels:
    """In `unit`: dB(A) if calibrated, else dBFS(A). None stands for digital silence."""

    leq: float | None
    l10: float | None
    l90: float | None
    max: float | None  # with Fast time weighting, as are l10 and l90
    unit: str
    clipped: bool


@dataclass(frozen=True, eq=False)
class Log:
    """What a meter would log ten times a second. It is all that a survey needs to know of a file's levels."""

    rows: NDArray[np.int16]  # [ticks, 3]: Leq, the Fast level and its maximum, in hundredths of a dB of full scale
    rate: int  # of the sound

    def to_record(self) -> dict[str, Any]:
        packed = zlib.compress(self.rows.T.astype("<i2").tobytes(), 1)
        return {"rate": self.rate, "rows": base64.b64encode(packed).decode()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(
            np.frombuffer(zlib.decompress(base64.b64decode(record["rows"])), "<i2").reshape(3, -1).T, record["rate"]
        )


class Tally:
    """What the levels of any stretches of time are made from. Tallies add up, as levels do not."""

    def __init__(self) -> None:
        self.seconds = self.energy = self.peak = 0.0
        self._counts = np.zeros(10 * (_TOP_DB - SILENT_DB), np.uint32)  # of Fast levels, in steps of 0.1 dB

    def add(self, seconds: float, energy: float, peak: float, fast_db: Powers) -> None:
        self.seconds, self.energy, self.peak = self.seconds + seconds, self.energy + energy, max(self.peak, peak)
        np.add.at(self._counts, np.rint(10 * (fast_db - SILENT_DB)).astype(int), np.uint32(1))

    def __add__(self, other: "Tally") -> "Tally":
        both = Tally()
        both.seconds, both.energy = self.seconds + other.seconds, self.energy + other.energy
        both.peak, both._counts = max(self.peak, other.peak), self._counts + other._counts
        return both

    @property
    def power(self) -> float:
        return self.energy / self.seconds if self.seconds else 0.0

    def levels(self, calibration: float | None, clipped: bool = False) -> Levels:
        below = self._counts.cumsum()
        steps = np.searchsorted(below, np.array([0.9, 0.1]) * below[-1]).tolist()
        l10, l90 = (min(self.peak, 10 ** ((step / 10 + SILENT_DB) / 10)) if step else 0 for step in steps)
        leq, high, low, peak = (level(power, calibration) for power in (self.power, l10, l90, self.peak))
        return Levels(leq, high, low, peak, unit_of(calibration), clipped)


class _Recent(NamedTuple):
    """For each tick, in cells: energy, the Fast level and the clipped frames. And two powers to find loud sound by."""

    energy: Powers
    fast: Powers
    clipped: Powers
    powers: Powers  # A-weighted and flat


class LevelMeter:
    """Takes blocks of [frames, channels], and averages the channels' energies."""

    def __init__(self, rate: int, keeps_log: bool = False, is_lossy: bool = False) -> None:
        self.rate, self._is_lossy = rate, is_lossy
        self.ticks = 0  # measured so far
        self._frames, self._fast, self._is_clipped = 0, 0.0, False
        self._held: Samples | None = None  # [channels, frames]: the filter's memory, then what is not yet measured
        self._is_primed = False
        self._tally, self._log = Tally(), array("h") if keeps_log else None
        self._first_recent = 0
        self._recent = _Recent(*(np.zeros((0, size)) for size in (_CELLS, _CELLS, _CELLS, 2)))
        self._earlier = array("f")  # for each second before those: energy, the Fast maximum and clipping

    def add(self, block: Samples) -> None:
        held = np.zeros((block.shape[1], 0), np.float32) if self._held is None else self._held
        if len(held) != block.shape[1]:  # where joined files differ
            held = held[np.arange(block.shape[1]) % len(held)]
        self._held = np.empty((len(held), held.shape[1] + len(block)), np.float32)
        np.concatenate([held, block.T], axis=1, out=self._held)
        waiting = self._held.shape[1] - LOOKAHEAD - (lookback(self.rate) if self._is_primed else 0)
        ticks = (self._frames + waiting) * TICKS_PER_SECOND // self.rate
        if ticks > self.ticks:
            self._measure(self._held, ticks * self.rate // TICKS_PER_SECOND - self._frames)

    def finish(self) -> None:
        if self._held is not None:
            waiting = self._held.shape[1] - (lookback(self.rate) if self._is_primed else 0)
            self._measure(_continued(self._held, 0, LOOKAHEAD), waiting)
            self._held = None

    @property
    def seconds(self) -> float:
        return self._frames / self.rate

    def levels(self, calibration: float | None) -> Levels:
        return self._tally.levels(calibration, self._is_clipped)

    def log(self) -> Log | None:
        return None if self._log is None else Log(np.array(self._log, np.int16).reshape(-1, 3), self.rate)

    def powers(self, first: int, last: int) -> Powers:
        """[ticks, 2]: A-weighted and flat, for ticks that have not been forgotten."""
        return self._recent.powers[first - self._first_recent : last - self._first_recent]

    def between(self, start: float, end: float) -> tuple[float, float, bool]:
        """The mean power, the Fast maximum, and whether there is clipping."""
        cells = math.ceil(self.seconds * _CELLS_PER_SECOND)
        first = min(math.floor(round(start * _CELLS_PER_SECOND, 6)), cells - 1)
        last = min(max(math.ceil(round(end * _CELLS_PER_SECOND, 6)), first + 1), cells)
        passed = self._first_recent * _CELLS
        own = slice(max(0, first - passed), max(0, last - passed))
        energy, fast, clipped = (values.ravel()[own] for values in self._recent[:3])
        seconds = slice(3 * (first // _CELLS_PER_SECOND), 3 * -(-last // _CELLS_PER_SECOND))
        earlier = np.array(self._earlier[seconds]).reshape(-1, 3)
        power = (energy.sum() + earlier[:, 0].sum()) / (len(earlier) + len(energy) / _CELLS_PER_SECOND)
        peak = max(fast.max(initial=0), earlier[:, 1].max(initial=0))
        return float(power), float(peak), bool(clipped.any() or earlier[:, 2].any())

    def forget_before(self, time: float) -> None:
        """Keep only whole seconds of what lies before it, so that memory stays flat."""
        seconds = math.floor(time) - self._first_recent // TICKS_PER_SECOND
        if seconds > 0:
            ticks = seconds * TICKS_PER_SECOND
            energy, fast, clipped = (values[:ticks].reshape(seconds, -1) for values in self._recent[:3])
            self._earlier.extend(np.stack([energy.sum(1), fast.max(1), clipped.sum(1)], 1).ravel().tolist())
            self._recent = _Recent(*(values[ticks:] for values in self._recent))
            self._first_recent += ticks

    def _measure(self, held: Samples, frames: int) -> None:
        """Whole ticks, but for the stream's last."""
        memory = lookback(self.rate)
        if not self._is_primed:
            held, self._is_primed = _continued(held, memory, 0), True
        ticks = -(-(self._frames + frames) * TICKS_PER_SECOND // self.rate) - self.ticks
        cells = np.arange(self.ticks * _CELLS, (self.ticks + ticks) * _CELLS + 1)
        edges = np.minimum(cells * self.rate // _CELLS_PER_SECOND - self._frames, frames)
        raw, seconds = held[:, memory : memory + frames], np.diff(edges[::_CELLS]) / self.rate
        scale = 2 / len(held) / self.rate
        weighted = a_weighted_squares(held[:, : memory + frames + LOOKAHEAD], self.rate)
        energy = scale * _sums(weighted, edges).sum(0).reshape(ticks, _CELLS)
        stride = max(1, self.rate // _FLAT_RATE)
        some, parts = np.ascontiguousarray(raw[:, ::stride]), -(-edges[::_FLAT_CELLS] // stride)
        squares = _sums(np.square(some), parts)
        spread = squares - _sums(some, parts) ** 2 / np.maximum(1, np.diff(parts))
        flat = scale * stride * spread.clip(0).reshape(len(held), ticks, -1).sum((0, 2))
        # The FFT's rounding would put a level on digital silence.
        is_silent = ~squares.reshape(len(held), ticks, -1).any((0, 2))
        energy[is_silent & (energy.sum(1) < _ROUNDING_POWER * seconds)] = 0
        clipped = self._clipped(held[:, memory - 2 : memory + frames], edges).reshape(ticks, _CELLS)

        fast = (energy * _CELLS_PER_SECOND) @ _FAST_RISE
        for tick in fast:
            tick += self._fast * _FAST_DECAY
            self._fast = float(tick[-1])
        powers = np.stack([energy.sum(1), flat], 1) / seconds[:, None]
        # The meter rises from nothing, which must not count as a quiet moment at the start of every file.
        last_cells = np.maximum(0, (np.diff(edges).reshape(ticks, _CELLS) > 0).sum(1) - 1)
        risen = 1 - _KEPT ** (cells[:-1:_CELLS] + last_cells + 1)
        sampled = decibels(fast[np.arange(ticks), last_cells] / risen)
        self._tally.add(frames / self.rate, float(energy.sum()), float(fast.max()), sampled)
        if self._log is not None:
            rows = np.stack([decibels(powers[:, 0]), sampled, decibels(fast.max(1))], 1)
            self._log.frombytes(np.rint(100 * rows).astype(np.int16).tobytes())
        self._recent = _Recent(*map(np.concatenate, zip(self._recent, (energy, fast, clipped, powers), strict=True)))
        self._held, self._is_clipped = held[:, frames:], self._is_clipped or bool(clipped.any())
        self.ticks, self._frames = self.ticks + ticks, self._frames + frames

    def _clipped(self, samples: Samples, edges: NDArray[np.int64]) -> Powers:
        """Three equal samples at full scale, as floats may pass it unharmed. A lossy codec leaves none equal."""
        if max(samples.max(), -samples.min()) < _FULL_SCALE:
            return np.zeros(len(edges) - 1)
        own = samples[:, 2:]
        is_flat = (own == samples[:, 1:-1]) & (own == samples[:, :-2]) & (np.abs(own) >= _FULL_SCALE)
        is_clipped = np.abs(own) >= 1 if self._is_lossy else is_flat
        return np.asarray(_sums(is_clipped.astype(np.float32), edges).sum(0))


def _continued(channels: Samples, before: int, after: int) -> Samples:
    """Mirrored through its ends. Zeros there would turn a rumble or an offset into a click."""
    return np.pad(channels, ((0, 0), (before, after)), "reflect", reflect_type="odd")


def _sums(channels: Samples, edges: NDArray[np.int64]) -> Powers:
    """[channels, parts]. A part may be empty."""
    sums, is_filled = np.zeros((len(channels), len(edges) - 1)), np.diff(edges) > 0
    sums[:, is_filled] = np.add.reduceat(channels, edges[:-1][is_filled], axis=1)
    return sums
