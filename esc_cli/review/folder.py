"""A review's folder: what it is about, and the answers, as a label table that is on disk after each one."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from esc_cli.errors import UsageError, require_known_format
from esc_cli.files import clear_drafts, file_digest, write_bytes, write_text
from esc_cli.labels.read import annotate
from esc_cli.labels.record import plain_name
from esc_cli.labels.table import read_table, tidy
from esc_cli.progress import Meter
from esc_cli.runs import MODEL_FILE
from esc_cli.spreadsheet import csv_line

FORMAT = 1
SETTINGS, LABELS, DETECTIONS = "review.json", "labels.csv", "detections.csv"
VERDICTS: dict[str, bool | None] = {"yes": True, "no": False, "unsure": None}
WORDS = {present: word for word, present in VERDICTS.items()}

_COLUMNS = ("file", "start", "end", "label", "present")
_OWN_COLUMNS = ("picked", "digest")


@dataclass(frozen=True)
class Clip:
    """A question: is this class heard in this stretch?"""

    file: str  # as the table has it
    start: float
    end: float | None
    label: str
    picked: str = ""  # why it is asked
    digest: str = ""  # of the recording, after a # that keeps a spreadsheet from taking it for a number

    @cached_property
    def id(self) -> str:
        times = [f"{time or 0:.3f}" for time in (self.start, self.end)]
        return hashlib.sha256(ascii((self.file, *times, plain_name(self.label))).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Answer:
    clip: Clip
    present: bool | None


def as_cell(name: str) -> str:
    """A name as it comes back from a table."""
    return tidy(name.encode(errors="backslashreplace").decode())


def table_bytes(rows: Sequence[Sequence[object]]) -> bytes:
    text = "".join(csv_line(*row) for row in rows)
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "backslashreplace")  # Excel needs the mark


class ReviewFolder:
    """The table is the only record of the answers, so it may be corrected by hand, even during a review."""

    def __init__(self, path: Path, subject: str, meter: Meter) -> None:
        self.path, self.labels, self._meter = path, path / LABELS, meter
        self.answers: list[Answer] = []
        self._seen: bytes | None = None
        self.settings: dict[str, Any] = {"format": FORMAT, "subject": subject}
        if (path / SETTINGS).exists():
            try:
                self.settings = json.loads((path / SETTINGS).read_bytes())
                require_known_format(f"The review in {path}", self.settings["format"], FORMAT)
                earlier = self.settings["subject"]
            except (KeyError, TypeError, ValueError):
                raise UsageError(f"{path / SETTINGS} is damaged. Move {LABELS} away, and delete {path}.") from None
            if plain_name(earlier) != plain_name(subject):
                raise UsageError(f"{path} holds the review of '{earlier}'. Choose another --out.")
        elif path.exists() and any(not entry.name.startswith(".") for entry in path.iterdir()):
            raise UsageError(f"{path} holds files, and is no review. Choose another --out.")
        self.reload()

    def clear_drafts(self) -> None:
        for name in (SETTINGS, LABELS, DETECTIONS, MODEL_FILE):
            clear_drafts(self.path / name)

    def remember(self, **settings: object) -> None:
        write_text(self.path / SETTINGS, json.dumps(self.settings | settings, indent=2) + "\n")
        self.settings |= settings

    def reload(self) -> bool:
        """Take in what somebody else wrote to the table, and say whether there was any."""
        if not self.labels.exists() or (content := self.labels.read_bytes()) == self._seen:
            return False
        rows = read_table(self.labels, {name: [name] for name in _COLUMNS}, {name: [name] for name in _OWN_COLUMNS})
        self.answers = [
            Answer(Clip(each.file, each.start, each.end, each.label, row["picked"], row["digest"]), each.present)
            for row, each in zip(rows, annotate(rows, lambda row: [row["label"]]), strict=True)
        ]
        self._seen = content
        return True

    def save(self, answers: list[Answer]) -> None:
        """If this fails, they do not count."""
        if self.labels.exists() and self._seen != _table(self.answers):
            self._keep_copy(self.labels)
        write_bytes(self.labels, content := _table(answers))
        self.answers, self._seen = answers, content

    def write_result(self, name: str, content: bytes) -> Path:
        target, written = self.path / name, self.settings.get("written", {})
        digests = [hashlib.sha256(content).hexdigest()]
        if target.exists():
            if (earlier := file_digest(target)) in written.get(name, []):
                digests.append(earlier)
            else:
                self._keep_copy(target)
        # Both beforehand, so that after a kill neither is taken for somebody's edit.
        self.remember(written=written | {name: digests})
        write_bytes(target, content)
        return target

    def _keep_copy(self, file: Path) -> None:
        content, copies = file.read_bytes(), (file.with_stem(f"{file.stem}-edited{number}") for number in count(1))
        copy = next(path for path in copies if not path.exists() or path.read_bytes() == content)
        if not copy.exists():
            write_bytes(copy, content)
        self._meter.say(f"{file} was edited, and esc now writes it again. Your version is kept as {copy}")


def _table(answers: list[Answer]) -> bytes:
    def row(clip: Clip, present: bool | None) -> Sequence[object]:
        end = "" if clip.end is None else f"{clip.end:.3f}"
        return clip.file, f"{clip.start:.3f}", end, clip.label, WORDS[present], clip.picked, clip.digest

    return table_bytes([_COLUMNS + _OWN_COLUMNS, *(row(answer.clip, answer.present) for answer in answers)])
