"""A 256-bit sketch of a sound that survives a change of level, rate or codec, to find the same audio twice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from esc_cli.audio.samples import Samples

FRAME_SECONDS = 0.032

_CELLS = 17  # in time and in frequency; their differences give 16 × 16 bits
_BAND_EDGES_HZ = np.geomspace(250, 3800, _CELLS + 1)  # within what every usual rate and codec keeps
_MIN_FRAMES = 12
_MAX_DIFFERING_BITS = 32
_KEY_DIGITS = 4


def signature(power: Samples, rate: int) -> str:
    """From `power_frames` of FRAME_SECONDS at half overlap. Empty where the sound is too plain to tell apart."""
    edges = np.round(_BAND_EDGES_HZ / (rate / 2) * (power.shape[1] - 1)).astype(int)
    if edges[-1] >= power.shape[1]:
        return ""
    bands = np.add.reduceat(power[:, : edges[-1]], edges[:-1], axis=1).astype(np.float64)
    energy = bands.sum(1)
    loud = np.flatnonzero(energy > energy.max() * 1e-3)
    if not len(loud) or loud[-1] - loud[0] < _MIN_FRAMES:
        return ""
    centres, spacing = np.linspace(loud[0], loud[-1], _CELLS, retstep=True)
    cells = np.maximum(0, 1 - np.abs(np.arange(len(bands)) - centres[:, None]) / spacing) @ bands
    # Differences along both axes cancel level and equalisation, and leave what is particular to this take.
    change = np.diff(np.diff(np.log(cells + cells.max() * 1e-7), axis=0), axis=1)
    if np.median(np.abs(change)) < 0.02:
        return ""
    return np.packbits(change > 0).tobytes().hex()


def matches(signatures: Sequence[str], known: Sequence[str]) -> Iterator[tuple[int, int]]:
    """For each signature that has a near copy among `known`: its index, and the first such copy's."""
    # Near copies almost surely agree in one whole key, so only those that do are compared.
    buckets: dict[tuple[int, str], list[int]] = defaultdict(list)
    for index, other in enumerate(known):
        for key in _keys(other):
            buckets[key].append(index)
    for index, own in enumerate(signatures):
        for candidate in sorted({found for key in _keys(own) for found in buckets.get(key, ())}):
            if (int(own, 16) ^ int(known[candidate], 16)).bit_count() <= _MAX_DIFFERING_BITS:
                yield index, candidate
                break


def _keys(text: str) -> list[tuple[int, str]]:
    return [(at, text[at : at + _KEY_DIGITS]) for at in range(0, len(text), _KEY_DIGITS)]
