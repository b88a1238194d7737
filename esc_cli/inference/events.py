"""From scored windows to a timeline of events. The model's frames time each class, and loudness sharpens the edges."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from esc_cli.audio.envelope import Envelope
from esc_cli.audio.samples import is_silent
from esc_cli.inference.model_file import ModelInfo
from esc_cli.inference.scorer import Window
from esc_cli.tasks import Scores

MERGE_GAP = 1.5  # seconds

_SLIVERS = (0.125, 0.25)  # of a window: the hop, within these bounds
_PAUSE = 0.05  # of a window: a sound that ends this long before it does was heard whole
_SUSTAIN = 0.8  # of its peak probability, above which an event goes on
_MARGIN = 0.5  # frames
_STEADY_FRAMES = 3


@dataclass(frozen=True, order=True)
class Event:
    start: float  # seconds, to the millisecond
    end: float
    label: str
    probability: float  # the highest within it
    # Only with levels: A-weighted dB, or None for digital silence.
    leq: float | None = field(default=None, compare=False)
    max: float | None = field(default=None, compare=False)
    clipped: bool | None = field(default=None, compare=False)


@dataclass(frozen=True)
class _Hit:
    """Where in the file a class is heard, in samples."""

    start: int
    end: int
    index: int
    probability: float


def find_events(
    windows: Iterable[Window],
    info: ModelInfo,
    thresholds: Scores,
    merge_gap: float,
    min_duration: float = 0,
    on_start: Callable[[Event], object] = lambda _: None,
) -> Iterator[Event]:
    """Yield each event as soon as no later window can extend it; so not always in order of start.

    `on_start` hears of each as soon as it has lasted `min_duration`, with the end that it has so far.
    """
    gap, shortest = merge_gap * info.sample_rate, min_duration * info.sample_rate
    growing: dict[int, list[_Hit]] = defaultdict(list)

    def event(hit: _Hit) -> Event:
        start, end = (round(at / info.sample_rate, 3) for at in (hit.start, hit.end))
        return Event(start, end, info.classes[hit.index], round(hit.probability, 4))

    def lasts(hit: _Hit) -> bool:
        return hit.end - hit.start >= shortest

    for hits, settled in _hits(windows, thresholds, info.window):
        for hit in hits:
            near = [own for own in growing[hit.index] if max(own.start - hit.end, hit.start - own.end) <= gap]
            starts, ends, _, probabilities = zip(*(vars(each).values() for each in (hit, *near)), strict=True)
            whole = _Hit(min(starts), max(ends), hit.index, max(probabilities))
            growing[hit.index] = [*(own for own in growing[hit.index] if own not in near), whole]
            if lasts(whole) and not any(map(lasts, near)):
                on_start(event(whole))
        over = [hit for hit in chain(*growing.values()) if settled - hit.end > gap]
        for hit in over:
            growing[hit.index].remove(hit)
        yield from sorted(map(event, filter(lasts, over)))


def _hits(windows: Iterable[Window], thresholds: Scores, length: int) -> Iterator[tuple[list[_Hit], float]]:
    """Each window's hits, and the time before which no more can start.

    A sliver of sound at a window's edge is easily misheard, so it is left to a neighbour that holds more of it.
    """
    heard_until, left_from, at_edge = 0, -1, list[_Hit]()
    for window in windows:
        hits, at_edge = [hit for hit in at_edge if hit.start < window.start], []
        window_end = window.start + len(window.samples)
        sliver = min(max(window_end - heard_until, _SLIVERS[0] * length), _SLIVERS[1] * length)
        for hit in _window_hits(window, thresholds):
            if hit.start > window_end - sliver and hit.end > window_end - _PAUSE * length:
                at_edge.append(hit)
            elif hit.start > left_from or hit.end > min(heard_until, window.start + sliver):
                hits.append(hit)
        yield hits, window.start
        heard_until, left_from = window_end, math.ceil(window_end - sliver)
    yield at_edge, math.inf


def _window_hits(window: Window, thresholds: Scores) -> Iterator[_Hit]:
    present = np.flatnonzero(window.frame_probabilities.max(0) >= thresholds).tolist()
    if not present or is_silent(window.samples):
        return
    envelope, step, length = Envelope(window.samples), window.frame_step, len(window.samples)
    for index in present:
        evidence = window.frame_probabilities[:, index]
        is_heard = evidence >= min(thresholds[index], _SUSTAIN * evidence.max())
        sharp, blunt = list[_Hit](), list[_Hit]()
        for first, last in np.flatnonzero(np.diff(is_heard, prepend=False, append=False)).reshape(-1, 2).tolist():
            if (peak := float(evidence[first:last].max())) >= thresholds[index]:
                loud = envelope.loud_part(round((first - _MARGIN) * step), round((last + _MARGIN) * step))
                start, end = loud or (round(first * step), min(length, round(last * step)))
                # A flicker in steady sound, which the window as a whole does not bear out, is no event.
                if loud or last - first >= _STEADY_FRAMES or window.probabilities[index] >= thresholds[index] / 2:
                    (sharp if loud else blunt).append(_Hit(window.start + start, window.start + end, index, peak))
        # Attention spreads a class over a window's quiet frames too.
        yield from sharp or blunt
