"""One small writer for each machine-readable format. Each turns a file's outcome into lines of text."""

import csv
import io
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from esc_cli.audio.clock import clock_time, start_time
from esc_cli.audio.find import SOUND_SUFFIXES
from esc_cli.audio.levels import Levels, Log
from esc_cli.errors import UsageError
from esc_cli.inference.classifier import Prediction, Ranked
from esc_cli.inference.events import Event
from esc_cli.labels.record import RAVEN_HEADER, Annotation, audacity_line, raven_line
from esc_cli.progress import Meter
from esc_cli.spreadsheet import csv_line

# The formats that a file's name allows, with the one that it implies first.
_FORMATS_OF_SUFFIX = {
    ".csv": ["csv"],
    ".tsv": ["tsv", "raven", "audacity"],
    ".json": ["json", "jsonl"],
    ".jsonl": ["jsonl"],
    ".ndjson": ["jsonl"],
}
SURVEY_FORMATS = {".html": "html", ".htm": "html", ".xlsx": "xlsx"}
_OTHER_SUFFIXES = """
    .xlsx .xlsm .xls .ods .numbers .html .htm .xml .pdf .docx .doc .odt .rtf .tex .yaml .yml .toml .geojson
    .parquet .feather .arrow .sqlite .sqlite3 .db .pkl .pickle .npy .npz .h5 .hdf5 .mat .rds .rdata .onnx
    .zip .gz .bz2 .xz .zst .tar .png .jpg .jpeg .svg .gif .tif .tiff .webp .eps .srt .vtt .textgrid .eaf .jams
"""
OTHER_FORMATS = frozenset(_OTHER_SUFFIXES.split()) | SOUND_SUFFIXES


@dataclass(frozen=True)
class Outcome:
    file: str
    prediction: Prediction | None  # None where nothing could be read
    error: str | None = None

    @property
    def note(self) -> str | None:
        return self.prediction.note if self.prediction else None

    def to_record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"file": self.file}
        if found := self.prediction:
            record |= {"duration": found.duration, "label": found.label, "top": [asdict(rank) for rank in found.top]}
            record["events"] = [event_record(event, found.start_time) for event in found.events]
            record |= {"levels": asdict(found.levels)} if found.levels else {}
        return record | {key: text for key, text in (("note", self.note), ("error", self.error)) if text}

    @classmethod
    def from_record(cls, record: dict[str, Any], log: Log | None = None) -> Self:
        prediction = None
        if "top" in record:
            events = [Event(*(event.get(field.name) for field in fields(Event))) for event in record["events"]]
            top, start = [Ranked(**rank) for rank in record["top"]], start_time(Path(record["file"]))
            rest = (start, record.get("note"), Levels(**record["levels"]) if "levels" in record else None, log)
            prediction = Prediction(record["duration"], record["label"], top, events, None, *rest)
        return cls(record["file"], prediction, record.get("error"))


def event_record(event: Event, start: datetime | None) -> dict[str, Any]:
    clock = clock_time(start, event.start)
    is_measured = event.clipped is not None
    record = {key: value for key, value in vars(event).items() if is_measured or value is not None}
    return record | ({"clock_time": clock} if clock else {})


def figure(level: float | None) -> str:
    """A level for a person to read. Digital silence has none."""
    return "-" if level is None else f"{level:z.1f}"


class Writer:
    """Text for the head of the output, for each event, and for each file's end."""

    shows_notes = False  # where a person will see them
    needs_logs = False  # of levels over time

    def __init__(self, bandwidth_hz: int, channel: int | None, unit: str | None = None) -> None:
        self.bandwidth_hz, self.channel = bandwidth_hz, channel or 1
        self.unit = unit  # of levels, where they are measured
        self.offset = 0.0  # of the current file, where several are laid end to end

    def encoding(self, texts: Iterable[str]) -> str:
        """Of a file in which these names and labels may appear."""
        return "utf-8"

    def header(self) -> str:
        return ""

    def footer(self) -> str:
        return ""

    def event(self, file: str, event: Event, start: datetime | None = None) -> str:
        raise NotImplementedError

    def started(self, event: Event) -> str:
        """For live sound. A table of events has no row for it."""
        return ""

    def end(self, outcome: Outcome) -> str:
        self.offset += outcome.prediction.duration if outcome.prediction else 0
        return ""

    def whole(self, outcome: Outcome) -> str:
        return self.events(outcome) + self.end(outcome)

    def events(self, outcome: Outcome) -> str:
        found = outcome.prediction
        return "".join(self.event(outcome.file, event, found.start_time) for event in found.events) if found else ""


class Document(Writer):
    """Gives no text as it goes, and is saved once it has heard of every file."""

    def event(self, file: str, event: Event, start: datetime | None = None) -> str:
        return ""

    def save(self, path: Path, meter: Meter) -> None:
        raise NotImplementedError


