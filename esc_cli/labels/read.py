"""The one reader of label files. Tools' tables differ only by their headings, and those are listed here."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any
from unicodedata import normalize

from esc_cli.errors import UsageError
from esc_cli.labels.record import UNIDENTIFIED, Annotation, split_folds
from esc_cli.labels.table import (
    ROWS_ABOVE_HEADER,
    TIME,
    Columns,
    Row,
    Sheet,
    Table,
    has_columns,
    locate,
    plain,
    refuse_mixed_decimals,
    tidy,
)
from esc_cli.spreadsheet import from_text


def _time_heading(words: str) -> re.Pattern[str]:
    return re.compile(rf"(event|segment|call|clip)?(time|t)?({words})(time|timestamp)?(in)?(s|secs?|seconds)?")


_FILE = [
    *("file", "filename", "path", "filepath", "fname", "slice_file_name", "audio", "audio file", "recording", "clip"),
    *("in file", "audio filename", "audio path", "sound file", "sound files", "wav", "wav file"),
]
_LABEL = [
    *("label", "labels", "class", "classes", "class name", "category", "species", "annotation", "tag", "tags"),
    *("event label", "event labels", "scene label", "manual id", "auto id", "common name", "species code"),
]
_PRESENCE = {"present": ["present", "presence"]}
_TABLE: Columns = {
    "file": _FILE,
    "label": _LABEL,
    "start": ["start", _time_heading("start|begin|onset"), re.compile("(time|t)?from|[tx]min|t0")],
    "end": ["end", _time_heading("end|stop|finish"), re.compile("(time|t)?to|[tx]max")],
    "offset": [_time_heading("offset")],
    "duration": [_time_heading("duration|length")],
    "folder": ["folder", "directory"],
    "fold": ["fold"],
    "split": ["split", "subset"],
    "group": ["group", "group id"],
    "error": ["error"],
    **_PRESENCE,
}
_RAVEN: Columns = {
    "file": ["Begin Path", "Begin File", "file", "filename"],
    "label": ["Annotation", "Label", "Species", "Class", "Common Name", "Species Code", "Tags", *_LABEL],
    "start": ["Begin Time (s)"],
    "end": ["End Time (s)"],
    "into_file": ["File Offset (s)"],
    **_PRESENCE,
}
_RAVENS_OWN = re.compile(r"selection|view|channel|(begin|end|beg) .*|.*\(.+\)", re.IGNORECASE)
_PREDICTED = {"probability": ["probability"], "error": ["error"]}  # the mark of `esc predict`
_VERDICTS = {
    **dict.fromkeys(("yes", "y", "true", "1", "present"), True),
    **dict.fromkeys(("no", "n", "false", "0", "absent"), False),
    **dict.fromkeys(("unsure", "?", ""), None),
}
_EDGE_HEADING = re.compile(r"(?!.*(date|file|path)).*\b(start|begin|onset|offset|end|stop)(time|ms|samples?)?\b")
_TIME_HEADING = re.compile(r".*\b(start|begin|end|time|timestamp|t|secs?|seconds|ms|position|duration|length)\b")
_SOUND_NAME = re.compile(r".+\.(wav|flac|mp3|ogg|opus|m4a|aiff?)", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"-1([.,]0*)?")
_LEVELS = re.compile(r" \[Leq \S+ max \S+ dB(FS)?\(A\)( clipped)?\]$")  # that `--levels` puts after an Audacity label
_POINT_SECONDS = 1.0  # the sound taken around a label that marks an instant


class NoLabelsError(UsageError):
    """The file is of no kind that holds labels: a note, a licence or some other table."""


@dataclass
class LabelFile:
    path: Path
    annotations: list[Annotation] = field(default_factory=list)
    remarks: list[tuple[str, str]] = field(default_factory=list)  # the kind and place of all that is not used
    exhaustive: bool = False  # whether time without an annotation was listened to as well
    runs_on: bool = False  # whether its times may count through several recordings, laid end to end
    is_split: bool = False  # whether its folds are a training and a test set


def is_label_header(line: list[str]) -> bool:
    return has_columns(line, {"file": _FILE, "label": _LABEL})


def read_label_file(path: Path, label_column: str | None = None, separator: str | None = None) -> LabelFile:
    """A table, a workbook, a Raven or Audacity file, or the JSON of `esc predict`, whatever its name."""
    table, found = Table(path), LabelFile(path)
    named = {"label": [label_column]} if label_column else {}
    columns = {**_TABLE, **named}

    def is_header(cells: list[str]) -> bool:
        located = locate(cells, columns).keys()
        return _is_raven(cells) or ("label" in located and bool(located & {"file", "start", "offset"}))

    marks = ""  # that part labels unasked
    if table.is_text and re.match(r"\s*(\[\s*)?(\{\s*\"|\]\s*$)", "".join(table.lines[:ROWS_ABOVE_HEADER])):
        rows = list(_json_rows(table))
    elif (split := table.sheets(is_header))[0]:
        sheets, others = split
        found.remarks += [("Sheets left out, as they have no headings for files and labels", name) for name in others]
        rows = [row for sheet in sheets for row in _sheet_rows(sheet, named, found)]
        if not _is_raven(sheets[0].header):
            marks = ";|" if has_columns(sheets[0].header, _PREDICTED) else ";|,"
    else:
        rows = _audacity_rows(table, {name: columns[name] for name in ("file", "label")})
        found.exhaustive = True
        # `esc predict` gives three decimals, and Audacity itself six.
        found.runs_on = all(re.fullmatch(r"\d+\.\d{3}", row["start"]) for row in rows)
    for row in rows if found.exhaustive else ():
        if row.span()[1] is None or not (row["start"] or row["offset"]):
            raise row.error("it needs both a start and an end time.")
    if not any(row["fold"] for row in rows) and (folds := split_folds({row["split"] for row in rows if row["label"]})):
        rows, found.is_split = [row.changed(fold=folds.get(row["split"], "")) for row in rows], True
    found.annotations = list(map(_around_point, annotate(rows, _splitter(rows, separator, marks))))
    return found


def annotate(rows: list[Row], labels_of: Callable[[Row], list[str]]) -> list[Annotation]:
    """A record for each label of each row, and for each row that has none."""
    annotations = []
    for row in rows:
        start, end = row.span()
        if row["file"] and end is not None and (offset := row.seconds("into_file")) is not None:
            start, end = offset, offset + end - start
        if (verdict := row.cells.get("present", "yes").casefold().removesuffix(".0")) not in _VERDICTS:
            raise row.error(f"present is '{row['present']}'. Write yes, no or unsure.")
        rest = (row.where, normalize("NFC", row["group"]).casefold(), _fold(row))
        for label in labels_of(row) or [""]:
            present = None if label == UNIDENTIFIED else _VERDICTS[verdict]  # neither a class nor background
            annotations.append(Annotation(row["file"], label, start, end, present, *rest))
    if any(row["fold"] for row in rows) and (blank := next((r for r in rows if r["label"] and not r["fold"]), None)):
        raise blank.error("its fold is empty, while other rows have one. Fill in all folds, or none.")
    return annotations


def _is_raven(header: list[str]) -> bool:
    headings = set(map(plain, header))
    return {"begintimes", "endtimes"} <= headings and ("selection" in headings or not locate(header, {"file": _FILE}))


def _sheet_rows(sheet: Sheet, named: Columns, found: LabelFile) -> Iterator[Row]:
    is_raven, headings = _is_raven(sheet.header), set(map(plain, sheet.header))
    columns = {**(_RAVEN if is_raven else _TABLE), **named}
    if "scenelabel" in headings:
        columns["group"] = ["group", "identifier"]  # DCASE's word for the place of recording
    if not has_columns(sheet.header, _PREDICTED):
        columns.pop("error", None)
    located = sheet.locate(columns)
    rows = sheet.rows(located)
    unread = {at: heading for at, heading in enumerate(sheet.header) if at not in located.values()}
    unread = {at: heading for at, heading in unread.items() if heading and any(sheet.column(at))}
    if is_raven:
        own = [heading for heading in unread.values() if not _RAVENS_OWN.fullmatch(heading)]
        if own and not any(row["label"] for row in rows):
            raise sheet.error(f"no label column is filled. Name one with --label-column: {', '.join(own)}.")
        found.runs_on |= "into_file" not in located and bool(headings & {"beginpath", "beginfile"})
    else:
        _check_unread_times(sheet, located, unread, rows, found)
        for at, heading in unread.items():
            if "file" not in located and _SOUND_NAME.fullmatch(next(sheet.column(at))):
                raise sheet.error(f"'{heading}' seems to name the files. Head it `file`.")
    found.exhaustive |= is_raven or "file" not in located
    beyond = (f"{sheet.name}, row {number}" for number, cells in sheet.lines if len(cells) > len(sheet.header))
    found.remarks += [("Cells that are not read, as they have no heading", where) for where in beyond]
    # A folder belongs to the path in Kaleidoscope's tables, and wherever it is all that tells files apart.
    in_folders = "infile" in headings or len({(r["folder"], r["file"]) for r in rows}) > len({r["file"] for r in rows})
    for row in rows:
        if row["error"] and not row["label"]:
            found.remarks.append(("Errors that esc predict noted", f"{row.where}: {row['error']}"))
        elif _PLACEHOLDER.fullmatch(row["start"]) and _PLACEHOLDER.fullmatch(row["end"] or row["offset"]):
            found.remarks.append(("Rows left out, as their times are the placeholder -1", row.where))
        else:
            yield row.changed(file=f"{row['folder']}/{row['file']}") if in_folders and row["folder"] else row


def _check_unread_times(
    sheet: Sheet, located: dict[str, int], unread: dict[int, str], rows: list[Row], found: LabelFile
) -> None:
    """Refuse where a column seems to place the labels within their files. Mention any other that looks like a time."""
    times = located.keys() & {"start", "end", "offset", "duration"}
    is_timed = len(times) > 1

    def varies_within_a_file(at: int) -> bool:
        files = [row["file"] for row in rows]
        return len(set(zip(files, sheet.column(at), strict=True))) > len(set(files))

    def refusal(at: int) -> UsageError:
        advice = "Head times `start` and `end`, in seconds, or rename the column if it is something else."
        return sheet.error(f"'{sheet.header[at]}' looks like a time. {advice}")

    numbers = {
        at: [float(cell.replace(",", ".")) for cell in sheet.column(at)]
        for at in (() if is_timed else unread)
        if all(re.fullmatch(r"\d+([.,]\d+)?", cell) for cell in sheet.column(at))
    }
    for at, heading in (unread | ({located["duration"]: "duration"} if times == {"duration"} else {})).items():
        words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z\d])", " ", heading).lower()
        is_edge, is_time = _EDGE_HEADING.match(words), _TIME_HEADING.match(words)
        is_instant = is_time and not re.search("duration|length|date", words)
        if not is_timed and (is_edge or (is_instant and (at in numbers or varies_within_a_file(at)))):
            raise refusal(at)
        if (is_edge or is_time) and not has_columns(sheet.header, _PREDICTED):
            found.remarks.append(("Columns that look like times, and are not read", f"{sheet.name}: {heading}"))
    # Under any headings: two columns of rising numbers that tell one file's rows apart.
    for first, second in pairwise(numbers):
        rises = second == first + 1 and all(a < b for a, b in zip(numbers[first], numbers[second], strict=True))
        if rises and varies_within_a_file(first) and not re.search("freq|hz", unread[first], re.IGNORECASE):
            raise refusal(first)


def _audacity_rows(table: Table, otherwise: Columns) -> list[Row]:
    """Lines of start, end and label, with no header."""
    rows: list[Row] = []
    unclear = []  # above the first label, and too like one to be a title
    # A line that begins with a backslash gives the frequency range of the label above it.
    lines = [
        (n, line) for n, line in enumerate(table.lines if table.is_text else (), 1) if re.search(r"[^\s,;\"]", line)
    ]
    for number, line in (line for line in lines if not line[1].lstrip('" ').startswith("\\")):
        cells = [_LEVELS.sub("", from_text(_unquoted(tidy(cell)))) for cell in _audacity_cells(line.strip())]
        row = Row(f"{table.path}, row {number}", dict(zip(("start", "end", "label"), cells, strict=False)))
        are_times = [bool(TIME.fullmatch(row[column])) for column in ("start", "end")]
        if rows or all(are_times):
            rows.append(row)
        elif number > ROWS_ABOVE_HEADER:
            break
        elif any(are_times) and "\t" in line.strip():
            unclear.append(row)
    if not rows and (lines or not table.is_text):
        raise NoLabelsError(f"{table.lacks(otherwise)} Nor is it Audacity's lines of start, end and label.")
    refuse_mixed_decimals(rows)
    return unclear + rows


def _audacity_cells(line: str) -> list[str]:
    """Parted by tabs; by semicolons or commas, once a spreadsheet has saved them; or, typed, by spaces."""
    if len(cells := re.split("\t+", line, maxsplit=2)) == 3:
        return cells
    if marked := re.match(r'[\d.,:" ]+(;)[\d.,:" ]+(?:;|$)|[\d.:" ]+(,)[\d.:" ]+(?:,(?!\d+\s)|$)', line):
        return line.rstrip(";, ").split(marked[1] or marked[2], 2)
    return line.split(maxsplit=2)


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _json_rows(table: Table) -> Iterator[Row]:
    """A record for each file, in an array or one to a line. Live sound also has one for each event."""
    where = str(table.path)
    try:
        if "".join(table.lines[:ROWS_ABOVE_HEADER]).lstrip().startswith("["):
            records = [(f"record {n}", record) for n, record in enumerate(json.loads("\n".join(table.lines)), 1)]
        else:
            records = [(f"row {n}", line) for n, line in enumerate(table.lines, 1) if line.strip()]
        for place, written in records:
            where = f"{table.path}, {place}"
            record: dict[str, Any] = json.loads(written) if isinstance(written, str) else written
            events = [record["event"]] if "event" in record else record.get("events", [record])
            for event in events or [{}]:
                cells = {key: event[key] for key in ("start", "end", "label", "present") if event.get(key) is not None}
                yield Row(where, {key: tidy(str(cell)) for key, cell in (cells | {"file": record["file"]}).items()})
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise NoLabelsError(f"{where} is not JSON as esc predict writes it: {cause}.") from None


def _around_point(found: Annotation) -> Annotation:
    if found.start != found.end:
        return found
    return replace(found, start=max(0, found.start - _POINT_SECONDS / 2), end=found.start + _POINT_SECONDS / 2)


def _fold(row: Row) -> int | None:
    if not row["fold"]:
        return None
    if not (match := re.fullmatch(r"(?:fold[ _-]?)?(\d{1,6})(?:[.,]0+)?", row["fold"], re.IGNORECASE)):
        raise row.error(f"fold '{row['fold']}' is not a whole number.")
    return int(match[1])


def _splitter(rows: list[Row], separator: str | None, marks: str) -> Callable[[Row], list[str]]:
    """Names can hold a comma and a space, so those part labels only where each part is a label elsewhere."""

    def split(cell: str, pattern: str) -> list[str]:
        return [part.strip() for part in re.split(pattern, cell) if part.strip()]

    if separator is not None or not marks:
        mark = "\n" if separator is None or separator.lower() == "none" else separator  # no cell holds a line break
        return lambda row: split(row["label"], re.escape(mark))
    if "," not in marks:
        return lambda row: split(row["label"], f"[{marks}]")
    sure = r"[;|]|,(?![\s\d])"
    names = {name for cell in {row["label"] for row in rows} for name in split(cell, sure)}
    uses = Counter(part for name in names for part in set(split(name, ",")))

    def labels_of(row: Row) -> list[str]:
        labels = []
        for name in split(row["label"], sure):
            parts = split(name, ",")
            if all(part in names for part in parts):
                labels += parts
            elif any(uses[part] > 1 for part in parts):
                raise row.error(f"is '{name}' one label or several? Say so with --label-separator none or ','.")
            else:
                labels.append(name)
        return labels

    return labels_of
