"""Pictures of between-class mixing, after the paper's Figure 8."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from esc_cli.plots.canvas import caption, decibels, figure, png, show_spectrogram


@dataclass(frozen=True)
class Panel:
    title: str
    power: NDArray[np.float32]  # [frames, bins]
    label: list[tuple[str, float]]
    wave: NDArray[np.float32] | None = None


def draw_mixtures(panels: list[Panel], rate: int) -> bytes:
    """A row for each sound: its waveform, its spectrogram and its label."""
    waves = [panel.wave for panel in panels if panel.wave is not None]
    peak = max(float(np.abs(wave).max()) for wave in waves) * 1.05 or 1
    with figure(12, 1.9 * len(panels)) as drawn:
        rows = drawn.subplots(len(panels), 3, sharex="col", width_ratios=[3, 3, 1])
        for (left, middle, right), panel, wave in zip(rows, panels, waves, strict=True):
            left.plot(np.arange(len(wave)) / rate, wave, linewidth=0.4, color="#334155")
            left.set_title(caption(panel.title, 70), loc="left")
            left.set(ylim=(-peak, peak), xlim=(0, len(wave) / rate))
            show_spectrogram(middle, panel.power, len(wave) / rate, rate / 2)
            bars = right.barh([1, 0], [share for _, share in panel.label], color=["C0", "C1"])
            right.bar_label(bars, fmt="%.2f", padding=3)
            right.set_yticks([1, 0], [caption(name, 20) for name, _ in panel.label])
            right.set(xlim=(0, 1.3), xticks=[0, 0.5, 1])
        for axes, name in zip(rows[-1], ("seconds", "seconds", "soft label"), strict=True):
            axes.set_xlabel(name)
        return png(drawn)


def draw_batch(panels: list[Panel]) -> bytes:
    rows = math.ceil(len(panels) / 4)
    with figure(13, 2 * rows) as drawn:
        for index, panel in enumerate(panels):
            axes = drawn.add_subplot(rows, 4, index + 1, xticks=[], yticks=[])
            axes.imshow(decibels(panel.power), cmap="magma", origin="lower", aspect="auto", vmin=0, vmax=1)
            axes.set_title(caption(panel.title, 48), loc="left", fontsize=8)
        return png(drawn)
