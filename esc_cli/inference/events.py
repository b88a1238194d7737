"""From scored windows to a timeline of events."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from esc_cli.audio.samples import Samples
from esc_cli.inference.model_file import ModelInfo
from esc_cli.inference.scorer import Window
from esc_cli.tasks import Scores

SILENCE_PEAK = 1e-4  # -80 dBFS: three steps of 16-bit audio

_SLIVER = 0.25  # of a window
_ENVELOPE_FRAMES = 128
_ENERGY_SHARE = 0.4
_STANDS_OUT = 10.0  # times the window's quiet level, in power


@dataclass(frozen=True, order=True)
class Event:
    start: float  # seconds, to the millisecond
    end: float
    label: str
    probability: float  # the highest among its windows


@dataclass(frozen=True)
class _Hit:
    """Classes that a window holds, and where in the file their sound lies, in samples."""

    probabilities: dict[int, float]
    start: int
    end: int


def find_events(windows: Iterable[Window], info: ModelInfo, thresholds: Scores, merge_gap: float) -> Iterator[Event]:
    """Yield each event as soon as no later window can extend it; so not always in order of start."""
    gap = merge_gap * info.sample_rate
    growing: dict[int, tuple[int, int, float]] = {}

    def finish(index: int) -> Event:
        start, end, probability = growing.pop(index)
        start_seconds, end_seconds = (round(at / info.sample_rate, 3) for at in (start, end))
        return Event(start_seconds, end_seconds, info.classes[index], round(probability, 4))

    for hit in _hits(windows, thresholds, round(info.window * _SLIVER)):
        # A hit of no class says that nothing later can start before it.
        candidates = [index for index in hit.probabilities or growing if index in growing]
        yield from sorted(finish(index) for index in candidates if hit.start - growing[index][1] > gap)
        for index, probability in hit.probabilities.items():
            start, end, best = growing.get(index, (hit.start, hit.end, 0.0))
            growing[index] = (min(start, hit.start), max(end, hit.end), max(best, probability))
    yield from sorted(finish(index) for index in list(growing))


def _hits(windows: Iterable[Window], thresholds: Scores, sliver: int) -> Iterator[_Hit]:
    """A sliver of sound at a window's edge is easily misheard, so it is left to a neighbour that holds more of it."""
    heard_until, at_edge = 0, None
    for window in windows:
        if at_edge and at_edge.start < window.start:
            yield at_edge
        yield _Hit({}, window.start, window.start)
        at_edge, window_end = None, window.start + len(window.samples)
        present = {
            int(index): float(window.probabilities[index])
            for index in np.flatnonzero(window.probabilities >= thresholds)
        }
        if present and np.abs(window.samples).max(initial=0) >= SILENCE_PEAK:
            hit = _Hit(present, *(window.start + at for at in _active_span(window.samples)))
            if hit.end == window_end and hit.start > window_end - sliver:
                at_edge = hit
            elif hit.start > window.start or hit.end > min(heard_until, window.start + sliver):
                yield hit
        heard_until = window_end
    if at_edge:
        yield at_edge


def _active_span(samples: Samples) -> tuple[int, int]:
    """Where a window's sound stands out from its quiet parts, or all of it. This times events finer than windows."""
    frame = len(samples) // _ENVELOPE_FRAMES
    if frame < 2:
        return 0, len(samples)
    # The first difference plays down rumble, which would hide what happens above it.
    frames = np.diff(samples, prepend=samples[:1])[: frame * _ENVELOPE_FRAMES].reshape(-1, frame)
    power = np.einsum("ij,ij->i", frames, frames)
    quiet, peak = np.sort(power)[[_ENVELOPE_FRAMES // 10, -1]].tolist()
    if peak <= _STANDS_OUT * quiet:
        return 0, len(samples)
    active = np.flatnonzero(power >= max((quiet * peak) ** 0.5, peak * 1e-3))
    if power[active].sum() < _ENERGY_SHARE * power.sum():
        return 0, len(samples)  # a click in rain: the steady sound is the event
    return int(active[0]) * frame, len(samples) if active[-1] == _ENVELOPE_FRAMES - 1 else (int(active[-1]) + 1) * frame
