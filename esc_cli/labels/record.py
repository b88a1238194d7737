"""The one record that every label is read into, and its lines in Raven's and Audacity's formats."""

import re
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from esc_cli.spreadsheet import as_text

TRAINING_FOLD, TEST_FOLD = 0, 1  # of a given split
UNIDENTIFIED = "(unidentified)"  # in place of a class, for a loud sound that got none

_SPLITS = {"train": "train(ing)?", "validation": "val|valid|validation|dev", "test": "test(ing)?|eval|evaluation"}
RAVEN_HEADER = (
    "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\t"
    "Begin Path\tFile Offset (s)\tAnnotation\tProbability\n"
)


@dataclass(frozen=True, slots=True)
class Annotation:
    """That a class is, or is not, heard in a stretch of a recording.

    With no `label`, `present=False` says that no class is heard: background. Any other lacks its label.
    """

    file: str  # as written; empty in a label file that belongs to one recording
    label: str
    start: float = 0.0
    end: float | None = None  # None for the recording's own
    present: bool | None = True  # None where the listener was unsure
    where: str = ""  # it was read, such as "labels.csv, row 7"
    group: str = ""
    fold: int | None = None


def plain_name(label: str) -> str:
    """The form in which class names are compared: `Car horn` is `car_horn`, but `-6 dB` is not `6 dB`."""
    return " ".join(re.sub(r"_| - |(?<=\w)-(?=[^\W\d])", " ", normalize("NFKC", label).casefold()).split())


def split_folds(names: set[str]) -> dict[str, int]:
    """The fold of each name, if the names are those of a training set and of what to test on.

    Beside a test set, a validation set is trained on, as nothing is tuned on it.
    """
    roles = {
        name: next((role for role, words in _SPLITS.items() if re.fullmatch(f"({words})([ _-]?set)?", name, re.I)), "")
        for name in names
    }
    found = set(roles.values())
    if "" in found or "train" not in found or len(found) < 2:
        return {}
    tested = "test" if "test" in found else "validation"
    return {name: TEST_FOLD if role == tested else TRAINING_FOLD for name, role in roles.items()}


def audacity_line(found: Annotation, offset: float = 0.0) -> str:
    """`offset` is where its recording begins, if several are laid end to end. It must have an `end`."""
    return _line(offset + found.start, offset + (found.end or 0), as_text(found.label))


def raven_line(found: Annotation, offset: float, number: int, channel: int, high_hz: int, probability: float) -> str:
    times = (offset + found.start, offset + (found.end or 0))
    where = (found.file if found.file == "-" else Path(found.file).absolute(), found.start)
    return _line(number, "Spectrogram 1", channel, *times, 0, high_hz, *where, as_text(found.label), probability)


def _line(*cells: object) -> str:
    """Neither Raven nor Audacity can quote, so tabs and line breaks become spaces."""
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    return "\t".join("".join(c if c.isprintable() else " " for c in text) for text in texts) + "\n"
