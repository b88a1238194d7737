"""Tables as people save them: any usual separator, encoding or header spelling, with titles and gaps."""

import csv
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import time
from functools import cache, cached_property, lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from esc_cli.errors import UsageError
from esc_cli.spreadsheet import from_text

MAX_BYTES = 2**29
MAX_ROWS = 3_000_000  # AudioSet has two million
MAX_SPAN_DAYS = 31
ROWS_ABOVE_HEADER = 50
_SEPARATORS = "\t,;|"
_LINES_IN_A_CELL = 100
_NUMBER = r"\d+[.,]?\d*|[.,]\d+"
TIME = re.compile(rf"(?:(?:(\d+):)?(\d+):)?((?:{_NUMBER})(?:e[+-]?\d+)?)\s*s?", re.IGNORECASE)
# No Western language is written so: this is another alphabet's code page.
_NOT_WESTERN = re.compile(r"\w*(?:[¡-ÿ]{3}|\b[À-ÿ]{2}\b|ƒ)\w*")
_INVISIBLE = re.compile("[\\xad\\u200b\\u200e\\u200f\\u202a-\\u202e\\u2060\\ufeff]")  # come with pasted text
_FORMULA_ERROR = re.compile(r"#(N/A|(REF|VALUE|DIV/0|NUM|NULL|SPILL)!)")
_NEVER_CALCULATED = "=(never calculated)"

Columns = Mapping[str, Sequence[str | re.Pattern[str]]]  # what a column is for: its headings, best first
Line = tuple[int, list[str]]  # a row's number and its cells


@dataclass(frozen=True, slots=True)
class Row:
    where: str  # such as "labels.csv, row 7"
    cells: dict[str, str]  # only for columns that the table has

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def error(self, cause: str) -> UsageError:
        return UsageError(f"{self.where}: {cause}")

    def changed(self, **cells: object) -> "Row":
        return Row(self.where, self.cells | {name: str(value) for name, value in cells.items()})

    def span(self) -> tuple[float, float | None]:
        """From the time columns, in seconds. Empty cells mean the file's own start and end."""
        start, end = self.seconds("start"), self.seconds("end")
        # Beside an onset, "offset" is where a sound stops; alone, it is how far into the file it lies.
        if "start" not in self.cells:
            start = self.seconds("offset")
        elif "end" not in self.cells:
            end = self.seconds("offset")
        if end is None and self.cells.keys() & {"start", "offset"} and (length := self.seconds("duration")) is not None:
            end = (start or 0) + length
        if end is not None and end < (start or 0):
            raise self.error(f"the end ({end:g} s) comes before the start ({start:g} s).")
        if end is not None and end - (start or 0) > MAX_SPAN_DAYS * 86_400:
            raise self.error(f"it lasts over {MAX_SPAN_DAYS} days. Are its times in seconds?")
        return start or 0.0, end

    def seconds(self, column: str) -> float | None:
        if not self[column]:
            return None
        if not (match := TIME.fullmatch(self[column])) or float(match[3].replace(",", ".")) > 1e9:
            raise self.error(f"{column} '{self[column]}' is not a time. Write seconds, as 75.5, or 0:01:15.5.")
        return int(match[1] or 0) * 3600 + int(match[2] or 0) * 60 + float(match[3].replace(",", "."))


@dataclass(frozen=True)
class Sheet:
    """A header and the lines under it."""

    name: str  # such as "labels.xlsx, sheet 'May'"
    header_number: int
    header: list[str]
    lines: list[Line]
    is_text: bool

    def error(self, cause: str) -> UsageError:
        return UsageError(f"{self.name}, row {self.header_number}: {cause}")

    def column(self, index: int) -> Iterator[str]:
        return (cells[index] if index < len(cells) else "" for _, cells in self.lines)

    def locate(self, columns: Columns) -> dict[str, int]:
        # Of several columns that might hold the label, an empty one is not the one meant.
        filled = [heading if heading and any(self.column(at)) else "" for at, heading in enumerate(self.header)]
        located = locate(self.header, columns) | locate(filled, columns)
        for index in located.values():
            if list(map(plain, self.header)).count(plain(self.header[index])) > 1:
                raise self.error(f"two columns are headed '{self.header[index]}'. Rename one.")
        return located

    def rows(self, located: dict[str, int]) -> list[Row]:
        rows = []
        for number, line in self.lines:
            cells = {name: line[index] if index < len(line) else "" for name, index in located.items()}
            row = Row(f"{self.name}, row {number}", {name: from_text(tidy(cell)) for name, cell in cells.items()})
            if self.is_text and len(line) > len(self.header):
                raise row.error("it has more cells than there are headings. Put quotes around a cell with a separator.")
            for name, cell in cells.items():
                if "\n" in cell or (cell.startswith('"') and cell.count('"') == 1):
                    raise row.error("a cell runs over several lines. Is a quotation mark left open?")
                if _FORMULA_ERROR.fullmatch(cell):
                    raise row.error(f"its {name} is the formula error {cell}.")
                if cell == _NEVER_CALCULATED:
                    raise row.error(f"its {name} is a formula with no value. Open the workbook in Excel, and save it.")
            rows.append(row)
        refuse_mixed_decimals(rows)
        return rows


