"""Labels and origins that files' paths give: a folder for each class, and the names of cut-out clips."""

import hashlib
import re
from pathlib import Path

from esc_cli.files import safe_name
from esc_cli.labels.record import UNIDENTIFIED, Annotation, split_folds

_BIRDNET_BACKGROUND = ("noise", "other", "background", "silence")
# Not anchored at its end, so that a converted or renamed copy, or a clip cut from a clip, still names its source.
_CUT_CLIP = re.compile(r"(.+?)-([0-9a-f]{6})_\d+[._]\d{3}s_p\d[._]\d\d")


def read_folders(files: list[str]) -> tuple[list[Annotation], bool]:
    """From paths such as `owl/1.wav`, `fold2/owl/1.wav` or `train/owl/1.wav`, and whether they are of the last kind."""
    paths = [file.split("/")[:-1] for file in files]
    tops = {folders[0] for folders in paths if folders}
    numbered = {top: int(match[1]) for top in tops if (match := re.fullmatch(r"(?i)fold[ _-]?(\d{1,6})", top))}
    folds = numbered if len(numbered) == len(tops) else split_folds(tops)
    if {folders[0] for folders in paths if len(folders) > 1} != tops:
        folds = {}  # with no class folders inside, `train` is a sound
    depth = 1 if folds else 0
    classes = [folders[depth] if len(folders) > depth else "" for folders in paths]
    meanings = _meanings(set(classes)) | {safe_name(UNIDENTIFIED): [("", True)]}  # clips that are yet to be sorted
    annotations = [
        Annotation(file, label, present=present, where=file, fold=folds.get(file.partition("/")[0]))
        for file, folder in zip(files, classes, strict=True)
        for label, present in meanings[folder]
    ]
    return annotations, bool(folds) and not numbered


def _meanings(folders: set[str]) -> dict[str, list[tuple[str, bool]]]:
    """In BirdNET's layout, `owl,fox` holds both, `-owl` is not owl, and `Noise` is background."""
    parts = {folder: [part.strip() for part in folder.split(",") if part.strip()] for folder in folders}
    names = {part.casefold() for folder in folders for part in parts[folder]}
    alone = {folder.casefold() for folder in folders}

    def shows_birdnet(folder: str) -> bool:
        if folder.startswith("-"):
            return folder[1:].casefold() in names
        # "Wind, light" is one name, even beside "Wind".
        enough = all if ", " in folder else any
        return len(parts[folder]) > 1 and enough(part.casefold() in alone for part in parts[folder])

    def meaning(part: str) -> tuple[str, bool]:
        if part.casefold() in _BIRDNET_BACKGROUND:
            return "", False
        return part.removeprefix("-"), not part.startswith("-")

    if not any(map(shows_birdnet, folders)):
        return {folder: [(folder, True)] for folder in folders}
    return {folder: list(map(meaning, parts[folder])) or [("", True)] for folder in folders}


def recording_tag(path: Path) -> str:
    """Recorders on one schedule give the same names, so clips' names hold a tag of the whole path too."""
    return hashlib.sha256(bytes(path.resolve())).hexdigest()[:6]


def cut_from(name: str) -> tuple[str, str] | None:
    """The stem and tag of the recording that `esc predict --clips` cut this file from, if it did."""
    return (match[1], match[2]) if (match := _CUT_CLIP.match(name)) else None
