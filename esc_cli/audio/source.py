"""Sound with any number of channels, from a file or an array, made into clean mono blocks."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np
from numpy.typing import ArrayLike, NDArray

from esc_cli.audio.samples import HALF_STEP, Samples
from esc_cli.errors import AudioError

MAX_CHANNELS = 64
BLOCK_FRAMES = 2**17

_ABSURD = 1e10  # above even floats scaled like 32-bit integers
_INVERTED_CORRELATION = -0.5
_FADE_FRAMES = 1024
_DC_OFFSET_WORTH_REMOVING = 0.002


class Source:
    """Once `blocks` has ended, `damage` says what kept any part from being read."""

    def __init__(self, rate: int, channel: int | None) -> None:
        self.rate, self.channel = rate, channel
        self.damage: str | None = None
        self.frames_read = 0

    @property
    def declared_seconds(self) -> float | None:
        """The length expected before reading: good for progress bars, not for results."""
        return None

    @property
    def start_time(self) -> datetime | None:
        """On the recorder's own clock."""
        return None

    def blocks(self) -> Iterator[Samples]:
        offset = None
        for block in self._downmixed():
            if offset is None:
                offset = _dc_offset(block)
            self.frames_read += len(block)
            yield block - offset if offset else block
        if not self.frames_read:
            raise AudioError(self.damage or "holds no samples")

    def _downmixed(self) -> Iterator[Samples]:
        """The chosen channel, or the mean of all. One wired the wrong way round would cancel, so it is turned over.

        The first block that would cancel has the whole sound judged, once. A stream is judged by all of it so far.
        """
        covariance, weights, is_decided = np.zeros((0, 0)), np.zeros(0, np.float32), False
        for channels in self._clean_blocks():
            count = channels.shape[1]
            if self.channel is not None and self.channel > count:
                raise AudioError(f"has {count} channel(s), so there is no channel {self.channel}")
            if self.channel is not None or count == 1:
                yield np.ascontiguousarray(channels[:, (self.channel or 1) - 1])
                continue
            if count != len(weights):  # at the start, and where joined files differ
                covariance, weights, is_decided = np.zeros((count, count)), np.zeros(0, np.float32), False
            before = weights
            if not is_decided:
                covariance += (own := _covariance(channels))
                if (_polarities(own) < 0).any() and self._can_reread():
                    whole = (block for block in self._reread() if block.shape[1] == count)
                    covariance, is_decided = sum(map(_covariance, whole), np.zeros_like(own)), True
                weights = _polarities(covariance) / np.float32(count)
            mono = channels @ weights
            if len(before) and (before != weights).any():  # a sudden change would click
                fading = channels[:_FADE_FRAMES] @ (before - weights)
                mono[: len(fading)] += fading * np.linspace(1, 0, len(fading), dtype=np.float32)
            yield mono

    def _clean_blocks(self) -> Iterator[Samples]:
        for channels in self._channel_blocks():
            if not -_ABSURD < channels.min() <= channels.max() < _ABSURD:
                self._note("holds samples that are not numbers, or absurdly large; they are read as silence")
                channels = np.where(np.abs(channels) < _ABSURD, channels, np.float32(0))
            yield channels

    def _can_reread(self) -> bool:
        return True

    def _reread(self) -> Iterator[Samples]:
        """All the clean blocks, without disturbing a reading that is under way."""
        return self._clean_blocks()

    def _channel_blocks(self) -> Iterator[Samples]:
        """Blocks of [frames, channels], none of them empty."""
        raise NotImplementedError

    def _note(self, damage: str) -> None:
        self.damage = self.damage or damage


class SampleArray(Source):
    """[frames] or [frames, channels]: floats with full scale at 1, or integers with their type's."""

    def __init__(self, samples: ArrayLike, rate: int, channel: int | None) -> None:
        super().__init__(rate, channel)
        array = np.asarray(samples)
        if array.ndim == 2 and len(array) <= MAX_CHANNELS < array.shape[1]:
            array = array.T  # torchaudio and librosa put channels first
        self._array = array[:, None] if array.ndim == 1 else array
        is_sound = array.dtype.kind == "f" or array.dtype in (np.int16, np.int32)
        if self._array.ndim != 2 or self._array.shape[1] > MAX_CHANNELS or not is_sound or rate <= 0:
            raise AudioError(
                f"An array should be [frames] or [frames, channels] of floats, int16 or int32 at a positive "
                f"rate, not {array.shape} of {array.dtype} at {rate}"
            )

    def _channel_blocks(self) -> Iterator[Samples]:
        full_scale = np.iinfo(self._array.dtype).max + 1 if self._array.dtype.kind == "i" else 1
        for start in range(0, len(self._array), BLOCK_FRAMES):
            yield self._array[start : start + BLOCK_FRAMES].astype(np.float32) / np.float32(full_scale)


def _covariance(channels: Samples) -> NDArray[np.float64]:
    """Summed over frames, not averaged, so that blocks add up."""
    some = channels[::7].T.astype(np.float64, order="C")
    some -= some.mean(1, keepdims=True)
    return np.asarray(some @ some.T)


def _polarities(covariance: NDArray[np.float64]) -> Samples:
    """1 for each channel of the first one's polarity, and -1 for the others."""
    energies = covariance.diagonal()
    loudest = energies.argmax()
    inverted = covariance[loudest] < _INVERTED_CORRELATION * np.sqrt(energies * energies[loudest])
    return np.where(inverted == inverted[0], np.float32(1), np.float32(-1))


def _dc_offset(block: Samples) -> float:
    """A recorder's constant offset, which would click at every cut. Digital silence proves there is none."""
    if min(abs(block[0]), abs(block[-1])) < HALF_STEP:
        return 0.0
    offset = float(np.median(block[:: len(block) // 4099 + 1]))
    # The median of a loud sound wanders; only an offset that the mean confirms is real.
    is_real = abs(offset) > max(_DC_OFFSET_WORTH_REMOVING, 4 * abs(offset - float(block.mean())))
    return offset if is_real else 0.0
