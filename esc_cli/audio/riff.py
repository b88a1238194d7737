"""What a WAV or Wave64 header promises. FFmpeg quietly shortens a cut file, and stops where a stale header says."""

import struct
from pathlib import Path

_PLACEHOLDERS = (range(0x7FFF_0000, 0x8001_0000), range(0xFFFF_0000, 2**32), range(64))  # of unfinished headers
_WAVE64_SIZES = range(64, 2**62)
_PADDING = 64
_TRAILER = 2**14  # some recorders leave their notes outside the declared size


def is_cut(path: Path) -> bool:
    declared = _declared_bytes(path)
    return declared is not None and path.stat().st_size + _PADDING < declared


def has_stale_header(path: Path) -> bool:
    """The recorder lost power, and sound runs on past the size that it last wrote."""
    declared = _declared_bytes(path)
    if declared is None or path.stat().st_size < declared + _TRAILER:
        return False
    with path.open("rb") as file:
        file.seek(declared)
        return not file.read(4).upper().startswith((b"ID3", b"LIST", b"JUNK"))


def _declared_bytes(path: Path) -> int | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        header = file.read(28).ljust(28)
    if header.startswith(b"riff"):  # Wave64, whose size counts the whole file
        whole = int.from_bytes(header[16:24], "little", signed=True)
        return whole if whole in _WAVE64_SIZES else None
    magic, size, form, _, _, long_size = struct.unpack("<4sI4s4sIQ", header)
    size = {b"RIFF": size, b"RF64": long_size}.get(magic) if form == b"WAVE" else None
    return None if size is None or any(size in sizes for sizes in _PLACEHOLDERS) else int(size) + 8
