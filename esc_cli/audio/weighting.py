"""IEC 61672-1's A-weighting, by matrix products. A bilinear filter would be decibels out near the top of the band.

The impulse response is applied as it is over two blocks of samples. Beyond them it is a sum of the poles' decays, so
all earlier sound comes down to one number for each pole.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from esc_cli.audio.samples import Samples

LOOKAHEAD = 32  # frames, for the ringing that a band limit puts before an impulse

_POLES_HZ = np.array([12194.217, 12194.217, 737.86223, 107.65265, 20.598997, 20.598997])
_MEMORY_SECONDS = 0.08  # ten time constants of the lowest pole
_BLOCK = 2 * LOOKAHEAD  # frames
_NEGLIGIBLE = 1e-12  # smaller factors would give denormal numbers, which are slow


class _Filter(NamedTuple):
    own: Samples  # from a block's samples to its result
    previous: Samples  # to the next block's
    into_state: Samples
    from_state: Samples  # to the result of the block after next
    decays: list[Samples]  # of the state over 1, 2, 4 ... blocks


def lookback(rate: int) -> int:
    """The frames before a sample that its weighted value depends on."""
    return round(_MEMORY_SECONDS * rate) + 3 * _BLOCK


def a_weighted_squares(channels: Samples, rate: int) -> Samples:
    """Of [channels, frames]. The first `lookback` and the last `LOOKAHEAD` frames are context, and get no result."""
    weights, frames = _filter(rate), channels.shape[1] - lookback(rate) - LOOKAHEAD
    squares = np.empty((len(channels), channels.shape[1] // _BLOCK - 2, _BLOCK), np.float32)
    for samples, result in zip(channels, squares, strict=True):
        blocks = samples[len(samples) % _BLOCK :].reshape(-1, _BLOCK)
        states = blocks[:-2] @ weights.into_state
        for doubling, decay in enumerate(weights.decays):
            states[2**doubling :] += states[: -(2**doubling)] @ decay
        np.matmul(blocks[2:], weights.own, out=result)
        result += blocks[1:-1] @ weights.previous
        result += states @ weights.from_state
        result *= result
    return squares.reshape(len(channels), -1)[:, squares[0].size - frames :]


def _analogue(hertz: NDArray[np.floating]) -> NDArray[np.complex128]:
    return np.asarray((1j * hertz) ** 4 / np.prod(1j * hertz + _POLES_HZ[:, None], axis=0))


def _impulse_response(rate: int) -> NDArray[np.float64]:
    hertz = np.fft.rfftfreq(4 << lookback(rate).bit_length(), 1 / rate)
    wanted = _analogue(hertz) / abs(_analogue(np.array([1000.0])))
    # A fraction of a sample's delay makes the response real at the Nyquist frequency, so that the ringing dies fast.
    delay = LOOKAHEAD + (np.angle(wanted[-1]) / np.pi + 0.5) % 1 - 0.5
    return np.fft.irfft(wanted * np.exp(-2j * np.pi * delay * hertz / rate))


@lru_cache(32)
def _filter(rate: int) -> _Filter:
    kept = np.exp(-2 * np.pi * _POLES_HZ / rate)
    step = np.diag(kept) + np.diag(1 - kept[1:], 1)  # one sample of the poles in a chain
    states, powers = np.eye(1, len(kept)), [step]  # at each sample after an impulse, and `step` to the 1, 2, 4 ...
    while len(states) < lookback(rate):
        states = np.vstack([states, states @ powers[-1]])
        powers.append(powers[-1] @ powers[-1])
    head, tail = np.split(_impulse_response(rate), [_BLOCK + 1])
    mix = np.linalg.lstsq(states, tail[: len(states)], rcond=1e-6)[0]
    taper = np.hanning(len(head))
    head -= (head.sum() + states.sum(0) @ mix) * taper / taper.sum()  # so that no constant offset passes
    taps = np.concatenate([head, states[:_BLOCK] @ mix])
    lags = np.arange(_BLOCK) - np.arange(_BLOCK)[:, None]
    from_state = np.stack([np.linalg.matrix_power(step, lag) @ mix for lag in range(_BLOCK)], 1)
    matrices = (np.triu(taps[lags]), taps[lags + _BLOCK], states[_BLOCK - 1 :: -1], from_state)
    own, previous, into_state, from_state, *decays = (
        np.where(abs(matrix) < _NEGLIGIBLE, 0, matrix).astype(np.float32, order="C")
        for matrix in (*matrices, *powers[_BLOCK.bit_length() - 1 : -1])
    )
    return _Filter(own, previous, into_state, from_state, decays)
