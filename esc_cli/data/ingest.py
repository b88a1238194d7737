"""Decoding clips into the store, on every core and in flat memory. What it holds already is known by content."""

import hashlib
import json
import math
import statistics
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import count
from pathlib import Path
from threading import Lock
from typing import BinaryIO, NamedTuple, Self

import numpy as np

from esc_cli.audio.decode import Recording
from esc_cli.audio.samples import Samples, cut_spans, resample, sounding_span
from esc_cli.audio.signature import FRAME_SECONDS, signature
from esc_cli.audio.spectrum import power_frames
from esc_cli.data.benchmarks import SAMPLE_RATE
from esc_cli.data.clips import Clip, Findings, Listing, piece_edges, recording_seconds
from esc_cli.data.store import FULL_SCALE, Segment, Store, shard_file, span_name
from esc_cli.errors import AudioError
from esc_cli.files import atomic, file_digest, write_text
from esc_cli.parallel import ordered_map
from esc_cli.progress import Meter

NO_FOLD = -1
DECODED_FILE = "decoded-1.json"  # raise its number whenever the same file would decode to other samples

_SPECTRUM_BANDS = 64
_SHORT_SECONDS = 0.1
_MUCH_HIGHER = 5  # 96 kHz in a 20 kHz benchmark is usual; ultrasound among birds is not
_CLIPPED_SHARE = 0.01
_END_SLACK_SECONDS = 0.5
_FILES_PROBED = 9  # of each class

_Pieces = list[tuple[str, Clip]]  # in order of time, each with its key in `_Decoded.sounds`


class _Sound(NamedTuple):
    """What a span of a recording decodes to, whatever its labels."""

    untrimmed_length: int
    length: int = 0
    peak: float = 0.0
    digest: str = ""
    signature: str = ""
    is_clipped: bool = False
    spectrum: str = ""  # float16 in hexadecimal
    shard: int = 0
    offset: int = 0


@dataclass
class _Decoded:
    seconds: float
    source_rate: int
    damage: str | None = None
    sounds: dict[str, _Sound] = field(default_factory=dict)  # by rate, bandwidth and span


