"""Tables as people save them: any usual separator, encoding or header spelling, with titles and gaps."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from esc_cli.errors import UsageError

MAX_BYTES = 2**29
MAX_ROWS = 3_000_000  # AudioSet has two million
MAX_SPAN_DAYS = 31
_SEPARATORS = "\t,;|"
_ROWS_ABOVE_HEADER = 50
_NUMBER = r"\d+[.,]?\d*|[.,]\d+"
_TIME = re.compile(rf"(?:(?:(\d+):)?(\d+):)?((?:{_NUMBER})(?:e[+-]?\d+)?)\s*s?", re.IGNORECASE)
_TIME_HEADING = re.compile(r"\s*(start|begin|onset|end|stop)(?![a-z])(?!.*(date|file|path))", re.IGNORECASE)

Columns = Mapping[str, Sequence[str]]  # what a column is for: the headings that it goes by, best first


@dataclass(frozen=True)
class Row:
    where: str  # such as "labels.csv, row 7"
    cells: dict[str, str]  # only for columns that the table has

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def error(self, cause: str) -> UsageError:
        return UsageError(f"{self.where}: {cause}")

    def span(self) -> tuple[float, float | None]:
        """From the time columns, in seconds. Empty cells mean the file's own start and end."""
        start, end = self.seconds("start"), self.seconds("end")
        # Beside an onset, "offset" is where a sound stops; alone, it is how far into the file it lies.
        if "start" not in self.cells:
            start = self.seconds("offset")
        elif "end" not in self.cells:
            end = self.seconds("offset")
        if end is None and start is not None and (duration := self.seconds("duration")) is not None:
            end = start + duration
        if end is not None and end < (start or 0):
            raise self.error(f"the end ({end:g} s) comes before the start ({start:g} s).")
        if end is not None and end - (start or 0) > MAX_SPAN_DAYS * 86_400:
            raise self.error(f"it lasts over {MAX_SPAN_DAYS} days. Are its times in seconds?")
        return start or 0.0, end

    def seconds(self, column: str) -> float | None:
        if not self[column]:
            return None
        if not (match := _TIME.fullmatch(self[column])) or float(match[3].replace(",", ".")) > 1e9:
            raise self.error(f"{column} '{self[column]}' is not a time. Write seconds, as 75.5, or 0:01:15.5.")
        return int(match[1] or 0) * 3600 + int(match[2] or 0) * 60 + float(match[3].replace(",", "."))


def tidy(cell: str) -> str:
    """Spaces of any kind and number, which nobody can see the difference between, become one."""
    return " ".join(cell.replace("\0", " ").split())


def read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    content = _checked(path).read_bytes()
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_ROWS:
        raise UsageError(f"{path} has too many rows for a table: the limit is {MAX_ROWS:,}.")
    best = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if best is None:
        raise UsageError(f"{path} is not a text table. Save it as UTF-8 CSV or as .xlsx.")
    return str(best)


def first_lines(path: Path) -> list[list[str]]:
    """Those in which a header may stand, under every way to split them."""
    found: list[list[str]] = []
    for lines in _readings(path):
        with suppress(csv.Error):
            found.extend(islice(lines, _ROWS_ABOVE_HEADER))
    return found


def read_table(
    path: Path, required: Columns, optional: Columns, implied: Callable[[list[str]], list[str] | None] = lambda _: None
) -> list[Row]:
    """The rows under the first line that has a heading for each required column.

    For a layout that has no header, `implied` knows a row, and gives the headings that it stands under.
    """
    nearest: list[str] = []
    try:
        for lines in _readings(path):
            for number, line in enumerate(islice(lines, _ROWS_ABOVE_HEADER), 1):
                if header := implied(line):
                    return list(_rows(path, header, number - 1, chain([line], lines), {**optional, **required}))
                if has_columns(line, required):
                    rows = list(_rows(path, line, number, lines, {**optional, **required}))
                    _refuse_mixed_decimals(rows)
                    return rows
                nearest = max(nearest, line, key=lambda cells: (len(_locate(cells, required)), len(cells)))
    except csv.Error as error:
        raise UsageError(f"{path} cannot be read as a table: {error}. Is a quotation mark left open?") from None
    found = _locate(nearest, required)
    missing = "; ".join(f"the {name} ({', '.join(required[name])})" for name in required if name not in found)
    headings = ", ".join(cell for cell in nearest if cell.strip())[:300] or "none"
    hint = " Name the label column with --label-column." if "label" not in found else ""
    raise UsageError(f"{path} has no column for {missing}. Its headings are: {headings}.{hint}")


