"""A folder's indexed windows, numbered in order of file and time: scanning them, and timing what they hold."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from esc_cli.inference.classifier import Options
from esc_cli.inference.events import Event, find_events
from esc_cli.inference.model_file import ModelInfo
from esc_cli.inference.scorer import Window
from esc_cli.parallel import ordered_map
from esc_cli.search.encoder import Layout, Records, stand_in
from esc_cli.search.index import Array, Entry, rows_of
from esc_cli.tasks import Scores

Numbers = NDArray[np.intp]  # of windows

SHORTLIST = 16_384  # windows whose frames are read, chosen by their means: 17 hours for the general model

_CHUNK_BYTES = 2**23  # of vectors, read at a time
_BLOCK_BYTES = 2**17  # and turned to floats at a time, which keeps them in the CPU's cache
_EVIDENCE_POWER, _EDGE = 2.0, 0.6  # a hit goes on while this power of its share of its best score is above that
_AROUND = (-4, -2, 0, 2, 4)  # windows
_SAME_EVENT = 0.8  # of a hit's score: a weaker neighbour is only its fringe


@dataclass(frozen=True)
class Span:
    """A stretch of the file of this number."""

    file: int
    start: float  # seconds
    end: float
    score: float = 0.0

    def shares(self, other: "Span") -> float:
        """Seconds in common; or less than zero, the gap between them."""
        return min(self.end, other.end) - max(self.start, other.start) if self.file == other.file else -np.inf


@dataclass
class Windows:
    folder: Path
    names: list[str]  # of the files, within the folder
    entries: list[Entry]
    means: Array
    details: Array
    layout: Layout
    info: ModelInfo

    def __post_init__(self) -> None:
        self._rows = rows_of([entry[:2] for entry in self.entries])
        self._firsts = np.cumsum([0, *(entry.windows for entry in self.entries)])
        self._one_class = replace(self.info, classes=[""])

    def __len__(self) -> int:
        return len(self._rows)

    def path(self, file: int) -> Path:
        return self.folder / self.names[file]

    def files_of(self, numbers: Numbers) -> Numbers:
        return np.searchsorted(self._firsts, numbers, "right") - 1

    def sample(self, count: int, seed: int = 0) -> Numbers:
        return np.sort(np.random.default_rng(seed).choice(len(self), min(count, len(self)), replace=False))

    def terms(self, numbers: Numbers) -> Scores:
        """[windows, terms, dimensions]. `layout.basis` turns them to frames."""
        rows = self._rows[numbers]
        return np.concatenate([self.layout.unpack(array[rows]) for array in (self.means, self.details)], 1)

    def surroundings(self, numbers: Numbers, part: slice) -> Scores:
        """[windows, part of the dimensions]: the usual sound around each window, in its own file."""
        files = self.files_of(numbers)[:, None]
        around = np.add.outer(numbers, _AROUND).clip(self._firsts[files], self._firsts[files + 1] - 1)
        means = self.layout.unpack(self.means[self._rows[around.ravel()]])[:, 0, part].reshape(*around.shape, -1)
        return np.asarray((means.sum(1) - means.max(1) - means.min(1)) / (len(_AROUND) - 2))  # a trimmed mean

    def frames(self, numbers: Numbers) -> Scores:
        return np.asarray(self.layout.basis @ self.terms(numbers))

    def spans(self, numbers: Numbers) -> list[Span]:
        details, rate = self.details[self._rows[numbers]], self.info.sample_rate
        places = zip(
            self.files_of(numbers).tolist(), details["start"].tolist(), details["length"].tolist(), strict=True
        )
        return [Span(file, start / rate, (start + length) / rate) for file, start, length in places]

    def over(self, span: Span) -> Numbers:
        """The windows that hold any of it."""

        def start(number: int) -> float:
            return self.spans(np.array([number]))[0].start

        own, length = range(*self._firsts[span.file : span.file + 2]), self.info.window / self.info.sample_rate
        first, last = (bisect_left(own, time, key=start) for time in (span.start - length, span.end))
        return np.array(own[first:last], np.intp)

    def project(self, numbers: Numbers, direction: Scores) -> Scores:
        """[windows, frames]: each frame's product with a direction."""
        terms = [self._project(array, self._rows[numbers], direction) for array in (self.means, self.details)]
        return np.asarray(np.hstack(terms) @ self.layout.basis.T)

    def shortlist(self, direction: Scores, count: int) -> Numbers:
        """The windows whose frames go furthest in a direction, best first. A large archive is sifted by means first."""
        numbers = np.arange(len(self))
        if len(self) > (kept := max(SHORTLIST, 2 * count)):
            numbers = np.sort(np.argpartition(-self._project(self.means, self._rows, direction)[:, 0], kept)[:kept])
        return numbers[np.argsort(-self.project(numbers, direction).max(1), kind="stable")[:count]]

    def _project(self, array: Array, rows: Numbers, direction: Scores) -> Scores:
        size, direction = array[rows[:0]].itemsize, direction.astype(np.float32)

        def project(chunk: Numbers) -> Scores:
            blocks = _in_parts(array[chunk], _BLOCK_BYTES // size)
            return np.concatenate([self.layout.project(block, direction) for block in blocks])

        return np.concatenate(list(ordered_map(project, _in_parts(rows, _CHUNK_BYTES // size))))

    def peaks(self, numbers: Numbers, scores: Scores, count: int) -> list[Span]:
        """The best distinct events by `scores` [windows, frames], in which ordinary sound is zero."""
        highest = scores.max(1)
        order, peaks = np.argsort(-highest, kind="stable"), highest.tolist()
        by_file: dict[int, list[int]] = defaultdict(list)
        for at, file in zip(order.tolist(), self.files_of(numbers[order]).tolist(), strict=True):
            by_file[file].append(at)
        found: list[Span] = []
        # A file at a time, as pieces count as one hit only once what lies between them is seen.
        for ranked in by_file.values():
            if len(found) == count and peaks[ranked[0]] <= found[-1].score:
                break
            own: list[Span] = []
            for at in ranked:
                settled = bisect_left(found, -peaks[at], key=lambda hit: -_least_to_join(hit))
                if settled + sum(peaks[at] < _least_to_join(hit) for hit in own) >= count:
                    break
                if span := self.peak(int(numbers[at]), scores[at]):
                    own = _joined(own, span)
            for hit in own:
                insort(found, hit, key=lambda hit: -hit.score)
            del found[count:]
        return found

    def peak(self, number: int, scores: Scores) -> Span | None:
        """The event around the best of a window's frames."""
        details = self.details[self._rows[number]]
        own = scores[: self._frames_in(details)]
        evidence = (1 - (own.max() - own) / np.maximum(own.max(), 1)).clip(0) ** _EVIDENCE_POWER
        events = list(self._events([self._window(details, evidence, 1)], _EDGE))
        best = max(events, key=lambda event: event.probability, default=None)
        return Span(int(self.files_of(np.array(number))), best.start, best.end, float(scores.max())) if best else None

    def events(self, numbers: Numbers, logits: Scores, threshold: float) -> Iterator[Span]:
        """What `esc predict` would find with a linear head that gives these windows' frames these logits."""
        probabilities = (1 + np.tanh(np.hstack([logits, logits.mean(1, keepdims=True)]) / 2)) / 2
        is_present = probabilities.max(1) >= threshold
        heard = dict(zip(numbers[is_present].tolist(), probabilities[is_present], strict=True))

        def window(number: int) -> Window:
            own = heard.get(number, np.zeros(2))
            return self._window(self.details[self._rows[number]], own[:-1], own[-1])

        # A window's neighbours decide what becomes of the sound at its edges.
        around = np.unique(np.add.outer(numbers[is_present], [-1, 0, 1]).clip(0, len(self) - 1))
        for file, own in groupby(around.tolist(), lambda number: int(self.files_of(np.array(number)))):
            if self.entries[file].seconds >= self.info.shortest_seconds:
                for event in sorted(self._events(map(window, own), threshold)):
                    yield Span(file, event.start, event.end, event.probability)

    def _events(self, windows: Iterable[Window], threshold: float) -> Iterator[Event]:
        return find_events(windows, self._one_class, np.array([threshold], np.float32), Options.merge_gap)

    def _frames_in(self, details: Records) -> int:
        """Fewer than all, where a short sound was looped to fill its window."""
        return max(1, round(self.layout.frames * int(details["length"]) / self.info.window))

    def _window(self, details: Records, evidence: NDArray[np.floating], whole: float) -> Window:
        filled, frames = np.broadcast_to(np.float32(0), self.info.window), np.zeros((self.layout.frames, 0), np.float32)
        samples = stand_in(details) if evidence.any() else filled[: details["length"]]
        evidence = evidence[: self._frames_in(details), None].astype(np.float32)
        return Window(
            int(details["start"]), samples, filled, frames[0], np.full(1, whole, np.float32), frames, evidence
        )


def _least_to_join(hit: Span) -> float:
    return min(hit.score, _SAME_EVENT * hit.score)


def _joined(hits: list[Span], span: Span) -> list[Span]:
    """One file's hits with a weaker span, which is a new hit, more of those beside it, or only their fringe."""
    if not (near := [hit for hit in hits if hit.shares(span) >= -Options.merge_gap]):
        return [*hits, span]
    if not (same := [hit for hit in near if span.score >= _least_to_join(hit)]):
        return hits
    edges = [time for each in (span, *same) for time in (each.start, each.end)]
    whole = Span(span.file, min(edges), max(edges), max(hit.score for hit in same))
    others = [hit for hit in hits if hit not in same]
    return [*others, whole] if all(hit.shares(whole) <= 0 for hit in others) else hits


def _in_parts(rows: Records, size: int) -> list[Records]:
    return [rows[at : at + max(1, size)] for at in range(0, max(1, len(rows)), max(1, size))]
