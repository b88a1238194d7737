"""Writing label tables, Raven selection tables and Audacity label tracks. `read` reads them all back."""

from collections.abc import Iterable
from pathlib import Path

from esc_cli.labels.record import Annotation
from esc_cli.spreadsheet import csv_line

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

_PRESENT = {True: "yes", False: "no", None: "unsure"}


def label_table(annotations: Iterable[Annotation]) -> str:
    """As CSV."""
    return csv_line("file", "start", "end", "label", "present") + "".join(
        csv_line(a.file, f"{a.start:.3f}", None if a.end is None else f"{a.end:.3f}", a.label, _PRESENT[a.present])
        for a in annotations
    )


def read_annotations(path: Path) -> list[Annotation]:
    from esc_cli.labels.read import read_label_file

    return read_label_file(path).annotations


def one_cell(text: str) -> str:
    """Neither Raven nor Audacity can quote, so tabs and line breaks become spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def audacity_line(start: float, end: float, label: str) -> str:
    return f"{start:.3f}\t{end:.3f}\t{one_cell(label)}\n"


def raven_line(*cells: object) -> str:
    """A value for each of RAVEN_HEADINGS."""
    return "\t".join(f"{cell:.3f}" if isinstance(cell, float) else one_cell(str(cell)) for cell in cells) + "\n"
