"""IEC 61672-1's A-weighting, as a convolution. A bilinear filter would be decibels out near the top of the band."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from esc_cli.audio.samples import Samples

LOOKAHEAD = 32  # frames, for the ringing that a band limit puts before an impulse

_POLES_HZ = (20.598997, 20.598997, 107.65265, 737.86223, 12194.217, 12194.217)
_MEMORY_SECONDS = 0.08  # ten time constants of the lowest pole
_SEGMENTS = 4  # numpy transforms this many at once, in little more than the time of one


def lookback(rate: int) -> int:
    """The frames before a sample that its weighted value depends on."""
    return round(_MEMORY_SECONDS * rate) + LOOKAHEAD


def a_weighted_squares(channels: Samples, rate: int) -> Samples:
    """Of [channels, frames]. The first `lookback` and the last `LOOKAHEAD` frames are context, and get no result."""
    overlap = lookback(rate) + LOOKAHEAD
    frames = channels.shape[1] - overlap
    size = _fast_size(-(-frames // _SEGMENTS) + overlap)
    step = size - overlap
    padded = np.hstack([channels, np.zeros((len(channels), _SEGMENTS * step - frames), np.float32)])
    # With its default norm, numpy would transform in double precision.
    spectra = np.fft.rfft(sliding_window_view(padded, size, axis=1)[:, ::step], norm="ortho")
    spectra *= _response(rate, size)
    squares = np.square(np.fft.irfft(spectra, norm="ortho")[:, :, overlap:], dtype=np.float32)
    return np.asarray(squares.reshape(len(channels), -1)[:, :frames])


def _fast_size(least: int) -> int:
    unit = 1 << max(0, least.bit_length() - 4)
    return next(size for factor in (8, 9, 10, 12, 15, 16) if (size := factor * unit) >= least)


def _analogue(hertz: NDArray[np.floating]) -> NDArray[np.complex128]:
    return np.asarray((1j * hertz) ** 4 / np.prod([1j * hertz + pole for pole in _POLES_HZ], axis=0))


@lru_cache(32)
def _response(rate: int, size: int) -> NDArray[np.complex64]:
    taps = lookback(rate) + LOOKAHEAD + 1
    hertz = np.fft.rfftfreq(4 << taps.bit_length(), 1 / rate)
    wanted = _analogue(hertz) / abs(_analogue(np.array([1000.0])))
    # A fraction of a sample's delay makes the response real at the Nyquist frequency, so that the ringing dies fast.
    delay = LOOKAHEAD + (np.angle(wanted[-1]) / np.pi + 0.5) % 1 - 0.5
    impulse = np.fft.irfft(wanted * np.exp(-2j * np.pi * delay * hertz / rate))[:taps]
    taper = np.hanning(taps)
    impulse -= impulse.sum() * taper / taper.sum()  # so that no constant offset passes
    return np.fft.rfft(impulse, size).astype(np.complex64)
