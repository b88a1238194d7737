"""Operations on mono float32 samples, whole or as a stream of blocks."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr
from numpy.typing import NDArray

Samples = NDArray[np.float32]

HALF_STEP = 2.0**-16  # of 16-bit audio, as a share of the peak
SILENCE_PEAK = 1e-4  # -80 dBFS: three steps of 16-bit audio


def resample(blocks: Iterable[Samples], rate: int, new_rate: int, bandwidth_hz: int | None = None) -> Iterator[Samples]:
    """Change the rate of a stream, leaving nothing above `bandwidth_hz`."""
    if bandwidth_hz is not None and 2 * bandwidth_hz + 1 < min(rate, new_rate):
        # Passing through a lower rate is the low-pass filter.
        blocks, rate = resample(blocks, rate, 2 * bandwidth_hz), 2 * bandwidth_hz
    if rate == new_rate:
        yield from blocks
        return
    stream = soxr.ResampleStream(rate, new_rate, 1, dtype="float32")
    for block in blocks:
        yield stream.resample_chunk(block)
    yield stream.resample_chunk(np.zeros(0, np.float32), last=True)


def join(blocks: Iterable[Samples]) -> Samples:
    return np.concatenate([np.zeros(0, np.float32), *blocks])


def is_silent(samples: Samples) -> bool:
    return bool(max(samples.max(initial=0), -samples.min(initial=0)) < SILENCE_PEAK)


def sounding_span(samples: Samples) -> slice:
    """From the first non-zero sample to the last. Zero is judged against the peak, so level plays no part."""
    magnitude = np.abs(samples)
    sounding = magnitude > magnitude.max(initial=0) * HALF_STEP
    if not sounding.any():
        return slice(0, 0)
    return slice(int(sounding.argmax()), len(samples) - int(sounding[::-1].argmax()))


def cut_spans(blocks: Iterable[Samples], spans: Iterable[tuple[int, int]]) -> Iterator[Samples]:
    """Yield each (start, end) of a stream, given in order of start. Those past its end come short or empty."""
    source = iter(blocks)
    held, held_from = np.zeros(0, np.float32), 0
    for start, end in spans:
        while held_from + len(held) < end and (block := next(source, None)) is not None:
            passed = min(start - held_from, len(held))
            held, held_from = np.concatenate([held[passed:], block]), held_from + passed
        yield held[start - held_from : end - held_from]