def has_columns(line: list[str], columns: Columns) -> bool:
    return len(_locate(line, columns)) == len(columns)


def _checked(path: Path) -> Path:
    if not path.is_file():
        raise UsageError(f"The table {path} does not exist.")
    _check_size(path, path.stat().st_size)
    return path


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UsageError(f"{path} is too large for a table: the limit is {MAX_BYTES >> 20} MiB.")


def _readings(path: Path) -> Iterator[Iterator[list[str]]]:
    """Each way to take the file as rows of cells: a workbook's sheets, or text split at each separator."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        import pandas as pd

        try:
            with ZipFile(_checked(path)) as workbook:
                _check_size(path, sum(member.file_size for member in workbook.infolist()))
            sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
        except (BadZipFile, KeyError, ValueError):
            raise UsageError(f"{path} is not an Excel workbook, or it is damaged. Save it again.") from None
        yield from (iter(sheet.to_numpy().tolist()) for sheet in sheets.values())
    else:
        text = read_text(path)
        for separator in _SEPARATORS:
            yield csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading).casefold()


def _locate(header: list[str], columns: Columns) -> dict[str, int]:
    headings = [_plain(cell) for cell in header]
    found = {name: [headings.index(h) for h in map(_plain, names) if h in headings] for name, names in columns.items()}
    return {name: indices[0] for name, indices in found.items() if indices}


def _rows(path: Path, header: list[str], number: int, lines: Iterator[list[str]], columns: Columns) -> Iterator[Row]:
    body = list(lines)
    # Of several columns that might hold the label, an empty one is not the one meant.
    filled = [
        name if any(line[at : at + 1] not in ([], [""]) for line in body) else "" for at, name in enumerate(header)
    ]
    located = _locate(header, columns) | _locate(filled, columns)
    for index in located.values():
        if list(map(_plain, header)).count(_plain(header[index])) > 1:
            raise UsageError(f"{path}, row {number}: two columns are headed '{header[index]}'. Rename one.")
    unread = [name for index, name in enumerate(header) if index not in located.values() and _TIME_HEADING.match(name)]
    if unread and "start" in columns and not {"start", "end"} <= set(located):
        raise UsageError(
            f"{path}, row {number}: '{unread[0]}' looks like a time. Head times `start` and `end`, in seconds."
        )
    width = max(index for index, heading in enumerate(header, 1) if heading.strip())
    for row_number, line in enumerate(body, number + 1):
        cells = [cell.strip() for cell in line] + [""] * (width - len(line))
        if line == header or not any(cells):
            continue
        row = Row(f"{path}, row {row_number}", {name: tidy(cells[index]) for name, index in located.items()})
        if any(cells[width:]):
            raise row.error("it has more cells than there are headings. Put quotes around a cell with a separator.")
        if any("\n" in cells[index] for index in located.values()):
            raise row.error("a cell runs over several lines. Is a quotation mark left open?")
        yield row


def _refuse_mixed_decimals(rows: list[Row]) -> None:
    """Beside 2.5, the time 1,234 could be either a second and a bit or twenty minutes."""
    times = [(row, row[column]) for row in rows for column in ("start", "end")]
    for mark, other in (",.", ".,"):
        unclear = re.compile(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}")
        if any(other in time and not re.search(rf"[{other}]\d{{3}}$", time) for _, time in times):
            for row, time in times:
                if unclear.fullmatch(time):
                    raise row.error(f"'{time}' is unclear, as other times have '{other}' as their decimal mark.")
