"""A table of files and their labels."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from esc_cli.data.listing import Clip, FileIndex, Findings
from esc_cli.labels.table import Row, has_columns, read_table

_FILE = ["file", "filename", "path", "filepath", "fname", "slice_file_name", "audio", "audio file", "recording", "clip"]
_LABEL = ["label", "labels", "class", "classes", "class name", "category", "species", "annotation", "tag", "tags"]
_UNITS = [f"{word} {unit}" for word in ("", "time") for unit in ("", "s", "sec", "secs", "seconds")]
_OPTIONAL = {
    "fold": ["fold"],
    "group": ["group", "group id"],
    "start": [f"{word} {unit}" for word in ("start", "begin", "onset", "t start") for unit in _UNITS],
    "end": [f"{word} {unit}" for word in ("end", "stop", "t end") for unit in _UNITS],
    "offset": [f"offset {unit}" for unit in _UNITS],
    "duration": [f"{word} {unit}" for word in ("duration", "length") for unit in _UNITS],
}


def is_label_header(line: list[str]) -> bool:
    return has_columns(line, {"file": _FILE, "label": _LABEL})


def read_label_table(
    table: Path, index: FileIndex, findings: Findings, label_column: str | None, separator: str | None
) -> list[Clip]:
    rows = read_table(table, {"file": _FILE, "label": [label_column] if label_column else _LABEL}, _OPTIONAL)
    clips = clips_of_rows(rows, index, findings, _splitter(rows, separator))
    listed = {clip.path for clip in clips}
    if unlisted := [index.name(path) for path in index.files if path not in listed]:
        findings.remark("Left out, as the table gives them no label", *unlisted)
    return clips


def clips_of_rows(
    rows: list[Row], index: FileIndex, findings: Findings, labels_of: Callable[[Row], list[str]]
) -> list[Clip]:
    """Rows for the same stretch of the same file join into one clip with all their labels."""
    clips: dict[tuple[Path, float, float | None], Clip] = {}
    for row in rows:
        path = index.find(row["file"], row.where)
        if path is None:
            cause = f"there is no sound file '{row['file']}' in {index.root}" if row["file"] else "it names no file"
            findings.failures.append(f"{row.where}: {cause}")
        elif not (labels := labels_of(row)):
            findings.remark("Rows with no label, left out", row.where)
        else:
            clip = Clip(path, index.name(path), (), *row.span(), row["group"].casefold(), _fold(row))
            earlier = clips.get((path, clip.start, clip.end), clip)
            if earlier.fold != clip.fold:
                raise row.error(f"{clip.name} is in fold {clip.fold} here, and in fold {earlier.fold} above.")
            clips[path, clip.start, clip.end] = replace(earlier, labels=tuple(sorted({*earlier.labels, *labels})))
    given = [row for row in rows if row["fold"]]
    if given and (blank := next((row for row in rows if row["label"] and not row["fold"]), None)):
        raise blank.error("its fold is empty, while other rows have one. Fill in all folds, or none.")
    return list(clips.values())


def _fold(row: Row) -> int | None:
    if not row["fold"]:
        return None
    if not (match := re.fullmatch(r"(?:fold[ _-]?)?(\d{1,6})(?:[.,]0+)?", row["fold"], re.IGNORECASE)):
        raise row.error(f"fold '{row['fold']}' is not a whole number.")
    return int(match[1])


def _splitter(rows: list[Row], separator: str | None) -> Callable[[Row], list[str]]:
    """`;` and `|` part labels. A comma does where each part is a label elsewhere, as names can hold commas."""

    def split(cell: str, marks: str) -> list[str]:
        return [part.strip() for part in re.split(f"[{re.escape(marks)}]", cell) if part.strip()]

    if separator is not None:
        mark = "\n" if separator.lower() == "none" else separator  # no cell holds a line break
        return lambda row: [part.strip() for part in row["label"].split(mark) if part.strip()]
    names = {name for row in rows for name in split(row["label"], ";|")}
    uses = Counter(part for name in names for part in set(split(name, ",")))

    def labels_of(row: Row) -> list[str]:
        labels = []
        for name in split(row["label"], ";|"):
            parts = split(name, ",")
            if all(part in names for part in parts):
                labels += parts
            elif any(uses[part] > 1 for part in parts):
                raise row.error(f"is '{name}' one label or several? Say so with --label-separator none or ','.")
            else:
                labels.append(name)
        return labels

    return labels_of
