"""Any sound or video file as a stream of mono blocks."""

import math
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import av
import numpy as np

from esc_cli.audio.clock import start_time
from esc_cli.audio.containers import BIG_ENDIAN_WAV, CUT_CHECKS, Header, PlainBigEndianWav, read_header
from esc_cli.audio.recorders import TriggeredWav, proprietary_format, silence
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
_FILE_OPTIONS = {
    "format_whitelist": _CONTAINERS,
    "max_probe_packets": "1",  # FFmpeg would search all of a short WAV for another codec in disguise
}
# Before version 19, which needs Python 3.12, PyAV fails on a tag that is not UTF-8 unless told otherwise.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
_PIPE_OPTIONS = {"format_whitelist": _CONTAINERS, "ignore_length": "1", "analyzeduration": "100000"}

# Some options are for WAV alone, and the format is not known until the file is open.
warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)


class _StandardInput:
    """FFmpeg would read its own copy of the descriptor, and so never learn that Ctrl-C has ended the input."""

    magic = b""

    def read(self, size: int) -> bytes:
        data = os.read(0, size)
        self.magic += data[: 4 - len(self.magic)]
        return data


class Recording(Source):
    """An open sound file, or standard input."""

    def __init__(self, path: Path, channel: int | None = None) -> None:
        self.path = path
        self._container, self._stream, self._header = _open(path)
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
    def start_time(self) -> datetime | None:
        return None if self.path == STDIN else start_time(self.path)

    @property
    def declared_seconds(self) -> float | None:
        if self._triggered:
            return self._triggered.frames / self.rate
        stream = self._stream
        if stream.duration and stream.time_base:
            return float(stream.duration * stream.time_base)
        return self._container.duration / av.time_base if self._container.duration else None

    @cached_property
    def _triggered(self) -> TriggeredWav | None:
        codec = self._stream.codec_context
        if (self._header.magic, codec.name, codec.channels) != (b"RIFF", "pcm_s16le", 1):
            return None
        with _explained():
            return TriggeredWav.find(self.path, self._header, self.rate)

    def _can_reread(self) -> bool:
        return self.path != STDIN and self.path.is_file()

    def _reread(self) -> Iterator[Samples]:
        with Recording(self.path) as again:
            yield from again._clean_blocks()

    def _channel_blocks(self) -> Iterator[Samples]:
        with _explained():
            yield from self._triggered.blocks() if self._triggered else self._decoded_blocks()
            if self.frames_read and self._ends_early():
                self.damage = f"is cut short: it breaks off after {self.frames_read / self.rate:.3f} s"

    def _decoded_blocks(self) -> Iterator[Samples]:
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
                yield from silence(round(missing * self.rate), frame.layout.nb_channels)
            due, frame.pts = math.inf if time is None else time + frame.samples / frame.rate, None
            yield from _arrays(converter.resample(frame))
        yield from _arrays(converter.resample(None))

    def _frames(self) -> Iterator[av.AudioFrame]:
        decoder = codec = self._stream.codec_context
        if self._header.magic == BIG_ENDIAN_WAV and codec.name.endswith("le"):  # which FFmpeg takes for little-endian
            decoder = cast(av.AudioCodecContext, av.CodecContext.create(f"{codec.name[:-2]}be", "r"))
            decoder.sample_rate, decoder.layout = codec.rate, codec.layout
        try:
            for packet in self._container.demux(self._stream):
                try:
                    yield from decoder.decode(packet)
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
        if not self._can_reread():
            return False
        if kind in CUT_CHECKS:
            return CUT_CHECKS[kind](self.path)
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
        yield np.ndarray((frame.samples, frame.layout.nb_channels), np.float32, frame.planes[0])


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise AudioError("does not exist; check the path") from None
    except OSError as error:
        raise AudioError(f"cannot be opened: {error.strerror}") from None


def _open(path: Path) -> tuple[av.container.InputContainer, av.AudioStream, Header]:
    # An absolute path keeps FFmpeg from reading `20:23:00.wav` as a protocol.
    address: Any = _StandardInput() if path == STDIN else str(path.absolute())
    options, header, size = _PIPE_OPTIONS, Header(), 0
    with ExitStack() as on_failure:
        try:
            with _explained():
                if path != STDIN:
                    header, size = read_header(path), path.stat().st_size
                    # WAV's own packets are so small that their overhead dominates, but opening searches the first one.
                    options = _FILE_OPTIONS | {"max_size": str(2**17 if size > _LONG_FILE_BYTES else 2**14)}
                    options |= {"ignore_length": "1"} if header.is_stale else {}
                    if header.magic == BIG_ENDIAN_WAV and len(header.chunks.get(b"fmt ", b"")) > 16:
                        address = PlainBigEndianWav(path, header)
                container = on_failure.enter_context(av.open(address, "r", container_options=options, **_LENIENT_TAGS))
            stream = _usable_stream(container)
        except av.FFmpegError:
            if path.is_file() and not size:
                raise AudioError("is empty (0 bytes); copy or record it again") from None
            unknown = "is not sound in any known format, or its header is damaged"
            raise AudioError(proprietary_format(path, header) or unknown) from None
        on_failure.pop_all()
    return container, stream, Header(address.magic) if path == STDIN else header


def _usable_stream(container: av.container.InputContainer) -> av.AudioStream:
    """The track that a player would choose."""
    tracks = container.streams.audio
    if not tracks:
        raise AudioError("has no sound track")
    stream = next((track for track in tracks if track.disposition & av.stream.Disposition.default), tracks[0])
    codec = stream.codec_context
    if codec is None or not codec.rate or not codec.channels:
        raise av.InvalidDataError(0, "no decoder")
    if not MIN_RATE_HZ <= codec.rate <= MAX_RATE_HZ:
        raise AudioError(f"has a rate of {codec.rate:,} Hz; esc reads {MIN_RATE_HZ} to {MAX_RATE_HZ:,} Hz")
    if codec.channels > MAX_CHANNELS:
        raise AudioError(f"has {codec.channels} channels; esc reads up to {MAX_CHANNELS}")
    return stream
