"""The prepared store: `manifest.json`, and all segments' samples in one memory-mapped `audio.i16`."""

import json
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from esc_cli.audio.samples import Samples, join, resample
from esc_cli.errors import UsageError, require_known_format
from esc_cli.tasks import MultiLabel, SingleLabel

FORMAT = 3  # version 2 lacks segments' `absent`, and version 1 also `task` and `training_fold`
DATA_FOLDER = Path("data")
MANIFEST_FILE = "manifest.json"
AUDIO_FILE = "audio.i16"
FULL_SCALE = 32767


@dataclass(slots=True)
class Segment:
    file: str  # with `#t=start,end` where it is part of one
    labels: list[str]  # none for background, and for a clip that is only known to lack some classes
    group: str
    fold: int
    offset: int  # into the audio file, in samples
    length: int
    peak: float  # samples are stored with their peak at full scale, so that quiet sound loses nothing
    digest: str
    signature: str
    absent: list[str] = field(default_factory=list)  # classes that it is said not to hold

    @property
    def recording(self) -> str:
        return self.file.partition("#t=")[0]

    def judged_for(self, classes: list[str]) -> list[str]:
        """Those of `classes` that it is known to hold or to lack: all, unless it has only absent labels."""
        return classes if self.labels or not self.absent else [name for name in classes if name in self.absent]


@dataclass
class Store:
    folder: Path
    name: str
    sample_rate: int
    bandwidth_hz: int
    spectrum: list[float]  # the mean labelled clip's share of energy in equal bands up to half the rate
    fingerprint: str
    segments: list[Segment]
    task: str | None = None  # where the source says; otherwise the labels do
    training_fold: int | None = None  # an official training split, which is never held out

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / MANIFEST_FILE).is_file():
            step = f"Run: esc prepare {folder}" if folder.exists() else "It does not exist; see `esc prepare`."
            raise UsageError(f"{folder} is not prepared data. {step}")
        try:
            manifest = json.loads((folder / MANIFEST_FILE).read_bytes())
            require_known_format(f"The prepared data in {folder}", manifest.pop("format"), FORMAT)
            store = cls(folder, **{**manifest, "segments": [Segment(**row) for row in manifest["segments"]]})
            needed = 2 * max(segment.offset + segment.length for segment in store.segments)
            if (folder / AUDIO_FILE).stat().st_size >= needed:
                return store
        except (ValueError, KeyError, TypeError, FileNotFoundError):
            pass
        raise UsageError(f"The prepared data in {folder} is damaged. Delete the folder and prepare it again.")

    def manifest(self) -> str:
        values = {key.name: getattr(self, key.name) for key in fields(self) if key.name != "folder"}
        return json.dumps({"format": FORMAT, **values}, default=asdict)

    @cached_property
    def classes(self) -> list[str]:
        return sorted({label for segment in self.segments for label in segment.labels})

    @cached_property
    def folds(self) -> list[int]:
        """Those that can be tested on."""
        return sorted({segment.fold for segment in self.segments if segment.labels} - {self.training_fold})

    @property
    def can_hold_out(self) -> bool:
        return len(self.folds) > 1 or self.training_fold is not None

    @property
    def task_name(self) -> str:
        # Only a score for each class by itself can learn from a clip that was judged for some classes.
        by_class = any(len(s.labels) > 1 or not (s.labels or self.is_background(s)) for s in self.segments)
        return self.task or (MultiLabel if by_class else SingleLabel).name

    @property
    def has_background(self) -> bool:
        return any(map(self.is_background, self.segments))

    def is_background(self, segment: Segment) -> bool:
        """Whether it is known to hold none of the classes."""
        return not segment.labels and len(segment.judged_for(self.classes)) == len(self.classes)

    def lies_above(self, hz: float) -> bool:
        """Whether a model that hears no higher would miss most of the sound."""
        return self.share_above(hz) > 0.5

    def share_above(self, hz: float) -> float:
        edges = np.linspace(0, self.sample_rate / 2, len(self.spectrum) + 1)
        return 1 - float(np.interp(hz, edges, np.cumsum([0, *self.spectrum])))

    def samples(self, segment: Segment, rate: int | None = None, bandwidth_hz: int | None = None) -> Samples:
        stored = self._audio[segment.offset : segment.offset + segment.length]
        samples = stored * np.float32(segment.peak / FULL_SCALE)
        if bandwidth_hz is not None and bandwidth_hz >= self.bandwidth_hz:
            bandwidth_hz = None  # already limited; a second filter would dull the band's edge
        return join(resample([samples], self.sample_rate, rate or self.sample_rate, bandwidth_hz))

    @cached_property
    def _audio(self) -> NDArray[np.int16]:
        return np.asarray(np.memmap(self.folder / AUDIO_FILE, "<i2", mode="r"))


def find_store(folder: Path | None) -> Store:
    """The given prepared set, by path or by name, or else the only one under `data/`."""
    if folder is not None:
        by_name = DATA_FOLDER / folder
        is_name = not (folder / MANIFEST_FILE).is_file() and (by_name / MANIFEST_FILE).is_file()
        return Store.open(by_name if is_name else folder)
    found = sorted(path.parent for path in DATA_FOLDER.glob(f"[!.]*/{MANIFEST_FILE}"))
    if not found:
        raise UsageError("There is no prepared data here. Run `esc prepare` first, or give --data.")
    if len(found) > 1:
        raise UsageError("Several sets are prepared. Choose one:\n" + "\n".join(f"  --data {path}" for path in found))
    return Store.open(found[0])
