"""Pictures of sound: a recording's events, a PlayItBack model's playbacks, and between-class mixtures."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgba
from numpy.typing import NDArray

from esc_cli.files import write_bytes
from esc_cli.plots.canvas import caption, decibels, figure, png, show_spectrogram


def draw_timeline(
    target: Path,
    title: str,
    power: NDArray[np.float32],
    seconds: float,
    top_hz: float,
    events: list[tuple[float, float, str, float]],
    comment: str = "",
) -> None:
    """A lane for each class of `events` (start, end, label, probability). The more probable, the darker."""
    unit, size = ("hours", 3600) if seconds > 7200 else ("minutes", 60) if seconds > 300 else ("seconds", 1)
    lanes = defaultdict(list)
    for start, end, label, probability in events:
        lanes[label].append(((start / size, max(end - start, seconds / 600) / size), probability))
    lanes_height = 0.25 * max(len(lanes), 1)
    with figure(12, 3.8 + lanes_height) as drawn:
        above, below = drawn.subplots(2, sharex=True, height_ratios=[3, lanes_height])
        show_spectrogram(above, power, seconds / size, top_hz)
        above.set_title(caption(title, 120), loc="left")
        for lane, bars in enumerate(lanes.values()):
            colours = [to_rgba(f"C{lane % 10}", 0.3 + 0.7 * probability) for _, probability in bars]
            below.broken_barh([bar for bar, _ in bars], (lane - 0.4, 0.8), facecolors=colours)
        below.set_yticks(range(len(lanes) or 1), [caption(label) for label in lanes] or ["no event"])
        below.set(ylim=((len(lanes) or 1) - 0.5, -0.5), xlabel=unit)
        write_bytes(target, png(drawn, comment))


@dataclass(frozen=True)
class PlaybackRow:
    power: NDArray[np.float32]  # [frames, bands]
    saliency: NDArray[np.float32]  # [frames]; flat where nothing is chosen
    spans: list[tuple[float, float]]  # what it replays, in seconds into the window
    confidence: float
    rival: tuple[str, float] | None  # a class that it found more probable


def draw_playbacks(target: Path, title: str, label: str, seconds: float, playbacks: list[PlaybackRow]) -> None:
    with figure(11, 0.5 + 2 * len(playbacks)) as drawn:
        drawn.suptitle(caption(title, 120), x=0.01, ha="left")
        grid = drawn.subplots(len(playbacks), 2, width_ratios=[4, 1], squeeze=False, sharex="col")
        for number, (playback, (heard, source)) in enumerate(zip(playbacks, grid, strict=True), 1):
            heard.imshow(
                decibels(playback.power), cmap="magma", origin="lower", aspect="auto", extent=(0, seconds, 0, 1)
            )
            if np.ptp(playback.saliency):
                at, curve = np.linspace(0, seconds, len(playback.saliency)), playback.saliency / playback.saliency.max()
                heard.plot(at, 0.95 * curve, color="cyan")
                heard.fill_between(at, 0, 0.04, where=curve > curve.mean(), color="cyan")
            slowing = seconds / sum(end - start for start, end in playback.spans)
            rival = f" ({caption(playback.rival[0])} {playback.rival[1]:.0%})" if playback.rival else ""
            speed = f", {slowing:.1f}× slower" if number > 1 else ""
            heard.set_title(f"Playback {number}{speed}: {caption(label)} {playback.confidence:.0%}{rival}", loc="left")
            heard.set(yticks=[], ylabel="mel bands")
            source.broken_barh([(start, end - start) for start, end in playback.spans], (0, playback.confidence))
            source.set(xlim=(0, seconds), ylim=(0, 1), yticks=[0, 0.5, 1], ylabel="confidence")
        legend = ". Line: saliency. Bar: replayed next" if len(playbacks) > 1 else ""
        grid[-1, 0].set_xlabel(f"seconds of playback{legend}")
        grid[-1, 1].set_xlabel("seconds of the original")
        write_bytes(target, png(drawn))


@dataclass(frozen=True)
class Panel:
    title: str
    power: NDArray[np.float32]  # [frames, bins]
    label: list[tuple[str, float]]
    wave: NDArray[np.float32] | None = None


def draw_mixtures(panels: list[Panel], rate: int) -> bytes:
    """After the paper's Figure 8, a row for each sound: its waveform, its spectrogram and its label."""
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
