"""Which recorder each file came from, and where in that recorder's time it lies."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from itertools import pairwise
from pathlib import Path

from esc_cli.inference.classifier import Prediction

JITTER_SECONDS = 2.0  # names give a start to the second, so files that follow on may seem this far apart

_MOST_PARALLEL = 4  # more files at one time are pieces of a recording that have all kept its start
_DATED_FOLDER = re.compile(r"(19|20)\d\d([-_.]?[01]\d([-_.]?[0-3]\d([-_T ]?[\d:-]+)?)?)?")
_MONTH_OR_DAY = re.compile(r"[0-3]?\d")
_FROM_THE_DATE = re.compile(r"[\W_]*(?<!\d)((19|20)\d\d\D?\d\d\D?\d\d|\d{6}[_T-]?\d{6}).*")


@dataclass(frozen=True)
class Entry:
    file: str
    found: Prediction  # without its log


@dataclass(frozen=True)
class Placed:
    file: str
    found: Prediction
    start: float  # seconds from the timeline's origin
    repeated: float  # seconds at its start that an earlier file also holds

    @property
    def end(self) -> float:
        return self.start + self.found.duration


@dataclass(frozen=True)
class Gap:
    start: float
    seconds: float


@dataclass
class Timeline:
    """One recorder's files in order. Without a clock they lie end to end."""

    name: str
    origin: datetime | None  # a midnight
    files: list[Placed] = field(default_factory=list)
    end: float = 0.0

    @property
    def start(self) -> float:
        return self.files[0].start

    def clock(self, seconds: float) -> datetime | None:
        return self.origin and self.origin + timedelta(seconds=round(seconds, 3))

    def gaps(self) -> Iterator[Gap]:
        reached = self.start
        for file in self.files:
            if file.start - reached > JITTER_SECONDS:
                yield Gap(reached, file.start - reached)
            reached = max(reached, file.end)

    def take(self, entry: Entry) -> bool:
        """Unless it mostly repeats time that is here already: it is then another microphone's."""
        began, duration = entry.found.start_time, entry.found.duration
        start = (began - self.origin).total_seconds() if began and self.origin else self.end
        repeated = min(duration, max(0, self.end - start))
        if repeated > duration / 2:
            return False
        self.files.append(Placed(entry.file, entry.found, start, repeated))
        self.end = max(self.end, start + duration)
        return True


def common_folder(files: Sequence[str]) -> Path:
    folders = {os.path.abspath(Path(file).parent) for file in files}  # noqa: PTH100, as links keep their own names
    # Folders on different drives have nothing in common.
    return Path(os.path.commonpath(folders)) if len({Path(folder).anchor for folder in folders}) == 1 else Path()


def short_name(file: str | Path, root: Path) -> str:
    path = Path(os.path.abspath(file))  # noqa: PTH100
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def timelines(entries: Sequence[Entry]) -> list[Timeline]:
    folders: dict[Path, list[Entry]] = defaultdict(list)
    for entry in entries:
        folder = Path(os.path.abspath(entry.file)).parent  # noqa: PTH100
        folders[_undated(folder) if entry.found.start_time else folder].append(entry)
    root, found = common_folder([str(folder / "file") for folder in folders]), []
    for folder, own in sorted(folders.items()):
        name = folder.name if folder == root else short_name(folder, root)
        placed, unclocked = [], [entry for entry in own if not entry.found.start_time]
        for prefix, clocked in _by_prefix([entry for entry in own if entry.found.start_time]).items():
            parallel = _parallel(f"{name}, {prefix}" if prefix else name, clocked)
            placed += parallel or []
            unclocked += [] if parallel else clocked
        found += placed
        if unclocked:
            found.append(Timeline(f"{name} (no clock)" if placed else name, None))
            for entry in unclocked:
                found[-1].take(entry)
    return found


def _undated(folder: Path) -> Path:
    """Recorders start a folder for each day, as `20240425` or `2024/04/25`."""
    dated = folder
    while _MONTH_OR_DAY.fullmatch(dated.name):
        dated = dated.parent
    is_date = _DATED_FOLDER.fullmatch(dated.name) and (dated == folder or len(dated.name) < len("20240425"))
    return _undated(dated.parent) if is_date else folder


def _began(entry: Entry) -> datetime:
    return entry.found.start_time or datetime.min


def _by_prefix(entries: list[Entry]) -> dict[str, list[Entry]]:
    """What stands before the date names the recorder, as in `SMA01_20240425_202300`, unless it counts the files."""
    groups: dict[str, list[Entry]] = defaultdict(list)
    entries = sorted(entries, key=_began)
    for entry in entries:
        prefix, is_dated = _FROM_THE_DATE.subn("", Path(entry.file).stem)
        groups[prefix if is_dated else ""].append(entry)
    if len(groups) > 1 and (
        len(groups) < len(entries)
        or any((_began(b) - _began(a)).total_seconds() < a.found.duration / 2 for a, b in pairwise(entries))
    ):
        return dict(sorted(groups.items()))
    return {"": entries} if entries else {}


def _parallel(name: str, entries: list[Entry]) -> list[Timeline] | None:
    """As few timelines as hold these files, or None if their clock cannot be believed."""
    origin = datetime.combine(_began(entries[0]), time())
    found = [Timeline(name, origin)]
    for entry in entries:
        if not any(timeline.take(entry) for timeline in found):
            if len(found) == _MOST_PARALLEL:
                return None
            found.append(Timeline(f"{name} (overlapping files, set {len(found) + 1})", origin))
            found[-1].take(entry)
    return found
