"""What a CAF file's chunks promise. FFmpeg quietly shortens a cut one."""

import struct
from pathlib import Path

_FILE_HEADER = 8
_CHUNK_HEADER = struct.Struct(">4sq")  # its kind, and its size: -1 where the sound runs to the file's end


def is_cut(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(_FILE_HEADER)
        while len(header := file.read(_CHUNK_HEADER.size)) == _CHUNK_HEADER.size:
            kind, size = _CHUNK_HEADER.unpack(header)
            if kind == b"data" or size < 0:
                return file.tell() + int(size) > path.stat().st_size
            file.seek(file.tell() + size)
    return False
