"""Decoding a listing's clips into the store's audio file, on every core and in flat memory."""

import hashlib
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Lock
from typing import BinaryIO

import numpy as np

from esc_cli.audio.decode import Recording
from esc_cli.audio.samples import Samples, cut_spans, resample, sounding_span
from esc_cli.audio.signature import FRAME_SECONDS, signature
from esc_cli.audio.spectrum import power_frames
from esc_cli.data.listing import Clip, Findings, piece_edges, recording_seconds
from esc_cli.data.store import FULL_SCALE, Segment
from esc_cli.errors import AudioError
from esc_cli.parallel import ordered_map
from esc_cli.progress import Meter

NO_FOLD = -1

_SPECTRUM_BANDS = 64
_SHORT_SECONDS = 0.1
_MUCH_HIGHER = 5  # 96 kHz in a 20 kHz benchmark is usual; ultrasound among birds is not
_CLIPPED_SHARE = 0.01
_END_SLACK_SECONDS = 0.5
_FILES_PROBED = 9  # of each class


@dataclass
class _Ingested:
    segments: list[Segment] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)
    spectrum: Samples = field(default_factory=lambda: np.zeros(_SPECTRUM_BANDS, np.float32))


def usual_rate(clips: list[Clip]) -> int | None:
    """The highest of the classes' median rates, so that bats filed among birds keep their calls."""
    by_class: dict[str, dict[Path, None]] = defaultdict(dict)
    for clip in clips:
        for label in clip.labels:
            by_class[label][clip.path] = None
    medians = []
    for paths in by_class.values():
        if rates := list(filter(None, map(_source_rate, list(paths)[:: len(paths) // _FILES_PROBED + 1]))):
            medians.append(statistics.median_low(rates))
    return max(medians, default=None)


def _source_rate(path: Path) -> int | None:
    try:
        with Recording(path) as recording:
            return recording.source_rate
    except AudioError:
        return None  # reported when it is decoded


class Ingester:
    def __init__(self, audio: BinaryIO, rate: int, bandwidth_hz: int) -> None:
        self.audio, self.rate, self.bandwidth_hz = audio, rate, bandwidth_hz
        self._writing = Lock()

    def run(self, clips: list[Clip], findings: Findings, meter: Meter) -> tuple[list[Segment], list[float]]:
        """The segments in the listing's order, and their mean spectrum."""
        by_file = defaultdict(list)
        for clip in clips:
            by_file[clip.path].append(clip)
        meter.start("Decoding", len(by_file))
        segments, spectrum = [], np.zeros(_SPECTRUM_BANDS)
        for done in ordered_map(self._ingest_file, by_file.values()):
            segments += done.segments
            spectrum += done.spectrum
            findings.failures += done.findings.failures
            for kind, details in done.findings.remarks.items():
                findings.remark(kind, *details)
            meter.advance()
        return segments, (spectrum / (spectrum.sum() or 1)).round(6).tolist()

    def _ingest_file(self, clips: list[Clip]) -> _Ingested:
        done, name = _Ingested(), clips[0].name
        try:
            with Recording(clips[0].path) as recording:
                seconds = recording.declared_seconds or recording_seconds(recording.path)
                pieces = sorted((piece for clip in clips for piece in _pieces(clip, seconds)), key=lambda p: p.start)
                spans = [
                    (round(p.start * self.rate), round((1e12 if p.end is None else p.end) * self.rate)) for p in pieces
                ]
                blocks = resample(recording.blocks(), recording.rate, self.rate, self.bandwidth_hz)
                for piece, samples in zip(pieces, cut_spans(blocks, spans), strict=True):
                    self._store(piece, samples, done)
                if recording.source_rate > _MUCH_HIGHER * 2 * self.bandwidth_hz:
                    done.findings.remark(
                        f"Recorded at a far higher rate, and cut off at {self.bandwidth_hz:,} Hz", name
                    )
                if recording.damage:
                    done.findings.failures.append(f"{name} {recording.damage}; the rest of it is used")
        except AudioError as error:
            done.findings.failures.append(f"{name} {error}")
        return done

    def _store(self, clip: Clip, samples: Samples, done: _Ingested) -> None:
        name = clip.name
        if clip.start or clip.end is not None:
            name += f"#t={clip.start:.3f},{clip.start + len(samples) / self.rate if clip.end is None else clip.end:.3f}"
        if not len(samples):
            if clip.labels or clip.absent:
                done.findings.failures.append(f"{name} holds no sound: it is empty, or lies past the file's end")
            return
        if clip.end is not None and clip.start + len(samples) / self.rate < clip.end - _END_SLACK_SECONDS:
            done.findings.remark("Cut, as they run past their file's end", name)
        samples = samples[sounding_span(samples)]
        if not len(samples):
            done.findings.remark("Silent, so left out", name)
            return
        magnitude = np.abs(samples)
        peak = float(magnitude.max())
        if len(samples) < _SHORT_SECONDS * self.rate:
            if not clip.labels and not clip.absent:
                return
            done.findings.remark(f"Shorter than {_SHORT_SECONDS} s", name)
        if np.count_nonzero(magnitude > 0.99) > _CLIPPED_SHARE * len(samples):
            done.findings.remark("Clipped", name)
        scaled = samples / np.float32(peak)
        stored = np.rint(scaled * FULL_SCALE).astype("<i2")
        frame = 2 * round(FRAME_SECONDS * self.rate / 2)
        power = power_frames(scaled, frame, frame // 2)
        if clip.labels:
            done.spectrum += _energy_shares(power)
        with self._writing:
            offset = self.audio.tell() // 2
            self.audio.write(stored.data)
        digest = hashlib.sha256(stored.data).hexdigest()[:24]
        fold = NO_FOLD if clip.fold is None else clip.fold
        done.segments.append(
            Segment(
                name,
                list(clip.labels),
                clip.group,
                fold,
                offset,
                len(stored),
                peak,
                digest,
                signature(power, self.rate),
                list(clip.absent),
            )
        )


def _pieces(clip: Clip, file_seconds: float) -> Iterator[Clip]:
    starts = piece_edges(clip.start, min(file_seconds, math.inf if clip.end is None else clip.end))[:-1]
    for start, end in zip(starts, [*starts[1:], clip.end], strict=True):
        yield replace(clip, start=start, end=end)


def _energy_shares(power: Samples) -> Samples:
    """Of one clip, by band. The lowest bins are left out: wind and handling would swamp any call."""
    cumulative = np.cumsum([0, 0, 0, *power.sum(0)[2:]])
    at_edges = np.interp(np.linspace(0, power.shape[1], _SPECTRUM_BANDS + 1), np.arange(len(cumulative)), cumulative)
    return np.asarray(np.diff(at_edges) / (cumulative[-1] or 1), np.float32)