class Table:
    """A workbook or a text file, whatever its name."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise UsageError(f"The table {path} does not exist.")
        self.path = path
        self._check_size(path.stat().st_size)
        with path.open("rb") as file:
            self.is_text = file.read(4) != b"PK\3\4"

    @cached_property
    def lines(self) -> list[str]:
        """Of a text file."""
        from charset_normalizer import from_bytes

        content = self.path.read_bytes()
        if max(content.count(b"\n"), content.count(b"\r")) > MAX_ROWS:
            raise UsageError(f"{self.path} has too many rows for a table: the limit is {MAX_ROWS:,}.")
        readings = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
        # Not `best()`, which may like valid UTF-8 better as Windows-1252.
        best = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
        advice = "Save it as UTF-8 CSV or as .xlsx."
        if best is None:
            raise UsageError(f"{self.path} is not text in the encoding UTF-8, UTF-16 or Windows-1252. {advice}")
        if best.encoding == "cp1252" and (garbled := _NOT_WESTERN.search(str(best))):
            raise UsageError(
                f"{self.path} is in another alphabet's encoding, such as Windows-1251 or Shift JIS: it is not UTF-8, "
                f"and as Windows-1252 it reads '{garbled[0][:40]}'. {advice}"
            )
        return re.split(r"\r\n?|\n", str(best).replace("\ufeff", ""))  # files that were joined each bring a mark

    def first_lines(self) -> list[list[str]]:
        """Those in which a header may stand, under every way to split them."""
        return [cells for _, lines in self._readings() for _, cells in islice(lines, ROWS_ABOVE_HEADER)]

    def sheets(
        self, is_header: Callable[[list[str]], bool], implied: Callable[[list[str]], list[str] | None] = lambda _: None
    ) -> tuple[list[Sheet], list[str]]:
        """Each sheet from its header on, and the names of a workbook's sheets that have cells but no header.

        For a layout that has no header, `implied` knows a row, and gives the headings that it stands under.
        """
        sheets, others = [], []
        for name, lines in self._readings():
            number = 0
            for number, cells in islice(lines, ROWS_ABOVE_HEADER):
                if (header := implied(cells)) or is_header(cells):
                    body = chain([(number, cells)], lines) if header else (line for line in lines if line[1] != cells)
                    sheets.append(Sheet(name, number, header or cells, list(body), self.is_text))
                    break
            else:
                if number and not self.is_text:
                    others.append(name)
            if sheets and self.is_text:
                break
        return sheets, others

    def lacks(self, required: Columns) -> UsageError:
        nearest = max(self.first_lines(), key=lambda cells: (len(locate(cells, required)), len(cells)), default=[])
        found = locate(nearest, required)
        missing = "; ".join(
            f"the {name} ({', '.join(map(str, required[name][:10]))})" for name in required if name not in found
        )
        headings = ", ".join(filter(None, nearest))[:300] or "none"
        hint = " Name the label column with --label-column." if "label" not in found else ""
        return UsageError(f"{self.path} has no column for {missing}. Its headings are: {headings}.{hint}")

    def _check_size(self, size: int) -> None:
        if size > MAX_BYTES:
            raise UsageError(f"{self.path} is too large for a table: the limit is {MAX_BYTES >> 20} MiB.")

    def _readings(self) -> Iterator[tuple[str, Iterator[Line]]]:
        """Each way to take the file as rows of cells: a workbook's sheets, or text split at each separator."""
        if self.is_text:
            return ((str(self.path), _filled(_split(self.lines, separator))) for separator in _SEPARATORS)
        return ((name, iter(lines)) for name, lines in self._workbook.items())

    @cached_property
    def _workbook(self) -> dict[str, list[Line]]:
        from openpyxl import load_workbook  # type: ignore[import-untyped, unused-ignore]

        sheets = {}
        try:
            with ZipFile(self.path) as archive:
                self._check_size(sum(member.file_size for member in archive.infolist()))
            with (
                warnings.catch_warnings(action="ignore"),  # of styles and extensions, which are not read
                self.path.open("rb") as file,
                closing(load_workbook(file, read_only=True, data_only=True)) as book,
            ):
                with_formulas = cache(partial(load_workbook, file, read_only=True))
                for sheet in book.worksheets:
                    name = f"{self.path}, sheet '{sheet.title}'" if len(book.worksheets) > 1 else str(self.path)
                    sheets[name] = list(_filled(_sheet_text(sheet, with_formulas)))
        except (BadZipFile, KeyError, OSError, SyntaxError, ValueError):
            raise UsageError(f"{self.path} is not an Excel workbook, or it is damaged. Save it as .xlsx.") from None
        return sheets


