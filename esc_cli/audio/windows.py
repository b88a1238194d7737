"""Cutting sound into the fixed-length windows that a model hears."""

import math
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

from esc_cli.audio.samples import Samples

Fill = Literal["zeros", "loop"]

CLIP_SECONDS = 15  # up to here a file is one clip with one vote; past it, a recording with a timeline


def clip_starts(length: int, window: int, count: int, fill: Fill) -> list[int]:
    """Evenly spaced starts: `count` of them, or more where that many would leave gaps.

    With `zeros` they run from half a window before the clip to half a window after it, as in BC learning.
    """
    first, room = (-(window // 2), length - window % 2) if fill == "zeros" else (0, length - window)
    if room <= 0:
        return [first]
    count = max(count, math.ceil(room / window) + 1)
    return [first + index * room // (count - 1) for index in range(count)]


def window_at(samples: Samples, start: int, window: int, fill: Fill) -> Samples:
    if fill == "loop":
        return np.resize(samples[start : start + window], window)
    inside = samples[max(start, 0) : start + window]
    before = max(-start, 0)
    return np.pad(inside, (before, window - before - len(inside)))


def slide(blocks: Iterable[Samples], window: int, hop: int) -> Iterator[tuple[int, Samples]]:
    """Yield each start and window as soon as a stream holds it. `hop` is at most `window`.

    The last window is moved back to end with the stream. A stream shorter than one window yields itself.
    """
    held, held_from, start, heard_until = np.zeros(0, np.float32), 0, 0, 0
    for block in blocks:
        held = np.concatenate([held, block])
        starts = range(start, held_from + len(held) - window + 1, hop)
        if starts:
            yield from ((at, held[at - held_from : at - held_from + window]) for at in starts)
            start, heard_until = starts[-1] + hop, starts[-1] + window
            held, held_from = held[starts[-1] - held_from :], starts[-1]
    if held_from + len(held) > heard_until:
        last = held[-window:]
        yield held_from + len(held) - len(last), last
