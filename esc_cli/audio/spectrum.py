"""Short-time spectra, for describing and drawing sound. Models compute their own."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from esc_cli.audio.samples import Samples


def power_frames(samples: Samples, frame: int, hop: int) -> Samples:
    """[frames, frame // 2 + 1] of Hann-windowed power."""
    padded = np.pad(samples, (0, max(0, frame - len(samples))))
    frames = sliding_window_view(padded, frame)[::hop] * np.hanning(frame).astype(np.float32)
    spectrum = np.fft.rfft(frames, norm="forward")  # unscaled, numpy works in float64, seven times slower
    return np.asarray(spectrum.real**2 + spectrum.imag**2, np.float32)


def overview(blocks: Iterable[Samples], length: int, columns: int = 1600, frame: int = 512) -> Samples:
    """[columns or fewer, bins] for about `length` samples. A column keeps its peaks, so short sounds show."""
    hop = min(frame // 2, max(16, length // columns))
    frames = max(1, (length - frame) // hop + 1)
    picture = np.zeros((min(columns, frames), frame // 2 + 1), np.float32)
    held, done = np.zeros(0, np.float32), 0
    for block in blocks:
        held = np.concatenate([held, block])
        if len(held) >= frame:
            power = power_frames(held, frame, hop)
            places = ((done + np.arange(len(power))) * len(picture) // frames).clip(max=len(picture) - 1)
            touched, firsts = np.unique(places, return_index=True)
            picture[touched] = np.maximum(picture[touched], np.maximum.reduceat(power, firsts))
            held, done = held[len(power) * hop :], done + len(power)
    return picture
