"""Cutting sound into the fixed-length windows that a model hears."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from esc_cli.audio.samples import HALF_STEP, Samples, join, sounding_span

Fill = Literal["zeros", "loop"]

VOTE_SECONDS = 5  # the least that one vote covers, however short a model's window
CLIP_SECONDS = 15  # up to here a file is shown and stored as one clip; past it, as a recording with a timeline

_LONGEST_TRIMMED_SECONDS = 120  # of faint sound, which is held in case a loud one makes silence of it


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
    source, held, length, peak = iter(blocks), list[Samples](), 0, 0.0
    # Of the held blocks, those from the first that has sound to the last; and the samples before them.
    sounding, offset = slice(0, 0), 0
    for block in source:
        peak = max(peak, own_peak := float(np.abs(block).max(initial=0)))
        length += len(block)
        if own_peak <= peak * HALF_STEP:
            held.append(np.broadcast_to(np.float32(0), len(block)))  # takes no memory
            continue
        if not sounding.stop:
            sounding, offset = slice(len(held), 0), length - len(block)
        held.append(block)
        sounding = slice(sounding.start, len(held))
        if length - offset > _LONGEST_TRIMMED_SECONDS * rate or (
            length - offset > longest_clip and _sounding_length(join(held[sounding])) > longest_clip
        ):
            for start, own in slide(chain(held, source), window, hop):
                yield Piece(start, own, own if len(own) == window else window_at(own, 0, window, fill), is_clip=False)
            return
    samples = join(held[sounding])
    clip = samples[span := sounding_span(samples)]
    for start in clip_starts(len(clip), window, count, fill):
        own = clip[max(start, 0) : start + window]
        yield Piece(offset + span.start + max(start, 0), own, window_at(clip, start, window, fill), is_clip=True)


def _sounding_length(samples: Samples) -> int:
    return len(samples[sounding_span(samples)])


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
