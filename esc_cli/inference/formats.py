"""One small writer for each machine-readable format. Each turns a file's outcome into lines of text."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from esc_cli.inference.classifier import Prediction, Ranked
from esc_cli.inference.clock import clock_time, start_time
from esc_cli.inference.events import Event
from esc_cli.labels.formats import RAVEN_HEADINGS, audacity_line, raven_line
from esc_cli.spreadsheet import as_text, csv_line


@dataclass(frozen=True)
class Outcome:
    file: str
    prediction: Prediction | None  # None where nothing could be read
    error: str | None = None

    def to_record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"file": self.file}
        if found := self.prediction:
            record |= {"duration": found.duration, "label": found.label, "top": [asdict(rank) for rank in found.top]}
            record["events"] = [event_record(self.file, event) for event in found.events]
        return record | ({"error": self.error} if self.error else {})

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        prediction = None
        if "top" in record:
            events = [Event(e["start"], e["end"], e["label"], e["probability"]) for e in record["events"]]
            prediction = Prediction(record["duration"], record["label"], [Ranked(**r) for r in record["top"]], events)
        return cls(record["file"], prediction, record.get("error"))


def event_record(file: str, event: Event) -> dict[str, Any]:
    clock = clock_time(start_time(file), event.start)
    return vars(event) | ({"clock_time": clock} if clock else {})


class Writer:
    """Text for the head of the output, for each event, and for each file's end."""

    def __init__(self, bandwidth_hz: int, channel: int | None) -> None:
        self.bandwidth_hz, self.channel = bandwidth_hz, channel or 1
        self.offset = 0.0  # of the current file, where several are laid end to end

    def header(self) -> str:
        return ""

    def event(self, file: str, event: Event) -> str:
        raise NotImplementedError

    def end(self, outcome: Outcome) -> str:
        self.offset += outcome.prediction.duration if outcome.prediction else 0
        return ""

    def whole(self, outcome: Outcome) -> str:
        events = outcome.prediction.events if outcome.prediction else []
        return "".join(self.event(outcome.file, event) for event in events) + self.end(outcome)


class JsonLines(Writer):
    """A line for each file. Live sound also gets a line for each event as it happens."""

    def event(self, file: str, event: Event) -> str:
        return json.dumps({"file": file, "event": event_record(file, event)}) + "\n"

    def end(self, outcome: Outcome) -> str:
        return json.dumps(outcome.to_record()) + "\n"

    whole = end


class Csv(Writer):
    """A row for each event, and one for a file with none or with an error, so that every file appears."""

    def header(self) -> str:
        return csv_line("file", "start", "end", "label", "probability", "clock_time", "error")

    def event(self, file: str, event: Event) -> str:
        clock = clock_time(start_time(file), event.start)
        return csv_line(file, f"{event.start:.3f}", f"{event.end:.3f}", event.label, event.probability, clock, None)

    def end(self, outcome: Outcome) -> str:
        is_told = outcome.prediction and outcome.prediction.events and not outcome.error
        return "" if is_told else csv_line(outcome.file, *[None] * 5, outcome.error)


class Raven(Writer):
    selections = 0

    def header(self) -> str:
        return raven_line(*RAVEN_HEADINGS)

    def event(self, file: str, event: Event) -> str:
        self.selections += 1
        times = (self.offset + event.start, self.offset + event.end)
        where = (file if file == "-" else Path(file).absolute(), event.start)
        what = (as_text(event.label), event.probability)
        return raven_line(self.selections, "Spectrogram 1", self.channel, *times, 0, self.bandwidth_hz, *where, *what)


class Audacity(Writer):
    def event(self, file: str, event: Event) -> str:
        return audacity_line(self.offset + event.start, self.offset + event.end, as_text(event.label))


WRITERS: dict[str, type[Writer]] = {"jsonl": JsonLines, "csv": Csv, "raven": Raven, "audacity": Audacity}
