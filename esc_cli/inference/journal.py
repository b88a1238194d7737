"""What a batch has finished, kept beside its output so that the same command can carry on after a kill."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from esc_cli.audio.levels import Log
from esc_cli.errors import UsageError
from esc_cli.files import atomic, exclusive, file_digest, writing_to
from esc_cli.inference.formats import Outcome

JOURNAL_SUFFIX = ".journal"


class Journal:
    """A line of JSON for each file scored, and two for each output written. Only their places are held in memory."""

    def __init__(self, file: BinaryIO, out: Path, settings: dict[str, object]) -> None:
        self._file, self._out = file, out
        self._places: dict[str, tuple[list[int] | None, int]] = {}
        self._digests: set[str] = set()  # of what esc wrote, or was about to
        settings = json.loads(json.dumps(settings))
        file.seek(0)
        place, stored, was_finished = 0, settings, False
        for line in file:
            try:
                entry = json.loads(line if line.endswith(b"\n") else b"")
            except ValueError:
                break  # the kill came in mid-line
            stored = entry.get("settings", stored)
            self._digests.update(entry.get("draft", []), entry.get("output", []))
            was_finished |= "output" in entry
            if "outcome" in entry:
                self._places[entry["outcome"]["file"]] = (entry["stamp"], place)
            place += len(line)
        if self._holds_other_work():
            raise UsageError(f"{out} exists, and is not as esc predict left it. Choose another --out, or delete it.")
        if stored.get("format") == "Table" and settings.get("format") in ("Json", "Tsv"):
            stored["format"] = settings["format"]  # 1.0 wrote the terminal's table under those names
        changed = ", ".join(key for key in settings if settings[key] != stored.get(key))
        if changed and out.exists():
            raise UsageError(f"{out} was made with another {changed}. Choose another --out, or delete it.")
        if changed and self._places and not was_finished:
            raise UsageError(
                f"{out} was begun with another {changed}. Repeat that command to finish it, "
                f"choose another --out, or delete {file.name} to start again."
            )
        # Deleting a finished output asks for a fresh start.
        if changed or (was_finished and not out.exists()):
            place, self._places = 0, {}
        file.truncate(place)
        if not place:
            self._append({"settings": settings})

    def has(self, file: str) -> bool:
        """Whether the file was scored, and has not changed since."""
        return file in self._places and self._places[file][0] is not None and self._places[file][0] == stamp(file)

    def has_tried(self, file: str) -> bool:
        return file in self._places

    def take_over(self, other: "Journal") -> None:
        """Move all of its results here."""
        for file, (known, _) in other._places.items():
            self.record(other.recall(file), known)
        other._file.close()  # Windows deletes no open file
        Path(other._file.name).unlink()

    def results_other_than(self, files: list[str]) -> list[str]:
        present = {file for file in files if stamp(file)}
        return sorted({file for file, (known, _) in self._places.items() if known} - present)

    def recall(self, file: str) -> Outcome:
        self._file.seek(self._places[file][1])
        entry = json.loads(self._file.readline())
        return Outcome.from_record(entry["outcome"], Log.from_record(entry["log"]) if "log" in entry else None)

    def record(self, outcome: Outcome, stamp_before: list[int] | None) -> None:
        # A failure may pass, as when a card is pushed back in, so it is always tried again.
        known = None if outcome.error else stamp_before
        self._places[outcome.file] = (known, self._file.seek(0, os.SEEK_END))
        log = outcome.prediction.log if outcome.prediction else None
        self._append({"stamp": known, "outcome": outcome.to_record(), **({"log": log.to_record()} if log else {})})

    @contextmanager
    def output(self) -> Iterator[Path]:
        """A draft that becomes the output, and is remembered as esc's own."""
        with atomic(self._out) as draft:
            yield draft
            if self._holds_other_work():
                raise UsageError(f"{self._out} was changed while esc worked. Move it away, and repeat the command.")
            self._digests.add(digest := file_digest(draft))
            self._append({"draft": [digest]})
        # Only now, or a kill in between would look like a finished output that was deleted.
        self._append({"output": [digest]})

    def _holds_other_work(self) -> bool:
        return self._out.exists() and self._out.stat().st_size > 0 and file_digest(self._out) not in self._digests

    def _append(self, entry: dict[str, object]) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(json.dumps(entry).encode() + b"\n")
        self._file.flush()


@contextmanager
def open_journal(out: Path, settings: dict[str, object], files: list[str], wait: bool = False) -> Iterator[Journal]:
    if out.exists() and not out.is_file():
        raise UsageError(f"--out {out} is not a file. Name a file, or leave --out out to print.")
    with writing_to(out), exclusive(out, wait), out.with_name(f".{out.name}{JOURNAL_SUFFIX}").open("a+b") as file:
        journal = Journal(file, out, settings)
        if out.exists() and (lost := journal.results_other_than(files)):
            raise UsageError(
                f"{out} holds results for {len(lost):,} file(s) that are gone or not among these, such as {lost[0]}. "
                "Choose another --out, or delete it."
            )
        yield journal


def stamp(file: str) -> list[int] | None:
    try:
        status = Path(file).stat()
    except OSError:
        return None
    return None if file == "-" else [status.st_size, status.st_mtime_ns]
