"""Pictures of an evaluation, as PNG bytes."""

import io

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
