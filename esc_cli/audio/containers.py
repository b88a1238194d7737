"""What WAV, CAF and Ogg files say of themselves, where FFmpeg does not pass it on.

It quietly shortens a cut file, stops where a stale header says, and skips recorders' own chunks.
"""

import struct
from dataclasses import dataclass, field
from pathlib import Path

BIG_ENDIAN_WAV = b"RIFX"

_PLACEHOLDERS = (range(0x7FFF_0000, 0x8001_0000), range(0xFFFF_0000, 2**32), range(64))  # of unfinished headers
_WAVE64_SIZES = range(64, 2**62)
_EXTENSIBLE_TAG = b"\xff\xfe"  # big-endian; the real tag then begins a GUID
_PADDING = 64
_TRAILER = 2**14  # some recorders leave their notes outside the declared size
_MAX_CHUNKS, _MAX_CHUNK_BYTES = 64, 2**16

_CAF_FILE_HEADER = 8
_CAF_CHUNK_HEADER = struct.Struct(">4sq")  # its kind, and its size: -1 where the sound runs to the file's end

_OGG_MARK = b"OggS\0"
_OGG_HEADER = 27  # bytes; the last counts the segment sizes that follow
_OGG_LONGEST_PAGE = _OGG_HEADER + 255 + 255**2


@dataclass(frozen=True)
class Header:
    """Of any file. All but `magic` is empty unless it is a WAV; Wave64 has `declared_bytes` too."""

    magic: bytes = b""
    declared_bytes: int | None = None  # of the whole file
    is_stale: bool = False  # the recorder lost power, and sound runs on past the size that it last wrote
    data: range = range(0)  # the samples' place in the file
    chunks: dict[bytes, bytes] = field(default_factory=dict)  # the others, by kind


def read_header(path: Path) -> Header:
    if not path.is_file():  # a pipe can be read only once
        return Header()
    length = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(36).ljust(36)
        magic, is_wav = start[:4], start[:4] in (b"RIFF", b"RF64", BIG_ENDIAN_WAV) and start[8:12] == b"WAVE"
        chunk_header = struct.Struct(">4sI" if magic == BIG_ENDIAN_WAV else "<4sI")
        declared = None
        if magic == b"riff" and (whole := int.from_bytes(start[16:24], "little")) in _WAVE64_SIZES:
            declared = whole
        elif is_wav:
            size = int.from_bytes(start[20:28], "little") if magic == b"RF64" else chunk_header.unpack(start[:8])[1]
            declared = None if any(size in sizes for sizes in _PLACEHOLDERS) else size + 8
        is_stale = False
        if declared and length >= declared + _TRAILER:
            file.seek(declared)
            is_stale = not file.read(4).upper().startswith((b"ID3", b"LIST", b"JUNK"))
        place, data, chunks = 12, range(0), dict[bytes, bytes]()
        for _ in range(_MAX_CHUNKS if is_wav else 0):
            if place + chunk_header.size > length:
                break
            file.seek(place)
            kind, size = chunk_header.unpack(file.read(chunk_header.size))
            place += chunk_header.size
            if kind == b"data":
                size = int.from_bytes(start[28:36], "little") if magic == b"RF64" else size
                size = length if is_stale or not declared else size
                data = range(place, min(place + size, length))
            else:
                chunks[kind] = chunks.get(kind, b"") + file.read(min(size, _MAX_CHUNK_BYTES))
            place += size + size % 2
    return Header(magic, declared, is_stale, data, chunks)


class PlainBigEndianWav:
    """A big-endian WAV with the extension to its format left out. SoX writes one, and FFmpeg refuses it."""

    def __init__(self, path: Path, header: Header) -> None:
        form = header.chunks[b"fmt "]
        tag = max(form[24:28], default=0).to_bytes(2) if form.startswith(_EXTENSIBLE_TAG) else form[:2]
        size = min(len(header.data), 2**32 - 37)
        fields = (BIG_ENDIAN_WAV, 36 + size, b"WAVEfmt ", 16, tag + form[2:16], b"data", size)
        self._path, self._head, self._unread = path, struct.pack(">4sI8sI16s4sI", *fields), header.data

    def read(self, size: int) -> bytes:
        head, self._head = self._head[:size], self._head[size:]
        part, self._unread = self._unread[: size - len(head)], self._unread[size - len(head) :]
        with self._path.open("rb") as file:
            file.seek(part.start)
            return head + file.read(len(part))


def wav_is_cut(path: Path) -> bool:
    declared = read_header(path).declared_bytes
    return declared is not None and path.stat().st_size + _PADDING < declared


def caf_is_cut(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(_CAF_FILE_HEADER)
        while len(header := file.read(_CAF_CHUNK_HEADER.size)) == _CAF_CHUNK_HEADER.size:
            kind, size = _CAF_CHUNK_HEADER.unpack(header)
            if kind == b"data" or size < 0:
                return file.tell() + int(size) > path.stat().st_size
            file.seek(file.tell() + size)
    return False


def ogg_is_cut(path: Path) -> bool:
    """Ogg declares no length, and many recorders never set its end-of-stream flag. Its last page gives it away."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _OGG_LONGEST_PAGE))
        _, mark, rest = file.read().rpartition(_OGG_MARK)
    page = mark + rest
    if not mark or len(page) < _OGG_HEADER:
        return bool(mark)
    sizes_end = _OGG_HEADER + page[_OGG_HEADER - 1]
    return len(page) < sizes_end + sum(page[_OGG_HEADER:sizes_end])


CUT_CHECKS = {"wav": wav_is_cut, "w64": wav_is_cut, "caf": caf_is_cut, "ogg": ogg_is_cut}  # by FFmpeg's names
