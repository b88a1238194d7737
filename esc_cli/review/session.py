"""A review in progress, apart from its page: the questions that wait, and answering them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from threading import RLock
from typing import Any

from esc_cli.errors import EscError, UsageError
from esc_cli.evaluation.intervals import binomial_interval
from esc_cli.labels.record import UNIDENTIFIED, plain_name
from esc_cli.review.folder import WORDS, Answer, Clip, ReviewFolder, as_cell

LONGEST_LABEL = 100

_CORRECTED = "corrected"
_AHEAD = 4  # clips that the page loads in advance
_RECENT = 6


class StaleError(EscError):
    """The page asked about something that is no longer so, as when another tab was quicker."""


def checked_label(label: str) -> str:
    if not (label := as_cell(label)) or len(label) > LONGEST_LABEL or re.search(r"[;|]|,(?! )", label):
        raise UsageError(f"A label has 1 to {LONGEST_LABEL} characters, without ; or | or a comma between words.")
    if plain_name(label) == UNIDENTIFIED:
        raise UsageError(f"{UNIDENTIFIED} stands for the lack of a label. Give another.")
    return label


def precision(sample: Sequence[Answer]) -> dict[str, Any] | None:
    """Of a random sample, with its 95% interval."""
    if not (sure := [answer.present for answer in sample if answer.present is not None]):
        return None
    low, high = binomial_interval(share := sum(sure) / len(sure), len(sure))
    return {"share": share, "low": low, "high": high, "sample": len(sure)}


def _is_correction(first: Answer, second: Answer) -> bool:
    """Whether two rows are one answer. A table that was sorted by hand may have parted them."""
    return second.clip.picked == _CORRECTED and replace(first.clip, label=second.clip.label).id == second.clip.id


class Session(ABC):
    """May be shared between threads."""

    def __init__(self, folder: ReviewFolder) -> None:
        self.folder, self.queue, self.skipped = folder, list[Clip](), dict[str, Clip]()
        self._lock, self._revision = RLock(), 0

    @abstractmethod
    def recording(self, clip: Clip) -> tuple[Path, bool]:
        """Its file, and whether that is known to be damaged."""

    @abstractmethod
    def choose(self, choice: str) -> None:
        """Change what is asked about."""

    @abstractmethod
    def finish(self) -> list[str]:
        """Write the results, and describe them."""

    @abstractmethod
    def _figures(self) -> dict[str, Any]: ...

    @property
    def wants_more(self) -> bool:
        return False

    def refill(self) -> None:  # noqa: B027
        """Add questions. It may take a while, and answering goes on meanwhile."""

    def waiting(self, clip_id: str) -> Clip:
        with self._lock:
            if not (clip := next((clip for clip in self.queue if clip.id == clip_id), None)):
                raise StaleError("That clip was already dealt with, perhaps in another tab. This is the next one.")
            return clip

    def answer(self, clip_id: str, present: bool | None, other_label: str | None = None) -> None:
        """With `other_label`, the clip is of that class instead."""
        with self._changing():
            clip = self.waiting(clip_id)
            is_named = clip.label != UNIDENTIFIED
            if not is_named and present is not None and other_label is None:
                raise UsageError("This sound has no class to say yes or no to. Give it a label, or say unsure.")
            new = [Answer(clip, present)]
            if other_label is not None:
                other = replace(clip, label=self._spelled(checked_label(other_label)), picked=_CORRECTED)
                earlier = next((answer for answer in self.folder.answers if answer.clip.id == other.id), None)
                if earlier and not earlier.present:
                    raise UsageError(f"You answered {WORDS[earlier.present]} to '{other.label}' for this very stretch.")
                new = [Answer(clip, other.id == clip.id if is_named else None)]
                if not earlier and other.id != clip.id:
                    new.append(Answer(other, True))
            self.folder.save([*self.folder.answers, *new])
            self._dismiss({answer.clip.id for answer in new})

    def skip(self, clip_id: str) -> None:
        """Until the next start, and with nothing written."""
        with self._changing():
            self.skipped[clip_id] = self.waiting(clip_id)
            self._dismiss({clip_id})

    def undo(self, clip_id: str) -> None:
        with self._changing():
            answers = self.folder.answers
            if not answers or answers[-1].clip.id != clip_id:
                raise StaleError("The last answer is another now, perhaps from another tab. Nothing was undone.")
            kept = len(answers) - (2 if len(answers) > 1 and _is_correction(*answers[-2:]) else 1)
            self.folder.save(answers[:kept])
            self._ask_again(answers[kept].clip)

    def state(self) -> dict[str, Any]:
        def described(clip: Clip) -> dict[str, Any]:
            place = {"file": clip.file, "start": clip.start, "end": clip.end}
            return {"id": clip.id, **place, "label": clip.label, "is_named": clip.label != UNIDENTIFIED}

        with self._lock:
            rows = self.folder.answers
            named = {id(one) for one, two in pairwise(rows) if one.present is None and _is_correction(one, two)}
            answers = [each for each in rows if id(each) not in named]  # who gave a sound its label was not unsure
            return {
                "revision": self._revision,
                "queue": list(map(described, self.queue[:_AHEAD])),
                "recent": [described(each.clip) | {"verdict": WORDS[each.present]} for each in answers[-_RECENT:]],
                "counts": {word: sum(each.present is value for each in answers) for value, word in WORDS.items()},
                "working": self.wants_more,
                "table": str(self.folder.labels),
                **self._figures(),
            }

    def _ask_again(self, clip: Clip) -> None:
        self.queue.insert(0, clip)

    def _spelled(self, label: str) -> str:
        """As the class is already known, if it is."""
        known = (clip.label for clip in (*self.queue, *(answer.clip for answer in self.folder.answers)))
        return next((name for name in dict.fromkeys(known) if plain_name(name) == plain_name(label)), label)

    def _dismiss(self, ids: set[str]) -> None:
        self.queue = [clip for clip in self.queue if clip.id not in ids]

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            self._revision += 1
            if self.folder.reload():
                self._dismiss({answer.clip.id for answer in self.folder.answers})
            yield
