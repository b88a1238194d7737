"""What a source holds, before any sound is decoded."""

import math
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from esc_cli.audio.find import SOUND_SUFFIXES, sound_files
from esc_cli.audio.windows import CLIP_SECONDS
from esc_cli.errors import UsageError
from esc_cli.labels.table import tidy

_PIECE_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Clip:
    """A file, or a stretch of one. No labels means background."""

    path: Path
    name: str  # as reports show it
    labels: tuple[str, ...]
    start: float = 0.0
    end: float | None = None
    group: str = ""  # clips of one group share a fold
    fold: int | None = None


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


class FileIndex:
    """Finds the sound file that a table means, whatever the slashes, letter case or extension."""

    def __init__(self, root: Path) -> None:
        self.root, self.files = root, sound_files(root)
        self._by_stem: dict[str, list[tuple[list[str], Path]]] = defaultdict(list)
        self._by_name = {self.name(path): path for path in self.files}
        for name, path in self._by_name.items():
            *folders, stem = _parts(name)
            self._by_stem[stem].append((folders, path))

    def name(self, path: Path) -> str:
        return "/".join(path.parts[len(self.root.parts) :]) if path.is_relative_to(self.root) else str(path)

    def find(self, written: str, where: str) -> Path | None:
        if written in self._by_name:
            return self._by_name[written]
        if Path(written).is_absolute() and Path(written).is_file():
            return Path(written)
        *folders, stem = _parts(written) or [""]
        suffix = PureWindowsPath(written).suffix.lower()
        # Either path may hold more leading folders than the other, but those that both hold must agree.
        fits = {
            path: (min(len(own), len(folders)), path.suffix.lower() == suffix)
            for own, path in self._by_stem.get(stem, ())
            if all(a == b for a, b in zip(reversed(own), reversed(folders), strict=False))
        }
        best = [path for path, fit in fits.items() if fit == max(fits.values())]
        if len(best) > 1:
            choices = " or ".join(self.name(path) for path in best[:3])
            raise UsageError(f"{where}: '{written}' could be {choices}. Write its full name, with its folder.")
        return best[0] if best else None


def _parts(written: str) -> list[str]:
    path = PureWindowsPath(unicodedata.normalize("NFC", tidy(written)).casefold())
    return list((path.with_suffix("") if path.suffix in SOUND_SUFFIXES else path).parts)