class JsonLines(Writer):
    """A line for each file. Live sound also gets a line as each event begins, and one once it is over."""

    def started(self, event: Event) -> str:
        begun = {"start": event.start, "label": event.label, "probability": event.probability}
        return json.dumps({"file": "-", "started": begun}) + "\n"

    def event(self, file: str, event: Event, start: datetime | None = None) -> str:
        return json.dumps({"file": file, "event": event_record(event, start)}) + "\n"

    def end(self, outcome: Outcome) -> str:
        return json.dumps(outcome.to_record()) + "\n"

    whole = end


class Json(Writer):
    """An array of the same records."""

    _separator = "\n"

    def header(self) -> str:
        return "["

    def footer(self) -> str:
        return "\n]\n"

    def event(self, file: str, event: Event, start: datetime | None = None) -> str:
        return ""

    def end(self, outcome: Outcome) -> str:
        separator, self._separator = self._separator, ",\n"
        return separator + json.dumps(outcome.to_record())


class Csv(Writer):
    """A row for each event, and one for a file with none or with an error, so that every file appears.

    With levels every file has such a row, which holds its own.
    """

    def encoding(self, texts: Iterable[str]) -> str:
        # Excel needs a byte order mark to read UTF-8. Some programs trip over one, so plain ASCII goes without.
        return "utf-8" if all(map(str.isascii, texts)) else "utf-8-sig"

    def header(self) -> str:
        levels = ("leq", "max", "l10", "l90", "clipped", "unit") if self.unit else ()
        return self._row("file", "start", "end", "label", "probability", "clock_time", "error", *levels)

    def event(self, file: str, event: Event, start: datetime | None = None) -> str:
        times = (f"{event.start:.3f}", f"{event.end:.3f}")
        levels = (event.leq, event.max, None, None, event.clipped, self.unit) if self.unit else ()
        return self._row(file, *times, event.label, event.probability, clock_time(start, event.start), None, *levels)

    def end(self, outcome: Outcome) -> str:
        found, row = outcome.prediction, (outcome.file, *[None] * 5, outcome.error or outcome.note)
        if found and (own := found.levels):
            return self._row(*row, own.leq, own.max, own.l10, own.l90, own.clipped, own.unit)
        if self.unit:
            return self._row(*row, *[None] * 6)
        return "" if found and found.events and not outcome.error else self._row(*row)

    def _row(self, *cells: object) -> str:
        return csv_line(*cells)


class Tsv(Csv):
    def _row(self, *cells: object) -> str:
        csv.writer(line := io.StringIO(), "excel-tab").writerows(csv.reader([csv_line(*cells)]))
        return line.getvalue().removesuffix("\r\n") + "\n"


class Raven(Writer):
    selections = 0

    def header(self) -> str:
        levels = (f"Leq ({self.unit})", f"Max ({self.unit})", "Clipped (yes/no)")
        return self._with_levels(RAVEN_HEADER, *levels)

    def event(self, file: str, event: Event, start: datetime | None = None) -> str:
        self.selections += 1
        found = Annotation(file, event.label, event.start, event.end)
        line = raven_line(found, self.offset, self.selections, self.channel, self.bandwidth_hz, event.probability)
        return self._with_levels(line, event.leq, event.max, "yes" if event.clipped else "no")

    def _with_levels(self, line: str, *cells: object) -> str:
        texts = ("" if cell is None else str(cell) for cell in cells)
        return "\t".join([line.removesuffix("\n"), *texts]) + "\n" if self.unit else line


class Audacity(Writer):
    def event(self, file: str, event: Event, start: datetime | None = None) -> str:
        levels = f"Leq {figure(event.leq)} max {figure(event.max)} {self.unit}{' clipped' if event.clipped else ''}"
        label = f"{event.label} [{levels}]" if self.unit else event.label
        return audacity_line(Annotation(file, label, event.start, event.end), self.offset)


WRITERS = {"jsonl": JsonLines, "json": Json, "csv": Csv, "tsv": Tsv, "raven": Raven, "audacity": Audacity}


def choose_format(asked: str | None, out: Path | None) -> str:
    """A file holds what its name says."""
    suffix = out.suffix.lower() if out else ""
    if suffix in SURVEY_FORMATS:
        allowed = [SURVEY_FORMATS[suffix]]
    elif suffix in OTHER_FORMATS:
        kinds = ".csv, .tsv, .json, .jsonl, .txt, .html or .xlsx"
        raise UsageError(f"esc predict does not write {suffix} files. Give --out a {kinds}.")
    else:
        allowed = _FORMATS_OF_SUFFIX.get(suffix, ["table", *WRITERS])
    if asked and asked not in allowed:
        raise UsageError(f"A {suffix} file cannot hold --format {asked}. Leave --format out, or give --out a .txt.")
    return asked or allowed[0]
