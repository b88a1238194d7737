"""Finding sound files in folders."""

import os
from collections.abc import Iterator
from pathlib import Path

_SUFFIXES = """
    .3gp .aac .ac3 .aif .aifc .aiff .amr .ape .au .avi .bwf .caf .flac .m4a .m4b .m4v .mka .mkv .mov .mp2
    .mp3 .mp4 .mts .oga .ogg .opus .rf64 .w64 .wav .wave .webm .wma .wv
"""
# These are listed although they cannot be read, so that opening one names it: the format, and what converts it.
PROPRIETARY = {
    ".w4v": ("Wildlife Acoustics' W4V", "Kaleidoscope"),
    ".wac": ("Wildlife Acoustics' WAC", "Kaleidoscope"),
    ".sud": ("SoundTrap's SUD", "SoundTrap Host"),
}
SOUND_SUFFIXES = frozenset([*_SUFFIXES.split(), *PROPRIETARY])
_SYSTEM_FOLDERS = ("__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information")


def visible_files(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file under a folder in name order, less hidden files and `._` sidecars. Links are followed.

    Pipes, sockets and devices hold no recording, and opening one may wait for ever.
    """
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
        path = Path(entry.path)
        kind = path if entry.is_symlink() else entry
        if kind.is_dir():
            yield from visible_files(path, _above | {real})
        elif kind.is_file() or not path.exists():  # a broken link is reported when it is opened
            yield path


def is_sound(path: Path) -> bool:
    return path.suffix.lower() in SOUND_SUFFIXES


def sound_files(folder: Path) -> list[Path]:
    """Folders that cannot be read are among them, so that opening one reports it."""
    return [path for path in visible_files(folder) if is_sound(path) or path.is_dir()]