class Ingester:
    """Adds a shard to `folder` with the sound that it lacks, and gathers `segments` in the clips' order."""

    def __init__(self, folder: Path, listing: Listing, existing: Store | None, findings: Findings) -> None:
        self.folder, self.clips, self.findings = folder, listing.clips, findings
        self.segments: list[Segment] = []
        self.spectrum = np.zeros(_SPECTRUM_BANDS)
        self._decoded: dict[str, _Decoded] = {}
        with suppress(OSError, ValueError):  # without it, everything is decoded again
            for digest, row in json.loads((folder / DECODED_FILE).read_bytes()).items():
                sounds = {span: _Sound(*sound) for span, sound in row.pop("sounds").items()}
                self._decoded[digest] = _Decoded(**row, sounds=sounds)
        self._places = {s.digest: (s.shard, s.offset) for s in (existing.segments if existing else ())}
        self._shard = next(shard for shard in count() if not shard_file(folder, shard).exists())
        self._writing = Lock()
        self._key = cache(lambda path: f"{file_digest(path)} {path.name}")  # recorders' quirks depend on the name
        source_rate = self._usual_rate()
        self.rate = listing.sample_rate or source_rate
        self.bandwidth_hz = min(self.rate, source_rate) // 2

    def run(self, meter: Meter) -> Self:
        by_file = defaultdict(list)
        for clip in self.clips:
            by_file[clip.path].append(clip)
        meter.start("Decoding", len(by_file))
        with atomic(shard := shard_file(self.folder, self._shard)) as draft, draft.open("wb") as audio:
            for name, known, pieces, error in ordered_map(partial(self._read, audio), by_file.values()):
                for key, piece in pieces:
                    if known and key in known.sounds:
                        self._add_segment(piece, known.sounds[key])
                if known and known.source_rate > _MUCH_HIGHER * 2 * self.bandwidth_hz:
                    remark = f"Recorded at a far higher rate, and cut off at {self.bandwidth_hz:,} Hz"
                    self.findings.remark(remark, name)
                if error := error or (known and known.damage and f"{known.damage}; the rest of it is used") or "":
                    self.findings.failures.append(f"{name} {error}")
                meter.advance()
        if not shard.stat().st_size:
            shard.unlink()
        write_text(self.folder / DECODED_FILE, json.dumps(self._decoded, default=vars))
        return self

    def _usual_rate(self) -> int:
        """The highest of the classes' median rates, so that bats filed among birds keep their calls."""
        by_class: dict[str, dict[Path, None]] = defaultdict(dict)
        for clip in self.clips:
            for label in clip.labels:
                by_class[label][clip.path] = None
        rates = defaultdict(list)
        for label, paths in by_class.items():
            for path in list(paths)[:: len(paths) // _FILES_PROBED + 1]:
                with suppress(AudioError):  # reported when it is decoded
                    if known := self._known(path):
                        rates[label].append(known.source_rate)
                        continue
                    with Recording(path) as recording:
                        rates[label].append(recording.source_rate)
        return max(map(statistics.median_low, rates.values()), default=SAMPLE_RATE)

    def _known(self, path: Path) -> _Decoded | None:
        with suppress(OSError):  # reported when it is decoded
            return self._decoded.get(self._key(path))
        return None

    def _pieces(self, clips: list[Clip], seconds: float) -> _Pieces:
        pieces = []
        for clip in clips:
            starts = piece_edges(clip.start, min(seconds, math.inf if clip.end is None else clip.end))[:-1]
            pieces += [replace(clip, start=a, end=b) for a, b in zip(starts, [*starts[1:], clip.end], strict=True)]
        pieces.sort(key=lambda piece: piece.start)
        return [(f"{self.rate} {self.bandwidth_hz} {piece.start} {piece.end}", piece) for piece in pieces]

    def _read(self, audio: BinaryIO, clips: list[Clip]) -> tuple[str, _Decoded | None, _Pieces, str]:
        """A file's name, its sound as far as it could be decoded, its pieces, and any error."""
        path, name, known = clips[0].path, clips[0].name, self._known(clips[0].path)
        pieces = self._pieces(clips, known.seconds) if known else []
        if known and all(key in known.sounds for key, _ in pieces):
            return name, known, pieces, ""
        try:
            with Recording(path) as recording:
                known = known or _Decoded(recording.declared_seconds or recording_seconds(path), recording.source_rate)
                pieces = self._pieces(clips, known.seconds)
                times = ((piece.start, 1e12 if piece.end is None else piece.end) for _, piece in pieces)
                spans = [(round(start * self.rate), round(end * self.rate)) for start, end in times]
                blocks = resample(recording.blocks(), recording.rate, self.rate, self.bandwidth_hz)
                for (key, _), samples in zip(pieces, cut_spans(blocks, spans), strict=True):
                    known.sounds[key] = known.sounds.get(key) or self._write(audio, samples)
                known.damage = recording.damage or known.damage
        except AudioError as error:
            return name, known, pieces, str(error)
        self._decoded[self._key(path)] = known
        return name, known, pieces, ""

    def _write(self, audio: BinaryIO, untrimmed: Samples) -> _Sound:
        if not len(untrimmed) or not len(samples := untrimmed[sounding_span(untrimmed)]):
            return _Sound(len(untrimmed))
        magnitude = np.abs(samples)
        peak = float(magnitude.max())
        is_clipped = bool(np.count_nonzero(magnitude > 0.99) > _CLIPPED_SHARE * len(samples))
        scaled = samples / np.float32(peak)
        stored = np.rint(scaled * FULL_SCALE).astype("<i2")
        digest = hashlib.sha256(stored.data).hexdigest()[:24]
        with self._writing:
            if digest not in self._places:
                self._places[digest] = self._shard, audio.tell() // 2
                audio.write(stored.data)
        frame = 2 * round(FRAME_SECONDS * self.rate / 2)
        power = power_frames(scaled, frame, frame // 2)
        sketch, spectrum = signature(power, self.rate), _energy_shares(power).astype("<f2").tobytes().hex()
        return _Sound(len(untrimmed), len(stored), peak, digest, sketch, is_clipped, spectrum, *self._places[digest])

    def _add_segment(self, clip: Clip, sound: _Sound) -> None:
        heard_until = clip.start + sound.untrimmed_length / self.rate
        end = heard_until if clip.start and clip.end is None else clip.end
        name, findings = span_name(clip.name, clip.start, end), self.findings
        if not sound.untrimmed_length:
            if clip.labels or clip.absent:
                findings.failures.append(f"{name} holds no sound: it is empty, or lies past the file's end")
            return
        if end is not None and heard_until < end - _END_SLACK_SECONDS:
            findings.remark("Cut, as they run past their file's end", name)
        if not sound.length:
            findings.remark("Silent, so left out", name)
            return
        if sound.length < _SHORT_SECONDS * self.rate:
            if not clip.labels and not clip.absent:
                return
            findings.remark(f"Shorter than {_SHORT_SECONDS} s", name)
        if sound.is_clipped:
            findings.remark("Clipped", name)
        if clip.labels:
            self.spectrum += np.frombuffer(bytes.fromhex(sound.spectrum), "<f2")
        labels, fold = list(clip.labels), NO_FOLD if clip.fold is None else clip.fold
        stored = (sound.offset, sound.length, sound.peak, sound.digest, sound.signature)
        segment = Segment(clip.name, labels, clip.group, fold, *stored, list(clip.absent), clip.start, end, sound.shard)
        self.segments.append(segment)


def _energy_shares(power: Samples) -> Samples:
    """Of one clip, by band. The lowest bins are left out: wind and handling would swamp any call."""
    cumulative = np.cumsum([0, 0, 0, *power.sum(0)[2:]])
    at_edges = np.interp(np.linspace(0, power.shape[1], _SPECTRUM_BANDS + 1), np.arange(len(cumulative)), cumulative)
    return np.asarray(np.diff(at_edges) / (cumulative[-1] or 1), np.float32)
