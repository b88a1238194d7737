"""Finding sound files in folders."""

import os
from collections.abc import Iterator
from pathlib import Path

_SUFFIXES = """
    .3gp .aac .ac3 .aif .aifc .aiff .amr .ape .au .avi .bwf .caf .flac .m4a .m4b .m4v .mka .mkv .mov .mp2
    .mp3 .mp4 .mts .oga .ogg .opus .rf64 .w64 .wav .wave .webm .wma .wv
"""
SOUND_SUFFIXES = frozenset(_SUFFIXES.split())
_SYSTEM_FOLDERS = ("__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information")


def visible_files(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file under a folder in name order, less hidden files and `._` sidecars. Links are followed."""
    real = folder.resolve()
    if real in _above:
        return
    try:
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
    except OSError:
        yield folder
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        if Path(entry.path).is_dir() if entry.is_symlink() else entry.is_dir():
            yield from visible_files(Path(entry.path), _above | {real})
        else:
            yield Path(entry.path)


def is_sound(path: Path) -> bool:
    return path.suffix.lower() in SOUND_SUFFIXES


def sound_files(folder: Path) -> list[Path]:
    """Folders that cannot be read are among them, so that opening one reports it."""
    return [path for path in visible_files(folder) if is_sound(path) or path.is_dir()]
