"""Loud sound that fills a whole file is that file's background. Only the files around it show that it is an event."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from esc_cli.audio.levels import TICKS_PER_SECOND, Log, level
from esc_cli.inference.classifier import Options, Prediction
from esc_cli.inference.events import Event
from esc_cli.inference.loud import BACKGROUND_SHARE, FAINTEST_DB, MARGIN_DB
from esc_cli.labels.record import UNIDENTIFIED
from esc_cli.survey.timelines import Timeline

NEARBY_SECONDS = 900  # before and after a file's start


def add_lasting_sounds(timeline: Timeline, log_of: Callable[[str], Log | None], options: Options) -> None:
    """Files with no clock may have nothing to do with each other, and are left as they are."""
    if not timeline.origin:
        return
    starts, logs = [file.start for file in timeline.files], (log_of(file.file) for file in timeline.files)
    backgrounds = [_background(log.rows[:, 0].tolist()) / 100 if log else math.inf for log in logs]
    for at, file in enumerate(timeline.files):
        nearby = slice(
            bisect_left(starts, file.start - NEARBY_SECONDS), bisect_right(starts, file.start + NEARBY_SECONDS)
        )
        limit = max(FAINTEST_DB, _background(backgrounds[nearby]) + MARGIN_DB)
        if backgrounds[at] >= limit and (log := log_of(file.file)):
            events = sorted([*file.found.events, *_louder_than(limit, log, file.found, options)])
            timeline.files[at] = replace(file, found=replace(file.found, events=events))


def _background(levels: list[float]) -> float:
    return sorted(levels)[int(BACKGROUND_SHARE * len(levels))]


def _louder_than(limit: float, log: Log, found: Prediction, options: Options) -> Iterator[Event]:
    """One for each stretch between the file's own events."""
    logged, is_free = log.rows / 100, np.ones(len(log.rows), bool)
    for event in found.events:
        is_free[math.floor(event.start * TICKS_PER_SECOND) : math.ceil(event.end * TICKS_PER_SECOND)] = False
    for first, last in np.flatnonzero(np.diff(is_free, prepend=False, append=False)).reshape(-1, 2).tolist():
        if not len(loud := first + np.flatnonzero(logged[first:last, 0] >= limit)):
            continue
        start, end = int(loud[0]) / TICKS_PER_SECOND, min(found.duration, (int(loud[-1]) + 1) / TICKS_PER_SECOND)
        if end - start >= (options.min_duration or 0):
            powers, _, peaks = 10 ** (logged[loud[0] : loud[-1] + 1].T / 10)
            leq, peak = (level(power, options.calibration) for power in (powers.mean(), peaks.max()))
            yield Event(start, end, UNIDENTIFIED, 0.0, leq, peak, bool(found.levels and found.levels.clipped))
