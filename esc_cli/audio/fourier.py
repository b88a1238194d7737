"""A mel spectrogram's Fourier transform as two small products, for graphs: onnxruntime has no fast FFT.

This is one step of Cooley and Tukey's. A frame's samples are dealt into phases, by their place modulo `phases`. Within
a phase, many frequencies alias to one, so the first stage computes each of those once. The second joins the phases.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


class Stages(NamedTuple):
    first: NDArray[np.float32]  # [phases × groups × 2, 1, taps]: each phase's convolution, at stride hop / phases
    second: NDArray[np.float32]  # [groups, 2 × slots, phases × 2]: real parts, then imaginary ones
    filters: NDArray[np.float32]  # [groups × slots, bands], for the power


def mel_stages(basis: Array, filters: Array, aliases: Array, phases: int) -> Stages:
    """Factor `basis` [bins, 2, frame] of cosines and sines. Bins whose `aliases` are equal make a group."""
    padded = np.pad(basis, ((0, 0), (0, 0), (0, -basis.shape[2] % phases)))
    by_phase = padded.reshape(len(basis), 2, -1, phases).transpose(0, 3, 1, 2)  # [bins, phases, 2, samples]
    _, leaders, groups = np.unique(aliases, return_index=True, return_inverse=True)
    slots = np.tril(groups == groups[:, None], -1).sum(1)
    turns = by_phase @ np.linalg.pinv(by_phase[leaders], rtol=1e-9)[groups]  # [bins, phases, 2, 2]
    second = np.zeros((len(leaders), 2, slots.max() + 1, 2 * phases), np.float32)
    second[groups, :, slots] = turns.transpose(0, 2, 1, 3).reshape(len(basis), 2, -1)
    first = by_phase[leaders].transpose(1, 0, 2, 3).reshape(-1, 1, by_phase.shape[3])
    placed = np.zeros((len(leaders), second.shape[2], filters.shape[1]), np.float32)
    placed[groups, slots] = filters
    return Stages(first.astype(np.float32), second.reshape(len(leaders), -1, 2 * phases), np.concatenate(placed))


def aliases_of(frequencies: Array, phases: int) -> Array:
    """What frequencies in cycles a sample are taken for within one phase, from 0 to 0.5. Equal ones compare equal."""
    return np.asarray(np.abs(frequencies * phases - np.round(frequencies * phases)).round(9))
