"""Any sound or video file as a stream of mono blocks."""

import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import av
import numpy as np

from esc_cli.audio import caf, ogg, riff
from esc_cli.audio.samples import Samples
from esc_cli.audio.source import BLOCK_FRAMES, MAX_CHANNELS, Source
from esc_cli.errors import AudioError

STDIN = Path("-")
MAX_RATE_HZ = 1_536_000
MIN_RATE_HZ = 100

_LIVE_BLOCK_FRAMES = 2**12
_LONG_FILE_BYTES = 2**23
_GAP_SECONDS = (0.25, 3600)  # shorter jumps in a file's timestamps are jitter; longer ones, nonsense
# Not FFmpeg's playlists: one named .wav could otherwise have it read other files, or the network.
_CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,voc,w64,wav,wv"
)
_CUT_CHECKS = {"wav": riff.is_cut, "w64": riff.is_cut, "caf": caf.is_cut, "ogg": ogg.is_cut}
_FILE_OPTIONS = {
    "format_whitelist": _CONTAINERS,
    "max_probe_packets": "1",  # FFmpeg would search all of a short WAV for another codec in disguise
}
# Before version 19, which needs Python 3.12, PyAV fails on a tag that is not UTF-8 unless told otherwise.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
_PIPE_OPTIONS = {"format_whitelist": _CONTAINERS, "ignore_length": "1", "analyzeduration": "100000"}

# Some options are for WAV alone, and the format is not known until the file is open.
warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)


class Recording(Source):
    """An open sound file, or standard input."""

    def __init__(self, path: Path, channel: int | None = None) -> None:
        self.path = path
        self._container = _open(path)
        try:
            self._stream = _usable_stream(self._container)
        except AudioError:
            self._container.close()
            raise
        super().__init__(self._stream.codec_context.rate, channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    @property
    def source_rate(self) -> int:
        """The rate of what was encoded. Opus always decodes at 48 kHz, but its header remembers."""
        header = self._stream.codec_context.extradata or b""
        if header.startswith(b"OpusHead") and len(header) >= 16:
            return min(int.from_bytes(header[12:16], "little") or self.rate, self.rate)
        return self.rate

    @property
    def declared_seconds(self) -> float | None:
        stream = self._stream
        if stream.duration and stream.time_base:
            return float(stream.duration * stream.time_base)
        return self._container.duration / av.time_base if self._container.duration else None

    def _channel_blocks(self) -> Iterator[Samples]:
        """Blocks of [frames, channels]. Joined files may change their format midway."""
        size = _LIVE_BLOCK_FRAMES if self.path == STDIN else BLOCK_FRAMES
        converter, converting, due = av.AudioResampler(), None, math.inf
        for frame in self._frames():
            form, time = (frame.format.name, frame.layout.name, frame.rate), frame.time
            missing = time - due if time is not None and _GAP_SECONDS[0] < time - due < _GAP_SECONDS[1] else 0
            if form != converting or missing:
                yield from _arrays(converter.resample(None))
                converter, converting = av.AudioResampler("flt", rate=self.rate, frame_size=size), form
            if missing:
                # Silence in its place keeps every later time true.
                self._note(f"is damaged: {missing:.1f} s are missing at {self.frames_read / self.rate:.3f} s")
                for left in range(round(missing * self.rate), 0, -size):
                    yield np.zeros((min(left, size), frame.layout.nb_channels), np.float32)
            due, frame.pts = math.inf if time is None else time + frame.samples / frame.rate, None
            yield from _arrays(converter.resample(frame))
        yield from _arrays(converter.resample(None))
        if self.frames_read and self._ends_early():
            self.damage = f"is cut short: it breaks off after {self.frames_read / self.rate:.3f} s"

    def _frames(self) -> Iterator[av.AudioFrame]:
        try:
            for packet in self._container.demux(self._stream):
                try:
                    yield from self._stream.decode(packet)
                except av.FFmpegError:
                    # Where two MP3s were joined, their tags lie between the frames.
                    if not bytes(packet).startswith((b"ID3", b"TAG")):
                        self._note("is damaged: part of it does not decode, so later times may be early")
        except av.error.PatchWelcomeError:
            self._note("changes its sample rate or channels midway, and was read only that far")
        except av.FFmpegError as error:
            self._note(f"is damaged: reading stopped early ({error.strerror})")

    def _ends_early(self) -> bool:
        kind, declared = self._container.format.name, self.declared_seconds or 0
        if self.path == STDIN or not self.path.is_file():
            return False
        if kind in _CUT_CHECKS:
            return _CUT_CHECKS[kind](self.path)
        # An MP3's duration is either its header's word, or a guess that fits the file's size.
        claims_more = (
            kind == "mp3"
            and declared * (self._stream.codec_context.bit_rate or 0) / 8 > 1.02 * self.path.stat().st_size
        )
        return (
            kind in ("flac", "aiff", "au") or "mp4" in kind or claims_more
        ) and self.frames_read / self.rate < declared - 0.25


def _arrays(frames: list[av.AudioFrame]) -> Iterator[Samples]:
    for frame in frames:  # a view, where `to_ndarray` would copy
        yield np.ndarray((frame.samples, frame.layout.nb_channels), np.float32, frame.planes[0])  # type: ignore[arg-type]


def _open(path: Path) -> av.container.InputContainer:
    # An absolute path keeps FFmpeg from reading `20:23:00.wav` as a protocol.
    address, options = ("pipe:0", _PIPE_OPTIONS) if path == STDIN else (str(path.absolute()), _FILE_OPTIONS)
    try:
        if path != STDIN:
            # WAV's own packets are so small that their overhead dominates, but opening searches the whole first one.
            options = options | {"max_size": str(2**17 if path.stat().st_size > _LONG_FILE_BYTES else 2**14)}
            options |= {"ignore_length": "1"} if riff.has_stale_header(path) else {}
        opened: av.container.InputContainer = av.open(address, "r", container_options=options, **_LENIENT_TAGS)
        return opened
    except FileNotFoundError:
        raise AudioError("does not exist; check the path") from None
    except OSError as error:
        raise AudioError(f"cannot be opened: {error.strerror}") from None
    except av.FFmpegError:
        if path.is_file() and not path.stat().st_size:
            raise AudioError("is empty (0 bytes); copy or record it again") from None
        raise AudioError("is not sound in any known format, or its header is damaged") from None


def _usable_stream(container: av.container.InputContainer) -> av.AudioStream:
    if not container.streams.audio:
        raise AudioError("has no sound track")
    stream = container.streams.audio[0]
    codec = stream.codec_context
    if codec is None or not codec.rate or not codec.channels:
        raise AudioError("is not sound in any known format, or its header is damaged")
    if not MIN_RATE_HZ <= codec.rate <= MAX_RATE_HZ:
        raise AudioError(f"has a rate of {codec.rate:,} Hz; esc reads {MIN_RATE_HZ} to {MAX_RATE_HZ:,} Hz")
    if codec.channels > MAX_CHANNELS:
        raise AudioError(f"has {codec.channels} channels; esc reads up to {MAX_CHANNELS}")
    return stream
