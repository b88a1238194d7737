"""A PlayItBack model's playbacks, one under the other."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from esc_cli.files import write_bytes
from esc_cli.plots.canvas import caption, decibels, figure, png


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
            speed = f", {slowing:.1f}× slower" * (number > 1)
            heard.set_title(f"Playback {number}{speed}: {caption(label)} {playback.confidence:.0%}{rival}", loc="left")
            heard.set(yticks=[], ylabel="mel bands")
            source.broken_barh([(start, end - start) for start, end in playback.spans], (0, playback.confidence))
            source.set(xlim=(0, seconds), ylim=(0, 1), yticks=[0, 0.5, 1], ylabel="confidence")
        grid[-1, 0].set_xlabel("seconds of playback" + ". Line: saliency. Bar: replayed next" * (len(playbacks) > 1))
        grid[-1, 1].set_xlabel("seconds of the original")
        write_bytes(target, png(drawn))
