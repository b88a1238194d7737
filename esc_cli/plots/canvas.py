"""What all pictures share."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from threading import Lock

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.typing import NDArray

_RANGE_DB = 70
_FAMILY = "DejaVu Sans"  # ships with matplotlib
_STYLE = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
_drawing = Lock()  # matplotlib's settings are global


@contextmanager
def figure(width: float, height: float) -> Iterator[Figure]:
    """A figure in inches, in which `$` in a label is not mathematics. Call `png` before leaving the block."""
    with _drawing, matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        yield Figure((width, height), dpi=110, layout="constrained")


def png(drawn: Figure, comment: str = "") -> bytes:
    texts = drawn.findobj(Text)
    characters = {character for text in texts for character in text.get_text() if not character.isascii()}
    if fallbacks := sorted(filter(None, {_family_with(character) for character in characters} - {_FAMILY})):
        for text in texts:
            text.set_fontfamily([_FAMILY, *fallbacks])
    drawn.savefig(buffer := io.BytesIO(), format="png", metadata={"Comment": comment or None})
    return buffer.getvalue()


def caption(text: str, longest: int = 32) -> str:
    """A character that no installed font has is spelled as its code point, which unlike a box tells labels apart."""
    shown = text if len(text) <= longest else f"…{text[1 - longest :]}"
    return "".join("?" if not c.isprintable() else c if _family_with(c) else f"\\u{ord(c):04x}" for c in shown)


@cache
def _family_with(character: str) -> str | None:
    """matplotlib's own font lacks Japanese, Chinese, Korean, Thai and India's scripts; the system's may have them."""
    if character.isascii() or font_manager.get_font(font_manager.findfont(_FAMILY)).get_char_index(ord(character)):
        return _FAMILY
    for path in _system_fonts():
        with suppress(RuntimeError, OSError):  # a damaged font, or one of bitmaps
            font = font_manager.get_font(path)
            if font.get_char_index(ord(character)) and "lastresort" not in font.postscript_name.lower():
                font_manager.fontManager.addfont(path)  # its list dates from matplotlib's first start
                return font.family_name
    return None


@cache
def _system_fonts() -> list[str]:
    """Those for plain text first."""
    return sorted(font_manager.findSystemFonts(), key=lambda path: ("Sans" not in path, "Bold" in path, path))


def decibels(power: NDArray[np.float32]) -> NDArray[np.float32]:
    """[frames, bins] of power to an image [bins, frames] from 0 to 1."""
    relative = (power / max(float(power.max()), 1e-20)).clip(10 ** (-_RANGE_DB / 10))
    return np.asarray(1 + 10 * np.log10(relative.T) / _RANGE_DB, np.float32)


def show_spectrogram(axes: Axes, power: NDArray[np.float32], length: float, top_hz: float) -> None:
    extent = (0, max(length, 1e-3), 0, top_hz / 1000)
    axes.imshow(decibels(power), cmap="magma", origin="lower", aspect="auto", extent=extent, vmin=0, vmax=1)
    axes.set_ylabel("kHz")
