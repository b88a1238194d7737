"""Short-time spectra, for describing and drawing sound. Models compute their own."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from esc_cli.audio.samples import Samples


def power_frames(samples: Samples, frame: int, hop: int) -> Samples:
    """[frames, frame // 2 + 1] of Hann-windowed power."""
    padded = np.pad(samples, (0, max(0, frame - len(samples))))
    spectrum = np.fft.rfft(sliding_window_view(padded, frame)[::hop] * np.hanning(frame).astype(np.float32))
    return np.asarray(spectrum.real**2 + spectrum.imag**2, np.float32)
