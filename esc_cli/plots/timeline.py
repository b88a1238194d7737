"""A recording's spectrogram above a lane of events for each class."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgba
from numpy.typing import NDArray

from esc_cli.files import write_bytes
from esc_cli.plots.canvas import caption, figure, png, show_spectrogram


def draw_timeline(
    target: Path,
    title: str,
    power: NDArray[np.float32],
    seconds: float,
    top_hz: float,
    events: list[tuple[float, float, str, float]],
    comment: str = "",
) -> None:
    """`events` are (start, end, label, probability). The more probable, the darker."""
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
