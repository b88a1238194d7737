"""A window's power over time: where its sound stands out, and where it pauses."""

import numpy as np
from numpy.typing import NDArray

from esc_cli.audio.samples import Samples

CELLS = 128

_ENERGY_SHARE = 0.4
_STANDS_OUT = 10.0  # times the window's quiet level, in power
_DEEPEST = 1e-3  # of a sound's peak power: what is fainter is no part of it
# In cells: an edge follows loud sound this far past the stretch that was asked about, and over gaps this long.
_REACH, _BRIDGED = 18, 4
_SHORTEST_PAUSE = 15


def cell_powers(samples: Samples) -> Samples:
    """Of the first difference, which plays down rumble that would hide what happens above it."""
    return _powers(np.diff(samples, prepend=samples[:1]))


def _quiet_level(powers: Samples) -> float:
    return float(np.sort(powers)[len(powers) // 10])


def _powers(samples: Samples) -> Samples:
    cell = max(1, len(samples) // CELLS)
    cells = samples[: cell * CELLS].reshape(-1, cell)
    return np.asarray(np.einsum("ij,ij->i", cells, cells))


class Envelope:
    def __init__(self, samples: Samples) -> None:
        self._length, self._cell = len(samples), max(1, len(samples) // CELLS)
        self._power, self._plain_power = cell_powers(samples), _powers(samples)
        self._quiet, self._plain_quiet = _quiet_level(self._power), _quiet_level(self._plain_power)

    def loud_part(self, start: int, end: int) -> tuple[int, int] | None:
        """Where the sound of this stretch stands out from the window's quiet level, if it does."""
        first = max(0, start) // self._cell
        power = self._power[first : -(-end // self._cell)]
        peak = float(power.max(initial=0))
        if self._cell < 2 or peak <= _STANDS_OUT * self._quiet:
            return None
        active = np.flatnonzero(power >= max((self._quiet * peak) ** 0.5, peak * _DEEPEST))
        if power[active].sum() < _ENERGY_SHARE * power.sum():
            return None  # a click in rain: the steady sound is the event
        first, last = self._grown(first + int(active[0]), first + int(active[-1]) + 1)
        return first * self._cell, self._length if last == len(self._power) else last * self._cell

    def _grown(self, first: int, last: int) -> tuple[int, int]:
        """A model hears the telling part of a sound. Its attack and its tail, which may be duller, belong to it too."""
        is_loud = np.zeros(len(self._power), bool)
        for power, quiet in ((self._power, self._quiet), (self._plain_power, self._plain_quiet)):
            is_loud |= power > max(_STANDS_OUT * quiet, power[first:last].max() * _DEEPEST)

        def run_on(cells: NDArray[np.bool_]) -> int:
            steps = np.diff(np.flatnonzero(cells[:_REACH]), prepend=-1)
            return int(steps[np.cumsum(steps > _BRIDGED + 1) == 0].sum())

        return first - run_on(is_loud[:first][::-1]), last + run_on(is_loud[last:])

    def longest_pause(self) -> tuple[int, int] | None:
        """Between two sounds that stand out, if it is long enough to part them."""
        loud = np.flatnonzero(self._power > max(_STANDS_OUT * self._quiet, self._power.max() * _DEEPEST**1.5))
        gaps = np.diff(loud) - 1
        if gaps.max(initial=0) < _SHORTEST_PAUSE:
            return None
        before = int(gaps.argmax())
        return (int(loud[before]) + 1) * self._cell, int(loud[before + 1]) * self._cell
