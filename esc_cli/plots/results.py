"""Pictures of an evaluation or an ablation, as PNG bytes."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.image import imsave
from numpy.typing import NDArray

from esc_cli.plots.canvas import caption, decibels, figure, png

_MOST_NAMED_CLASSES = 100


def confusion_matrix(counts: NDArray[np.int64], classes: list[str], title: str) -> bytes:
    side = min(14, 3.5 + 0.17 * len(classes))
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    with figure(side + 0.8, side) as drawn:
        axes = drawn.subplots()
        # The square root makes a few mistakes visible beside a full diagonal.
        axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)
        axes.set(xlabel="predicted", ylabel="true", title=caption(title, 90))
        if len(classes) <= _MOST_NAMED_CLASSES:
            names, size = [caption(name) for name in classes], 9 if len(classes) <= 20 else 7
            axes.set_xticks(range(len(classes)), names, rotation=90, fontsize=size)
            axes.set_yticks(range(len(classes)), names, fontsize=size)
            for row, column in np.argwhere(counts).tolist():
                colour = "white" if shares[row, column] > 0.35 else "black"
                text = axes.text(
                    column, row, counts[row, column], ha="center", va="center", color=colour, size=size - 1
                )
                text.set_in_layout(False)
        return png(drawn)


def learning_curves(losses: dict[str, list[float]]) -> bytes:
    with figure(5, 3.4) as drawn:
        axes = drawn.subplots()
        for name, curve in losses.items():
            axes.plot(range(1, len(curve) + 1), curve, label=name, marker="." if len(curve) < 20 else None)
        axes.set(xlabel="epoch", ylabel="training loss", ylim=(0, None))
        axes.locator_params("x", integer=True)
        axes.legend(frameon=False, ncols=2)
        return png(drawn)


def reliability(bins: list[tuple[float, float, int]]) -> bytes:
    """`bins` are (mean probability, share right, clips)."""
    with figure(4, 3.4) as drawn:
        axes = drawn.subplots()
        stated, right, clips = np.array(bins).T
        axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
        axes.plot(stated, right, color="C0", linewidth=1)
        axes.scatter(stated, right, s=10 + 200 * clips / clips.sum(), clip_on=False)
        axes.set(xlabel="stated probability", ylabel="share that was right", xlim=(0, 1), ylim=(0, 1))
        return png(drawn)


def thumbnail(power: NDArray[np.float32]) -> bytes:
    imsave(buffer := io.BytesIO(), decibels(power), 0, 1, "magma", "jpeg", "lower")
    return buffer.getvalue()


@dataclass(frozen=True)
class Bar:
    group: str
    series: str
    accuracy: float | None
    interval: tuple[float, float] | None
    quoted: float | None
    is_fair: bool


def draw_bars(title: str, bars: list[Bar]) -> bytes:
    """Grouped bars, after the paper's Figures 10 to 13."""
    groups, series = (list(dict.fromkeys(getattr(bar, name) for bar in bars)) for name in ("group", "series"))
    width = 0.8 / len(series)
    with figure(min(20, 4.5 + 0.4 * len(bars)), 4.5) as drawn:
        axes, quoted = drawn.subplots(), []
        legend: dict[str, Any] = {}
        for bar in bars:
            place = groups.index(bar.group) - 0.4 + width * (series.index(bar.series) + 0.5)
            if bar.accuracy is not None and bar.interval:
                reach = [[100 * abs(end - bar.accuracy)] for end in bar.interval]
                colour = f"C{series.index(bar.series)}"
                legend[caption(bar.series)] = axes.bar(
                    place, 100 * bar.accuracy, width, yerr=reach, color=colour, capsize=2
                )
                if not bar.is_fair:
                    axes.text(place, 3, "not fair", rotation=90, ha="center", backgroundcolor="white")
            if bar.quoted is not None:
                quoted.append((place, 100 * bar.quoted))
        if quoted:
            (legend["the paper's figure (quoted)"],) = axes.plot(
                *zip(*quoted, strict=True), "kD", markersize=4, fillstyle="none"
            )
        tilt = {"rotation": 40, "ha": "right"} if len(groups) > 3 else {}
        axes.set_xticks(range(len(groups)), [caption(group, 40) for group in groups], **tilt)  # type: ignore[arg-type]
        axes.set(ylabel="accuracy, % (95% interval)", ylim=(0, 100), title=caption(title, 90))
        drawn.legend([*legend.values()], [*legend], loc="outside lower center", ncols=4, frameon=False)
        return png(drawn)