def read_table(
    path: Path, required: Columns, optional: Columns, implied: Callable[[list[str]], list[str] | None] = lambda _: None
) -> list[Row]:
    """The rows under the first line that has a heading for each required column."""
    table = Table(path)
    sheets, _ = table.sheets(lambda cells: has_columns(cells, required), implied)
    if not sheets:
        raise table.lacks(required)
    return [row for sheet in sheets for row in sheet.rows(sheet.locate({**optional, **required}))]


def tidy(cell: str) -> str:
    """Spaces of any kind and number, which nobody can see the difference between, become one."""
    return " ".join(_INVISIBLE.sub("", cell).replace("\0", " ").split())


@lru_cache(4096)
def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading).casefold()


def has_columns(line: list[str], columns: Columns) -> bool:
    return len(locate(line, columns)) == len(columns)


def locate(header: list[str], columns: Columns) -> dict[str, int]:
    headings = [(index, plain(cell)) for index, cell in enumerate(header) if cell]
    located: dict[str, int] = {}
    for column, names in columns.items():
        for name in names:
            for index, heading in headings:
                if heading == plain(name) if isinstance(name, str) else name.fullmatch(heading):
                    located.setdefault(column, index)
    return located


def _sheet_text(sheet: Any, with_formulas: Callable[[], Any]) -> Iterator[list[str]]:
    """A script saves a formula without its value. Only a second reading tells that from a blank cell with a style."""
    from openpyxl.cell.read_only import EMPTY_CELL  # type: ignore[import-untyped, unused-ignore]

    sheet.reset_dimensions()  # or one stray cell pads every row out to it
    as_written: list[Any] = []
    for number, cells in enumerate(sheet.rows):
        line = list(map(_cell_text, cells))
        for column, cell in enumerate(cells):
            if cell.value is None and cell.data_type == "n" and cell is not EMPTY_CELL:
                if not as_written:
                    (twin := with_formulas()[sheet.title]).reset_dimensions()
                    as_written = list(twin.values)
                if as_written[number][column] is not None:
                    line[column] = _NEVER_CALCULATED
        yield line


def _cell_text(cell: Any) -> str:
    value = cell.value
    # A spreadsheet takes a typed 1:15 for 75 minutes, where its writer may have meant seconds.
    if isinstance(value, time) and value != time.min and not value.second and "s" not in cell.number_format.lower():
        return f"{value.hour}:{value.minute:02} (hours and minutes)"
    return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _filled(lines: Iterator[list[str]]) -> Iterator[Line]:
    """Less empty rows, and the empty cells at each one's end."""
    for number, line in enumerate(lines, 1):
        cells = [cell.strip() for cell in line]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _split(lines: list[str], separator: str) -> Iterator[list[str]]:
    """As `csv.reader`, except that a stray quotation mark, such as a ditto, never swallows the rows after it."""

    def quoted(text: list[str], strict: bool) -> tuple[list[str], int]:
        reader = csv.reader((f"{line}\n" for line in text), delimiter=separator, skipinitialspace=True, strict=strict)
        with suppress(csv.Error):
            return next(reader), reader.line_num
        return [], 0

    at = width = 0
    while at < len(lines):
        line, used = lines[at], 1
        cells = line.split(separator)
        # Between tabs, a lone mark is a ditto even where a second would close it.
        if '"' in line and not (separator == "\t" and '"' in cells):
            cells = quoted([line], strict=False)[0] or cells
            if cells[-1].endswith("\n"):  # the quotation is still open
                whole, count = quoted(lines[at : at + _LINES_IN_A_CELL], strict=True)
                as_rows = [text.count(separator) >= max(1, width - 1) for text in lines[at : at + count]]
                if whole and cells[-1].strip() and not (as_rows[0] and any(as_rows[1:])):
                    cells, used = whole, count
                else:
                    cells[-1:] = f'"{cells[-1]}'.split(separator)
        at, width = at + used, max(width, len(cells))
        yield cells


def refuse_mixed_decimals(rows: list[Row]) -> None:
    """Beside 2.5, the time 1,234 could be either a second and a bit or twenty minutes."""
    times = [(row, row[column]) for row in rows for column in ("start", "end", "offset", "duration") if row[column]]
    for mark, other in (",.", ".,"):
        unclear = re.compile(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}")
        if any(other in text and not re.search(rf"[{other}]\d{{3}}$", text) for _, text in times):
            for row, text in times:
                if unclear.fullmatch(text):
                    raise row.error(f"'{text}' is unclear, as other times have '{other}' as their decimal mark.")
