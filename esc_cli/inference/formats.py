"""One small writer for each machine-readable format. Each turns a file's outcome into lines of text."""

import csv
import io
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from esc_cli.audio.clock import clock_time, start_time
from esc_cli.audio.find import SOUND_SUFFIXES
from esc_cli.errors import UsageError
from esc_cli.inference.classifier import Prediction, Ranked
from esc_cli.inference.events import Event
from esc_cli.labels.record import RAVEN_HEADER, Annotation, audacity_line, raven_line
from esc_cli.spreadsheet import csv_line

# The formats that a file's name allows, with the one that it implies first.
_FORMATS_OF_SUFFIX = {
    ".csv": ["csv"],
    ".tsv": ["tsv", "raven", "audacity"],
    ".json": ["json", "jsonl"],
    ".jsonl": ["jsonl"],
    ".ndjson": ["jsonl"],
}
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
        return record | {key: text for key, text in (("note", self.note), ("error", self.error)) if text}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        prediction = None
        if "top" in record:
            events = [Event(e["start"], e["end"], e["label"], e["probability"]) for e in record["events"]]
            top, start = [Ranked(**rank) for rank in record["top"]], start_time(Path(record["file"]))
            prediction = Prediction(record["duration"], record["label"], top, events, None, start, record.get("note"))
        return cls(record["file"], prediction, record.get("error"))


def event_record(event: Event, start: datetime | None) -> dict[str, Any]:
    clock = clock_time(start, event.start)
    return vars(event) | ({"clock_time": clock} if clock else {})


class Writer:
    """Text for the head of the output, for each event, and for each file's end."""

    shows_notes = False  # where a person will see them

    def __init__(self, bandwidth_hz: int, channel: int | None) -> None:
        self.bandwidth_hz, self.channel = bandwidth_hz, channel or 1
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
    """A row for each event, and one for a file with none or with an error, so that every file appears."""

    def encoding(self, texts: Iterable[str]) -> str:
        # Excel needs a byte order mark to read UTF-8. Some programs trip over one, so plain ASCII goes without.
        return "utf-8" if all(map(str.isascii, texts)) else "utf-8-sig"

    def header(self) -> str:
        return self._row("file", "start", "end", "label", "probability", "clock_time", "error")

    def event(self, file: str, event: Event, start: datetime | None = None) -> str:
        times = (f"{event.start:.3f}", f"{event.end:.3f}")
        return self._row(file, *times, event.label, event.probability, clock_time(start, event.start), None)

    def end(self, outcome: Outcome) -> str:
        is_told = outcome.prediction and outcome.prediction.events and not outcome.error
        return "" if is_told else self._row(outcome.file, *[None] * 5, outcome.error or outcome.note)

    def _row(self, *cells: object) -> str:
        return csv_line(*cells)


class Tsv(Csv):
    def _row(self, *cells: object) -> str:
        csv.writer(line := io.StringIO(), "excel-tab").writerows(csv.reader([csv_line(*cells)]))
        return line.getvalue().removesuffix("\r\n") + "\n"


class Raven(Writer):
    selections = 0

    def header(self) -> str:
        return RAVEN_HEADER

    def event(self, file: str, event: Event, start: datetime | None = None) -> str:
        self.selections += 1
        found = Annotation(file, event.label, event.start, event.end)
        return raven_line(found, self.offset, self.selections, self.channel, self.bandwidth_hz, event.probability)


class Audacity(Writer):
    def event(self, file: str, event: Event, start: datetime | None = None) -> str:
        return audacity_line(Annotation(file, event.label, event.start, event.end), self.offset)


WRITERS = {"jsonl": JsonLines, "json": Json, "csv": Csv, "tsv": Tsv, "raven": Raven, "audacity": Audacity}


def choose_format(asked: str | None, out: Path | None) -> str:
    """A file holds what its name says."""
    suffix = out.suffix.lower() if out else ""
    if suffix in OTHER_FORMATS:
        raise UsageError(f"esc predict does not write {suffix} files. Give --out a .csv, .tsv, .json, .jsonl or .txt.")
    allowed = _FORMATS_OF_SUFFIX.get(suffix, ["table", *WRITERS])
    if asked and asked not in allowed:
        raise UsageError(f"A {suffix} file cannot hold --format {asked}. Leave --format out, or give --out a .txt.")
    return asked or allowed[0]
