"""Synthetic hiss and hum: what every recorder adds, and no model should name."""

from collections.abc import Iterator

import numpy as np

from esc_cli.audio.samples import Samples

STEADY_CLIPS = 96

_LENGTH = 2**16  # samples


def steady_sounds(rate: int) -> Iterator[Samples]:
    random = np.random.default_rng(0)
    for index in range(STEADY_CLIPS):
        sound = coloured_noise(random, _LENGTH)
        if index % 2:
            sound = _hum(random, rate) + sound * 10 ** random.uniform(-4.5, -0.5)
        yield (sound * 10 ** random.uniform(-3.5, -1.5)).astype(np.float32)


def coloured_noise(random: np.random.Generator, length: int) -> np.ndarray:
    """From brown through pink to a little past white, at unit power."""
    bins = np.arange(length // 2 + 1).clip(length / 800)
    slope = random.choice([0, 0, -0.5, -1, random.uniform(-1, 0.2)])
    noise = np.fft.irfft(np.fft.rfft(random.normal(size=length)) * bins**slope, length)
    return np.asarray(noise / noise.std())


def _hum(random: np.random.Generator, rate: int) -> np.ndarray:
    harmonics = np.arange(1, random.choice([1, 1, 3, 8, 20]) + 1)[:, None]
    levels = random.uniform(0.1, 1, harmonics.shape) * harmonics ** -random.uniform(0.5, 2)
    phases = 2 * np.pi * (random.choice([50, 60, 100, 120]) * harmonics * np.arange(_LENGTH) / rate)
    hum = (levels * np.sin(phases + random.uniform(0, 2 * np.pi, harmonics.shape))).sum(0)
    return np.asarray(hum / hum.std())
