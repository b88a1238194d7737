"""What all pictures share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

_RANGE_DB = 70
_STYLE = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
_drawing = Lock()  # matplotlib's settings are global


@contextmanager
def figure(width: float, height: float) -> Iterator[Figure]:
    """A figure in inches, in which `$` in a label is not mathematics. Call `png` before leaving the block."""
    with _drawing, matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height), dpi=110, layout="constrained")


def png(drawn: Figure) -> bytes:
    drawn.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()


def caption(text: str, longest: int = 32) -> str:
    shown = "".join(character if character.isprintable() else "?" for character in text)
    return shown if len(shown) <= longest else f"…{shown[1 - longest :]}"


def decibels(power: NDArray[np.float32]) -> NDArray[np.float32]:
    """[frames, bins] of power to an image [bins, frames] from 0 to 1."""
    relative = (power / max(float(power.max()), 1e-20)).clip(10 ** (-_RANGE_DB / 10))
    return np.asarray(1 + 10 * np.log10(relative.T) / _RANGE_DB, np.float32)


def show_spectrogram(axes: Axes, power: NDArray[np.float32], length: float, top_hz: float) -> None:
    extent = (0, max(length, 1e-3), 0, top_hz / 1000)
    axes.imshow(decibels(power), cmap="magma", origin="lower", aspect="auto", extent=extent, vmin=0, vmax=1)
    axes.set_ylabel("kHz")
