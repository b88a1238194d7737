"""The prepared store: labels in `manifest.json`, and samples in memory-mapped audio files that never change."""

import json
import re
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from esc_cli.audio.samples import Samples, join, resample
from esc_cli.errors import UsageError, require_known_format
from esc_cli.tasks import MultiLabel, SingleLabel

FORMAT = 3  # version 2 lacks segments' `absent`, times and `shard`, and version 1 also `task` and `training_fold`
DATA_FOLDER = Path("data")
MANIFEST_FILE = "manifest.json"
EARLIER_FOLDER = "earlier"  # the manifests that were replaced, by fingerprint
FULL_SCALE = 32767


@dataclass(slots=True)
class Segment:
    recording: str
    labels: list[str]  # none for background, and for a clip that is only known to lack some classes
    group: str
    fold: int
    offset: int  # into its shard, in samples
    length: int
    peak: float  # samples are stored with their peak at full scale, so that quiet sound loses nothing
    digest: str
    signature: str
    absent: list[str] = field(default_factory=list)  # classes that it is said not to hold
    start: float = 0.0
    end: float | None = None  # None for a whole recording
    shard: int = 0

    @property
    def file(self) -> str:
        return span_name(self.recording, self.start, self.end)

    @property
    def cluster(self) -> str:
        """Segments that share one are not independent trials."""
        return self.group or self.recording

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
    def open(cls, folder: Path, manifest_file: Path | str = MANIFEST_FILE) -> Self:
        if not (folder / manifest_file).is_file():
            step = f"Run: esc prepare {folder}" if folder.exists() else "It does not exist; see `esc prepare`."
            raise UsageError(f"{folder} is not prepared data. {step}")
        try:
            manifest = json.loads((folder / manifest_file).read_bytes())
            require_known_format(f"The prepared data in {folder}", manifest.pop("format"), FORMAT)
            store = cls(folder, **{**manifest, "segments": list(map(_segment, manifest["segments"]))})
            if store.segments and all(s.offset + s.length <= len(store._audio[s.shard]) for s in store.segments):
                return store
        except (ValueError, KeyError, TypeError, FileNotFoundError):
            pass
        raise UsageError(f"The prepared data in {folder} is damaged. Delete the folder and prepare it again.")

    def as_of(self, fingerprint: object) -> Self:
        """As it was when it had that fingerprint. If it never had it, as it is."""
        earlier = {path.stem: path.relative_to(self.folder) for path in self.folder.glob(f"{EARLIER_FOLDER}/*.json")}
        found = fingerprint != self.fingerprint and earlier.get(str(fingerprint))
        return self.open(self.folder, found) if found else self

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
        stored = self._audio[segment.shard][segment.offset : segment.offset + segment.length]
        samples = stored * np.float32(segment.peak / FULL_SCALE)
        if bandwidth_hz is not None and bandwidth_hz >= self.bandwidth_hz:
            bandwidth_hz = None  # already limited; a second filter would dull the band's edge
        return join(resample([samples], self.sample_rate, rate or self.sample_rate, bandwidth_hz))

    @cached_property
    def _audio(self) -> dict[int, NDArray[np.int16]]:
        shards = {segment.shard for segment in self.segments}
        return {shard: np.asarray(np.memmap(shard_file(self.folder, shard), "<i2", mode="r")) for shard in shards}


def shard_file(folder: Path, shard: int) -> Path:
    return folder / f"audio{shard or ''}.i16"


def span_name(recording: str, start: float, end: float | None) -> str:
    """As reports show it."""
    return recording if end is None else f"{recording}#t={start:.3f},{end:.3f}"


def _segment(row: dict[str, Any]) -> Segment:
    if "file" in row:  # versions 1 and 2 wrote the times into the name
        span = re.fullmatch(r"(.*)#t=([\d.]+),([\d.]+)", name := row.pop("file"), re.DOTALL)
        row |= {"recording": span[1], "start": float(span[2]), "end": float(span[3])} if span else {"recording": name}
    return Segment(**row)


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
