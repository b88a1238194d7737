"""Field recorders' own ways of storing sound."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from esc_cli.audio.containers import Header
from esc_cli.audio.find import PROPRIETARY
from esc_cli.audio.samples import Samples
from esc_cli.audio.source import BLOCK_FRAMES

_W4V_FORMAT_TAG, _WAC_MAGIC = b"AW", b"WAac"
_UNIT_BYTES, _UNIT_FRAMES, _COUNT_BITS = 512, 256, 32
_LONGEST_SILENCE_SECONDS = 86_400  # longer than an AudioMoth's longest file


def proprietary_format(path: Path, header: Header) -> str | None:
    """Why the file cannot be read, if it is in a recorder's own format, whatever its name."""
    suffix = ".wac" if header.magic == _WAC_MAGIC else path.suffix.lower()
    suffix = ".w4v" if header.chunks.get(b"fmt ", b"").startswith(_W4V_FORMAT_TAG) else suffix
    if suffix not in PROPRIETARY:
        return None
    name, converter = PROPRIETARY[suffix]
    return f"is in {name} format, which esc cannot read; convert it to WAV with {converter}"


class TriggeredWav:
    """An AudioMoth's triggered recording, in which a marker stands for each silence.

    A marker is a 512-byte unit, aligned to the file. Its first 32 samples are ±1: the bits, lowest first, of the
    number of units that it replaces. The rest are zeros.
    """

    def __init__(self, path: Path, data: range, silences: dict[int, int]) -> None:
        self._path, self._data = path, data
        self._silences = silences  # a marker's place in the file, and the frames that it stands for
        self.frames = len(data) // 2 + sum(frames - _UNIT_FRAMES for frames in silences.values())

    @classmethod
    def find(cls, path: Path, header: Header, rate: int) -> "TriggeredWav | None":
        """For a 16-bit mono WAV. Others' files are not searched, as a fade into silence can look like a marker."""
        if not header.data or not (b"AudioMoth" in header.chunks.get(b"LIST", b"") or path.stem.endswith("T")):
            return None
        silences = {}
        with path.open("rb") as file:
            first = file.seek(header.data.start + -header.data.start % _UNIT_BYTES)
            for place in range(first, header.data.stop, 8 * BLOCK_FRAMES):
                read = file.read(min(8 * BLOCK_FRAMES, header.data.stop - place))
                units = np.frombuffer(read, "<i2", len(read) // _UNIT_BYTES * _UNIT_FRAMES).reshape(-1, _UNIT_FRAMES)
                for index in np.flatnonzero((np.abs(units[:, 0]) == 1) & (units[:, _COUNT_BITS] == 0)).tolist():
                    bits, rest = units[index, :_COUNT_BITS], units[index, _COUNT_BITS:]
                    if not rest.any() and (np.abs(bits) == 1).all():
                        frames = _UNIT_FRAMES * int.from_bytes(np.packbits(bits > 0, bitorder="little"), "little")
                        if 0 < frames <= _LONGEST_SILENCE_SECONDS * rate:
                            silences[place + index * _UNIT_BYTES] = frames
        return cls(path, header.data, silences) if silences else None

    def blocks(self) -> Iterator[Samples]:
        """Of [frames, 1], with the silences put back."""
        start = self._data.start
        with self._path.open("rb") as file:
            for marker, frames in [*self._silences.items(), (self._data.stop, 0)]:
                file.seek(start)
                for left in range((marker - start) // 2, 0, -BLOCK_FRAMES):
                    yield np.frombuffer(file.read(2 * min(left, BLOCK_FRAMES)), "<i2")[:, None] / np.float32(2**15)
                yield from silence(frames, 1)
                start = marker + _UNIT_BYTES


def silence(frames: int, channels: int) -> Iterator[Samples]:
    for left in range(frames, 0, -BLOCK_FRAMES):
        yield np.zeros((min(left, BLOCK_FRAMES), channels), np.float32)
