"""Reviewing an archive for one sound: each batch of answers refits a detector, which chooses the next batch."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from esc_cli.audio.clock import clock_time, start_time
from esc_cli.errors import UsageError
from esc_cli.inference.classifier import Options
from esc_cli.labels.record import plain_name
from esc_cli.review.detector import THRESHOLD, Detector, Learner
from esc_cli.review.folder import DETECTIONS, WORDS, Answer, Clip, ReviewFolder, as_cell, table_bytes
from esc_cli.review.session import Session, StaleError, precision
from esc_cli.runs import MODEL_FILE
from esc_cli.search.archive import Archive
from esc_cli.search.windows import Numbers, Span
from esc_cli.tasks import Scores

BATCH = 10
LONGEST_CLIP_SECONDS = 15.0
# The sample is drawn first, so that the others take nothing from its pool. What a kind lacks is filled with the best.
MIX = {"sample": 2, "best": 1, "doubtful": 5, "search": 1, "anywhere": 1}

_REFILL_AT = 3  # clips left, so that the next batch is ready before they run out
_OVERLAYS = 24
_CANDIDATE_WINDOWS = 1024
_SAMPLED_RUNS, _RUN_WINDOWS = 64, 16
_LATEST_SAMPLE = 40  # older draws speak of a detector that has since changed


class _Places:
    """Stretches, each with what was said of it."""

    def __init__(self, answers: Iterable[tuple[Span, bool | None]]) -> None:
        self._by_file: dict[int, list[tuple[Span, bool | None]]] = defaultdict(list)
        for span, present in answers:
            self.add(span, present)

    def add(self, span: Span, present: bool | None = None) -> None:
        self._by_file[span.file].append((span, present))

    def near(self, span: Span, gap: float = 0) -> list[tuple[Span, bool | None]]:
        return [(other, said) for other, said in self._by_file[span.file] if other.shares(span) > -gap]

    def verdict(self, span: Span) -> str:
        """Empty where nobody has listened. A no does not speak for a detection that goes on far beyond it."""
        said = {
            p for other, p in self.near(span) if p or span.end - span.start - other.shares(span) < LONGEST_CLIP_SECONDS
        }
        return next((word for present, word in WORDS.items() if present in said), "")


class ArchiveReview(Session):
    def __init__(
        self, archive: Archive, label: str, text: str | None, like: Sequence[str], folder: ReviewFolder
    ) -> None:
        """Without words or examples, it takes those of the last time, or else the label as its words."""
        super().__init__(folder)
        if text is None and not like:
            text, like = folder.settings.get("text", label), folder.settings.get("like", [])
        if not (query := archive.query(text, like, overlays=_OVERLAYS)):
            raise UsageError(f"There is no sound to review in {archive.folder}.")
        self._archive, self._windows, self._label = archive, archive.windows, label
        self._files = {as_cell(name): number for number, name in enumerate(self._windows.names)}
        self._require_same_recordings()
        folder.remember(text=text, like=[str(Path(each).absolute()) for each in like])
        self._learner, self._searched = Learner(self._windows, query), query.best(_CANDIDATE_WINDOWS)
        self._hits = self._windows.peaks(*self._searched, 4 * BATCH)
        self.detector: Detector | None = None
        self._unchecked: list[Span] = []
        self._pool_scale = 1.0  # of all detections to those in the pool that samples are drawn from
        self._is_sampling, self._exhausted_at, self._refilling = False, -1, Lock()
        self.refill()

    def _require_same_recordings(self) -> None:
        own = self._own()
        if lost := [answer.clip.file for answer in own if not self._span(answer.clip)]:
            if len(lost) == len(own):
                raise UsageError(
                    f"The answers in {self.folder.labels} are about other recordings than those in "
                    f"{self._archive.folder}, such as {lost[0]}. Choose another --out."
                )
            self._archive.meter.say(
                f"{len(lost):,} answer(s) are kept but not learned from, as their recordings are gone or changed, "
                f"such as {lost[0]}"
            )
        if others := len(self.folder.answers) - len(own):
            self._archive.meter.say(f"{others:,} row(s) of other labels are kept, and not learned from.")

    def recording(self, clip: Clip) -> tuple[Path, bool]:
        file = self._files[clip.file]
        return self._windows.path(file), bool(self._windows.entries[file].error)

    def choose(self, choice: str) -> None:
        """`sample` asks only about random detections, which narrows the estimate of precision; `mixed` is the usual."""
        if choice not in ("sample", "mixed"):
            raise StaleError("There is no such choice.")
        with self._refilling, self._changing():
            self._is_sampling, self._exhausted_at, self.queue = choice == "sample", -1, []
        self.refill()

    @property
    def wants_more(self) -> bool:
        return len(self.queue) <= _REFILL_AT and self._exhausted_at != self._progress()

    def refill(self) -> None:
        with self._refilling:
            with self._lock:
                if not self.wants_more:
                    return
                answers, waiting, progress = self._answers(), list(self.queue), self._progress()
                passed = [*waiting, *self.skipped.values()]
            taken = _Places([*answers, *((span, None) for span in map(self._span, passed) if span)])
            random = np.random.default_rng([len(answers), len(passed)])
            batch = self._next_batch(answers, taken, random, is_first=not answers)
            with self._changing():
                answered = _Places(self._answers())  # an undo, or the table's editor, may have been at work meanwhile
                self.queue += [clip for span, clip in batch if not answered.near(span) and clip not in self.queue]
                self._exhausted_at = -1 if batch else progress

    def _next_batch(
        self, answers: list[tuple[Span, bool | None]], taken: _Places, random: np.random.Generator, is_first: bool
    ) -> list[tuple[Span, Clip]]:
        windows, self.detector = self._windows, self._learner.fit(answers)
        kinds: dict[str, Iterable[Span]] = {"search": self._search_hits()}
        mix = {"search": BATCH}
        if detector := self.detector:
            numbers = windows.shortlist(detector.weights, _CANDIDATE_WINDOWS + 3 * len(answers))
            logits = detector.logits(windows, numbers)
            detections = list(windows.events(numbers, logits, THRESHOLD))
            pool = self._pool(detector, detections, len(numbers) < len(windows) and logits[-1].max() >= 0, random)
            answered = _Places(answers)
            self._unchecked = [span for span in pool if not answered.verdict(span)]
            doubtful = np.argsort(np.abs(logits.max(1)))
            anywhere = random.permutation(windows.sample(4 * BATCH, int(random.integers(2**31))))
            above = logits - np.float32(detector.ordinary)
            kinds |= {
                "sample": (self._unchecked[at] for at in random.permutation(len(self._unchecked))),
                "best": chain(sorted(detections, key=lambda span: -span.score), self._peaks(numbers, above)),
                "doubtful": self._peaks(numbers[doubtful], above[doubtful]),
                "anywhere": self._peaks(anywhere, detector.logits(windows, anywhere) - np.float32(detector.ordinary)),
            }
            mix = mix if is_first else MIX
        if self._is_sampling:
            mix = {"sample": BATCH}

        def picks(kind: str) -> Iterator[tuple[Span, Clip]]:
            for whole in kinds.get(kind, ()):
                if not taken.near(whole, 0 if kind == "sample" else Options.merge_gap):
                    taken.add(span := replace(whole, end=min(whole.end, whole.start + LONGEST_CLIP_SECONDS)))
                    name, digest = as_cell(windows.names[span.file]), windows.entries[span.file].digest
                    yield span, Clip(name, span.start, span.end, self._label, kind, f"#{digest[:8]}")

        batch = [pick for kind, count in mix.items() for pick in islice(picks(kind), count)]
        if not self._is_sampling:
            batch += islice(picks("best"), BATCH - len(batch))
        # In no order, so that a clip's place gives the listener no hint.
        return batch if is_first else [batch[at] for at in random.permutation(len(batch))]

    def _pool(self, detector: Detector, best: list[Span], is_partial: bool, random: np.random.Generator) -> list[Span]:
        """All the detections or, where there are too many to time now, those of random parts of the archive."""
        windows, self._pool_scale = self._windows, 1.0
        if not is_partial:
            return best
        runs = random.permutation(-(-len(windows) // _RUN_WINDOWS))[:_SAMPLED_RUNS]
        numbers = np.unique(np.add.outer(runs * _RUN_WINDOWS, np.arange(_RUN_WINDOWS)).clip(max=len(windows) - 1))
        self._pool_scale = len(windows) / len(numbers)
        return list(windows.events(numbers, detector.logits(windows, numbers), THRESHOLD))

    def _search_hits(self) -> Iterator[Span]:
        yield from self._hits
        order = np.argsort(-self._searched[1].max(1))
        yield from self._peaks(self._searched[0][order], self._searched[1][order])

    def _peaks(self, numbers: Numbers, scores: Scores) -> Iterator[Span]:
        return filter(None, map(self._windows.peak, numbers, scores))

    def finish(self) -> list[str]:
        with self._refilling, self._changing():
            answers = self._answers()
        if not (detector := self._learner.fit(answers)):
            return ["No detector is written yet, as it needs an example or a yes, and some other sound."]
        self.detector, answered, windows = detector, _Places(answers), self._windows
        detected = [(span, answered.verdict(span)) for span in detector.detections(windows, self._archive.meter)]
        places = _Places((span, None) for span, _ in detected)
        missed = [(span, "yes") for span, present in answers if present and not places.near(span)]
        rows = sorted((row for row in detected + missed if row[1] != "no"), key=lambda row: (row[0].file, row[0].start))
        begins = cache(lambda file: start_time(windows.path(file)))

        def cells(span: Span, verdict: str) -> Sequence[object]:
            place = str(windows.path(span.file)), f"{span.start:.3f}", f"{span.end:.3f}"
            return *place, self._label, span.score or None, clock_time(begins(span.file), span.start), verdict

        header = ("file", "start", "end", "label", "probability", "clock_time", "checked")
        table = self.folder.write_result(DETECTIONS, table_bytes([header, *(cells(*row) for row in rows)]))
        model = self.folder.write_result(MODEL_FILE, detector.model(self._archive.encoder, self._label))
        confirmed, unchecked = (sum(verdict == word for _, verdict in rows) for word in ("yes", ""))
        lines = [f"{len(rows):,} detections, {confirmed:,} of them confirmed: {table}"]
        if known := self._precision(unchecked):
            lines.append(
                f"Precision of the {unchecked:,} unchecked: about {known['share']:.0%} ({known['low']:.0%} to "
                f"{known['high']:.0%}), from {known['sample']} drawn at random."
            )
        return [*lines, f"The detector: {model}"]

    def _figures(self) -> dict[str, Any]:
        answered = _Places(answers := self._answers())
        unchecked = round(self._pool_scale * sum(not answered.verdict(span) for span in self._unchecked))
        return {
            "title": self._label,
            "confirmed": sum(present is True for _, present in answers),
            "unchecked": unchecked,
            "is_rough": self._pool_scale > 1,
            "precision": self._precision(unchecked),
            "is_sampling": self._is_sampling,
        }

    def _precision(self, unchecked: int) -> dict[str, Any] | None:
        """From no more draws than there are detections left: the last few are unlike the many that went before."""
        drawn = (each for each in reversed(self._own()) if each.clip.picked == "sample" and each.present is not None)
        return precision([each for each in drawn if self._span(each.clip)][: min(unchecked, _LATEST_SAMPLE)])

    def _ask_again(self, clip: Clip) -> None:
        self._exhausted_at = -1
        if self._span(clip):
            self.queue.insert(0, clip)

    def _progress(self) -> int:
        return len(self.folder.answers) + len(self.skipped)

    def _own(self) -> list[Answer]:
        name = plain_name(self._label)
        labels = {label for label in {each.clip.label for each in self.folder.answers} if plain_name(label) == name}
        return [answer for answer in self.folder.answers if answer.clip.label in labels]

    def _answers(self) -> list[tuple[Span, bool | None]]:
        return [(span, answer.present) for answer in self._own() if (span := self._span(answer.clip))]

    def _span(self, clip: Clip) -> Span | None:
        """None where its recording is gone, or is another by now."""
        if (file := self._files.get(clip.file)) is None:
            return None
        entry = self._windows.entries[file]
        is_same = entry.digest.startswith(clip.digest.removeprefix("#"))
        return Span(file, clip.start, entry.seconds if clip.end is None else clip.end) if is_same else None
