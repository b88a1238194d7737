"""Ogg declares no length, so FFmpeg takes a cut file for a short one. Its last page gives it away."""

from pathlib import Path

_MARK = b"OggS\0"
_HEADER = 27  # bytes; the last counts the segment sizes that follow
_LONGEST_PAGE = _HEADER + 255 + 255**2


def is_cut(path: Path) -> bool:
    """Not by the end-of-stream flag, which many recorders never set."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LONGEST_PAGE))
        _, mark, rest = file.read().rpartition(_MARK)
    page = mark + rest
    if not mark or len(page) < _HEADER:
        return bool(mark)
    sizes_end = _HEADER + page[_HEADER - 1]
    return len(page) < sizes_end + sum(page[_HEADER:sizes_end])
