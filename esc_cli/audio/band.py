"""Telling when a sound lies above the band that a model hears, as a bat's call does."""

from collections.abc import Iterable, Iterator

import numpy as np

from esc_cli.audio.samples import Samples
from esc_cli.audio.windows import CLIP_SECONDS

_CELL_FRAMES = 256
_LEAST_SHARE = 0.01  # of the power
_FAINT_POWER = 10**-4.5  # -45 dBFS. What is louder counts as a sound, however much lies above it


class BandMeter:
    """Keeps the power of a stream before it is resampled, to compare with what is left of it afterwards."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._starts, self._powers = np.zeros(0, np.int64), np.zeros(0, np.float32)

    def watch(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        start = 0
        for block in blocks:
            cells = block[: len(block) // _CELL_FRAMES * _CELL_FRAMES].reshape(-1, _CELL_FRAMES)
            self._starts = np.concatenate([self._starts, start + _CELL_FRAMES * np.arange(len(cells))])
            self._powers = np.concatenate([self._powers, np.einsum("ij,ij->i", cells, cells) / _CELL_FRAMES])
            start += len(block)
            yield block

    def lies_above(self, samples: Samples, start: int, rate: int) -> bool:
        """Whether these resampled samples are only a faint remnant. Ask in order of `start`, or within one clip."""
        frames = np.array([start - CLIP_SECONDS * rate, start, start + len(samples)]) * self._rate // rate
        # Only cells that lie wholly inside count, or a bang just outside would seem to have been filtered away.
        passed, first, last = np.searchsorted(self._starts, frames - [0, 0, _CELL_FRAMES])
        whole = self._powers[first:last]
        self._starts, self._powers = self._starts[passed:], self._powers[passed:]
        if not len(whole):
            return False
        left = float(np.einsum("i,i", samples, samples)) / len(samples)
        return left < min(_FAINT_POWER, _LEAST_SHARE * float(whole.mean()))
