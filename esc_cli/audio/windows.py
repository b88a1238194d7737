"""Cutting sound into the fixed-length windows that a model hears."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from esc_cli.audio.samples import Samples, join, sounding_span

Fill = Literal["zeros", "loop"]

VOTE_SECONDS = 5  # the least that one vote covers, however short a model's window
CLIP_SECONDS = 15  # up to here a file is shown and stored as one clip; past it, as a recording with a timeline

_LONGEST_TRIMMED_SECONDS = 120  # which are held in memory until it is known whether more sound follows


class Piece(NamedTuple):
    start: int
    samples: Samples  # the file's own
    filled: Samples  # to a whole window
    is_clip: bool


def place_windows(
    blocks: Iterable[Samples], window: int, hop: int, count: int, fill: Fill, rate: int
) -> Iterator[Piece]:
    """Windows lie `hop` apart. A sound too short for `count` of those is a clip: that many are spread over it.

    So is one of up to VOTE_SECONDS. Digital silence around a sound does not count towards its length.
    """
    longest_clip = max(window, VOTE_SECONDS * rate, (count - 1) * hop + (window if fill == "loop" else 0))
    source, held, length = iter(blocks), list[Samples](), 0
    for block in source:
        held.append(block)
        length += len(block)
        span = sounding_span(join(held)) if length > longest_clip and block.any() else slice(0, 0)
        if span.stop - span.start > longest_clip or length > _LONGEST_TRIMMED_SECONDS * rate:
            for start, own in slide(chain(held, source), window, hop):
                yield Piece(start, own, own if len(own) == window else window_at(own, 0, window, fill), is_clip=False)
            return
    samples = join(held)
    clip = samples[span := sounding_span(samples)]
    for start in clip_starts(len(clip), window, count, fill):
        own = clip[max(start, 0) : start + window]
        yield Piece(span.start + max(start, 0), own, window_at(clip, start, window, fill), is_clip=True)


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


def slide(blocks: Iterable[Samples], window: int, hop: int, first: int | None = None) -> Iterator[tuple[int, Samples]]:
    """Yield each start and window as soon as a stream holds it. `hop` is at most `window`.

    The last window is moved back to end with the stream. A stream shorter than one window yields itself.
    With `first`, what there is of the first window is also yielded as it grows, from that length on.
    """
    held, held_from, start, heard_until = np.zeros(0, np.float32), 0, 0, 0
    for block in blocks:
        held = np.concatenate([held, block])
        while first is not None and first < window and first <= len(held):
            yield 0, held[:first]
            first += hop
        starts = range(start, held_from + len(held) - window + 1, hop)
        if starts:
            yield from ((at, held[at - held_from : at - held_from + window]) for at in starts)
            start, heard_until = starts[-1] + hop, starts[-1] + window
            held, held_from = held[starts[-1] - held_from :], starts[-1]
    if held_from + len(held) > heard_until:
        last = held[-window:]
        yield held_from + len(held) - len(last), last
