"""What a source holds, before any sound is decoded."""

import math
import unicodedata
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath

from esc_cli.audio.decode import Recording
from esc_cli.audio.find import PROPRIETARY, SOUND_SUFFIXES, sound_files
from esc_cli.audio.windows import CLIP_SECONDS
from esc_cli.errors import AudioError, UsageError
from esc_cli.labels.table import tidy

_PIECE_SECONDS = 10

_Parts = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Clip:
    """A file, or a stretch of one. With no `labels` and nothing `absent`, it is background."""

    path: Path
    name: str  # as reports show it
    labels: tuple[str, ...]
    start: float = 0.0
    end: float | None = None
    group: str = ""  # clips of one group share a fold
    fold: int | None = None
    absent: tuple[str, ...] = ()  # classes that it is said not to hold


@dataclass
class Findings:
    """What the user should know, by kind. Failures are inputs that could not be used in full."""

    failures: list[str] = field(default_factory=list)
    remarks: dict[str, list[str]] = field(default_factory=dict)

    def remark(self, kind: str, *details: str) -> None:
        self.remarks.setdefault(kind, []).extend(details)


@dataclass
class Listing:
    clips: list[Clip]
    benchmark: str | None = None
    sample_rate: int | None = None  # that the benchmark's paper uses
    task: str | None = None
    training_fold: int | None = None


def piece_edges(start: float, end: float) -> list[float]:
    """A long stretch becomes equal pieces, so that every segment can be scored as one clip."""
    count = math.ceil((end - start) / _PIECE_SECONDS) if end - start > CLIP_SECONDS else 1
    return [*(start + (end - start) * index / count for index in range(count)), end]


def recording_seconds(path: Path) -> float:
    """From its header, where that says."""
    with Recording(path) as recording:
        return recording.declared_seconds or sum(map(len, recording.blocks())) / recording.rate


class FileIndex:
    """Finds the sound file that a table means, whatever the slashes, letter case or extension."""

    def __init__(self, root: Path) -> None:
        self.root, self.files = root, sound_files(root)
        self._by_name = {self.name(path): path for path in self.files}
        self._seconds: dict[Path, float | None] = {}

    def name(self, path: Path) -> str:
        return "/".join(path.parts[len(self.root.parts) :]) if path.is_relative_to(self.root) else str(path)

    def beside(self, path: Path) -> list[Path]:
        """The sound files in its folder."""
        return self._by_folder.get(path.parent, [])

    def seconds(self, path: Path) -> float | None:
        if path not in self._seconds:
            self._seconds[path] = None
            with suppress(AudioError):  # reported when it is decoded
                self._seconds[path] = recording_seconds(path)
        return self._seconds[path]

    def find(self, written: str, where: str) -> Path | None:
        if found := self._by_name.get(written) or self._by_name.get(written.replace("\\", "/")):
            return found
        if Path(written).is_absolute() and Path(written).is_file():
            return Path(written)
        # Either path may hold more leading folders than the other, but those that both hold must agree.
        parts, (whole, endings) = _parts(written), self._by_parts
        fits = endings.get(parts) or next((whole[end] for end in _endings(parts) if end in whole), [])
        suffix = PureWindowsPath(written).suffix.lower()
        readable = [path for path in fits if path.suffix.lower() not in PROPRIETARY]
        best = [path for path in fits if path.suffix.lower() == suffix] or readable or fits
        if len(best) > 1:
            choices = " or ".join(self.name(path) for path in best[:3])
            raise UsageError(f"{where}: '{written}' could be {choices}. Write its full name, with its folder.")
        return best[0] if best else None

    @cached_property
    def _by_parts(self) -> tuple[dict[_Parts, list[Path]], dict[_Parts, list[Path]]]:
        """Files by their whole path, and by each of its endings."""
        whole: dict[_Parts, list[Path]] = defaultdict(list)
        endings: dict[_Parts, list[Path]] = defaultdict(list)
        for name, path in self._by_name.items():
            whole[parts := _parts(name)].append(path)
            for ending in _endings(parts):
                endings[ending].append(path)
        return whole, endings

    @cached_property
    def _by_folder(self) -> dict[Path, list[Path]]:
        folders = defaultdict(list)
        for path in self.files:
            folders[path.parent].append(path)
        return folders


def _parts(written: str) -> _Parts:
    path = PureWindowsPath(unicodedata.normalize("NFC", tidy(written)).casefold())
    return (path.with_suffix("") if path.suffix in SOUND_SUFFIXES else path).parts


def _endings(parts: _Parts) -> list[_Parts]:
    """Longest first."""
    return [parts[first:] for first in range(len(parts))]
