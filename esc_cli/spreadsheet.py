"""CSV in which users' text stays text."""

import csv
import io


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell != "-" and cell.lstrip("'").lstrip().startswith(("=", "+", "-", "@")) else cell


def from_text(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell[1:] if cell.startswith("'") and as_text(cell[1:]) == cell else cell


def csv_line(*cells: object) -> str:
    # With both line-break characters as the terminator, a cell that holds either one is quoted.
    csv.writer(line := io.StringIO()).writerow(as_text(cell) if isinstance(cell, str) else cell for cell in cells)
    return line.getvalue().removesuffix("\r\n") + "\n"
