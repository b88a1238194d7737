"""Synthesise the sound behind `esc predict --example`: a wailing siren in a street.

Usage: python recipes/bundled/example.py esc_cli/bundled/example.flac
"""

import sys

import numpy as np
import soundfile
from scipy.signal import fftconvolve

from esc_cli.data.steady import coloured_noise

RATE = 16_000
SECONDS = 4


def siren() -> np.ndarray:
    random = np.random.default_rng(0)
    time = np.arange(SECONDS * RATE) / RATE
    phase = 2 * np.pi * np.cumsum(1050 - 400 * np.cos(2 * np.pi * time / 3)) / RATE
    wail = sum(np.sin(harmonic * phase) / harmonic**1.5 for harmonic in range(1, 6))
    echo = fftconvolve(wail, random.normal(size=RATE) * np.exp(-8 * time[:RATE]))[: len(time)]
    sound = wail + 0.5 * echo / echo.std() + 0.1 * coloured_noise(random, len(time))
    return 0.5 * sound / np.abs(sound).max()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    soundfile.write(sys.argv[1], siren(), RATE)
