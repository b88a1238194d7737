"""The one record that every label is read into and written from."""

import re
from dataclasses import dataclass

TRAINING_FOLD, TEST_FOLD = 0, 1  # of a given split

_SPLITS = {"train": "train(ing)?", "validation": "val|valid|validation|dev", "test": "test(ing)?|eval|evaluation"}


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
