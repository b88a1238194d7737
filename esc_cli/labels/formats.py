"""Raven selection tables and Audacity label tracks, read and written."""

import re
from dataclasses import dataclass
from pathlib import Path

from esc_cli.labels.table import Row, read_table, read_text, tidy

RAVEN_HEADINGS = (
    "Selection",
    "View",
    "Channel",
    "Begin Time (s)",
    "End Time (s)",
    "Low Freq (Hz)",
    "High Freq (Hz)",
    "Begin Path",
    "File Offset (s)",
    "Annotation",
    "Probability",
)

_RAVEN_TIMES = {"start": ["Begin Time (s)"], "end": ["End Time (s)"]}
_RAVEN_LABELS = ["Annotation", "Label", "Species", "Class", "Common Name", "Species Code", "Tags"]
_RAVEN_FILES = {"file": ["Begin Path", "Begin File"], "into_file": ["File Offset (s)"]}
_POINT_SECONDS = 1.0  # the sound taken around a label that marks an instant


@dataclass(frozen=True)
class Annotation:
    start: float
    end: float
    label: str
    where: str
    file: str = ""  # where one table covers several recordings


def holds_annotations(path: Path) -> bool:
    """As against a note or a licence."""
    text = read_text(path)
    return _is_raven(text) or bool(re.match(r"\s*[\d.,]+[ \t]+[\d.,]+\s", text))


def _is_raven(text: str) -> bool:
    return "begin time" in tidy(text[:4096]).lower().replace("_", " ")


def read_annotations(path: Path, label_column: str | None = None) -> list[Annotation]:
    text = read_text(path)
    if _is_raven(text):
        rows = read_table(
            path, {**_RAVEN_TIMES, "label": [label_column] if label_column else _RAVEN_LABELS}, _RAVEN_FILES
        )
    else:
        rows = _audacity_rows(path, text)
    # Raven lists a selection once for each view and channel.
    unique = {(found.start, found.end, found.label, found.file): found for found in map(_annotation, rows)}
    return list(unique.values())


def _audacity_rows(path: Path, text: str) -> list[Row]:
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        # A line that begins with a backslash gives the frequency range of the label above it.
        if line.strip() and not line.startswith("\\"):
            cells = dict(
                zip(("start", "end", "label"), (cell.strip('"') for cell in tidy(line).split(" ", 2)), strict=False)
            )
            rows.append(Row(f"{path}, row {number}", cells))
    return rows


def _annotation(row: Row) -> Annotation:
    start, end = row.span()
    if end is None:
        raise row.error("it has no end time.")
    if row["file"] and (offset := row.seconds("into_file")) is not None:
        start, end = offset, offset + end - start
    if start == end:
        start, end = max(0, start - _POINT_SECONDS / 2), end + _POINT_SECONDS / 2
    return Annotation(start, end, row["label"], row.where, row["file"])


def one_cell(text: str) -> str:
    """Neither format can quote, so tabs and line breaks become spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def audacity_line(start: float, end: float, label: str) -> str:
    return f"{start:.3f}\t{end:.3f}\t{one_cell(label)}\n"


def raven_line(*cells: object) -> str:
    """A value for each of RAVEN_HEADINGS."""
    return "\t".join(f"{cell:.3f}" if isinstance(cell, float) else one_cell(str(cell)) for cell in cells) + "\n"
