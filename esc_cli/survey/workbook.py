"""A survey as an Excel workbook, with real dates and numbers."""

import io
import shutil
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from esc_cli.audio.levels import Levels
from esc_cli.labels.record import UNIDENTIFIED
from esc_cli.progress import Meter
from esc_cli.survey.report import Report
from esc_cli.survey.totals import DAY, HOUR, Totals

MAX_ROWS = 1_048_576  # of an Excel sheet

_CLOCK, _SECONDS, _SHARE, _TEXT = "yyyy-mm-dd hh:mm:ss", "0.000", "0.0%", "General"
_ABOUT_WIDTH, _LINE_POINTS = 110, 15
_CLASS_COLUMNS = 1000  # of the hours, well within Excel's 16,384
_CREATED = datetime(2000, 1, 1)  # so that the same survey gives the same file

Row = Sequence[object]


class _Column(NamedTuple):
    heading: str
    style: str = "0"  # a number format
    width: int = 11


_RECORDER, _FILE, _ERROR = _Column("recorder", _TEXT, 20), _Column("file", _TEXT, 42), _Column("error", _TEXT, 50)


class Workbook(Report):
    def save(self, path: Path, meter: Meter) -> None:
        meter.start("Writing the workbook", None)
        recorders = self.recorders()
        packed = io.BytesIO()  # on a full disk, XlsxWriter leaves its files open, to fail again at exit
        path.mkdir()  # for XlsxWriter's working files, which are then cleared after a kill as any draft is
        book = xlsxwriter.Workbook(packed, {"constant_memory": True, "use_zip64": True, "tmpdir": str(path)})
        book.set_properties({"title": _text(self.layout.title), "created": _CREATED})
        sheets = {
            "Events": self._events(recorders),
            "Hours": self._hours(recorders),
            "Days": self._days(recorders),
            "Classes": self._classes(recorders),
            "Files": self._files(recorders),
            "About": (
                [_Column(self.layout.title, _TEXT, 24), _Column("", _TEXT, _ABOUT_WIDTH)],
                self.statement().items(),
            ),
        }
        try:
            for name, (columns, rows) in sheets.items():
                if (parts := _write(book, name, columns, iter(rows))) > 1:
                    meter.say(f"A sheet holds {MAX_ROWS:,} rows, so '{name}' goes on up to sheet '{name} {parts}'.")
            book.close()
        except FileCreateError as error:
            cause = error.args[0]  # the OSError, such as a full disk's
            traceback.clear_frames(cause.__traceback__)  # which closes the zip file while its buffer is still open
            raise cause from None
        finally:
            for file in (file for sheet in book.worksheets() for file in (sheet.fh, sheet.row_data_fh)):
                with suppress(OSError):
                    file.close()
        shutil.rmtree(path)
        path.write_bytes(packed.getbuffer())

    def _level_columns(self, *names: str) -> list[_Column]:
        return [_Column(f"{name} ({self.unit})", "0.0") for name in names or ("Leq", "max", "L10", "L90")]

    def _events(self, recorders: list[Totals]) -> tuple[list[_Column], Iterable[Row]]:
        columns = [
            *(_RECORDER, _Column("clock time", f"{_CLOCK}.0", 22), _Column("label", _TEXT, 24)),
            *(_Column("probability", "0%"), _Column("duration (s)", _SECONDS), *self._level_columns("Leq", "max")),
            *(_Column("clipped"), _FILE, _Column("start (s)", _SECONDS), _Column("end (s)", _SECONDS), _ERROR),
        ]
        errors = {outcome.file: outcome.error for outcome in self.survey.outcomes}
        return columns, (
            [
                *(totals.timeline.name, totals.timeline.clock(file.start + event.start), event.label),
                *(None if event.label == UNIDENTIFIED else event.probability, round(event.end - event.start, 3)),
                *(event.leq, event.max, event.clipped, file.file, event.start, event.end, errors[file.file]),
            ]
            for totals in recorders
            for file in totals.timeline.files
            for event in file.found.events
        )

    def _hours(self, recorders: list[Totals]) -> tuple[list[_Column], Iterable[Row]]:
        labels = list(dict.fromkeys(total.label for totals in recorders for total in totals.classes))[:_CLASS_COLUMNS]
        columns = [
            *(_RECORDER, _Column("hour", "yyyy-mm-dd hh:mm", 18), _Column("hour of sound, without a clock", width=16)),
            *(_Column("recorded (s)", "0.0"), _Column("coverage", _SHARE), *self._level_columns(), _Column("events")),
            *(_Column(f"{label} (events)", width=14) for label in labels),
        ]
        return columns, (
            [
                *(totals.timeline.name, clock := totals.timeline.clock(number * HOUR), None if clock else number + 1),
                *(round(hour.tally.seconds, 3), round(min(1, hour.tally.seconds / HOUR), 4)),
                *(*_cells(hour.tally.levels(self.calibration)), hour.counts.total()),
                *(hour.counts[label] for label in labels),
            ]
            for totals in recorders
            for number, hour in totals.hours.items()
        )

    def _days(self, recorders: list[Totals]) -> tuple[list[_Column], Iterable[Row]]:
        names = [*(f"L{name} {hours}" for name, hours in self.period_hours().items()), "Lden"]
        columns = [
            _RECORDER,
            _Column("date", "yyyy-mm-dd", 12),
            *(c._replace(width=14) for c in self._level_columns(*names)),
        ]
        columns += [_Column(f"{name.split()[0]} coverage", _SHARE) for name in names]
        return columns, (
            [
                totals.timeline.name,
                "all" if day is None else totals.timeline.clock(day * DAY),
                *(self.level(period.power) for period in periods),
                *(round(period.coverage, 4) for period in periods),
            ]
            for totals in recorders
            for day, periods in totals.periods(self.layout.periods).items()
        )

    def _classes(self, recorders: list[Totals]) -> tuple[list[_Column], Iterable[Row]]:
        columns = [
            *(_RECORDER, _Column("class", _TEXT, 24), _Column("events"), _Column("total (s)", "0.0")),
            *(_Column("share of the recording", _SHARE, 13), _Column("share of energy", _SHARE)),
            *(column._replace(width=16) for column in self._level_columns("contribution to Leq", "max")),
        ]

        def rows(totals: Totals) -> Iterator[Row]:
            def energy(own: float) -> Row:
                return totals.share(own), self.level(totals.share(own) * totals.whole.power)

            for total in totals.classes:
                times = (round(total.seconds, 3), total.seconds / totals.seconds if totals.seconds else 0)
                yield totals.timeline.name, total.label, total.count, *times, *energy(total.energy), total.max
            yield totals.timeline.name, "(no event)", None, None, None, *energy(totals.background_energy)

        return columns, chain.from_iterable(map(rows, recorders))

    def _files(self, recorders: list[Totals]) -> tuple[list[_Column], Iterable[Row]]:
        columns = [
            *(_RECORDER, _FILE, _Column("clock time", _CLOCK, 20), _Column("duration (s)", _SECONDS)),
            *(*self._level_columns(), _Column("clipped"), _Column("events")),
            *(_Column("overlap (s)", _SECONDS), _ERROR, _Column("note", _TEXT, 50)),
        ]
        places = {file.file: (totals.timeline, file) for totals in recorders for file in totals.timeline.files}

        def rows() -> Iterator[Row]:
            for outcome in self.survey.outcomes:
                if not ((found := outcome.prediction) and found.levels):
                    yield None, outcome.file, *[None] * (len(columns) - 4), outcome.error
                    continue
                timeline, file = places[outcome.file]
                levels = (*_cells(found.levels), found.levels.clipped)
                rest = (len(file.found.events), round(file.repeated, 3), outcome.error, outcome.note)
                yield timeline.name, outcome.file, timeline.clock(file.start), found.duration, *levels, *rest

        return columns, rows()


def _cells(levels: Levels) -> Row:
    return levels.leq, levels.max, levels.l10, levels.l90


def _text(text: str) -> str:
    """A file's name may hold bytes of no known encoding. And XlsxWriter takes `<r>...</r>` for markup of its own."""
    return (f"{text} " if text.endswith("</r>") else text).encode(errors="backslashreplace").decode()


def _write(book: xlsxwriter.Workbook, name: str, columns: list[_Column], rows: Iterator[Row]) -> int:
    """Returns how many sheets the rows took."""
    is_about, headings, styles = name == "About", [], []
    for column in columns:
        common = {"valign": "top"} | ({"align": "left", "indent": 1} if column.style == _TEXT else {"align": "right"})
        headings.append(book.add_format(common | {"bold": True, "text_wrap": True, "bg_color": "#e8edf3", "bottom": 1}))
        styles.append(book.add_format(common | {"num_format": column.style, "text_wrap": is_about}))
    for part in count(1):
        sheet, last = book.add_worksheet(name if part == 1 else f"{name} {part}"), 0
        sheet.freeze_panes(1, 0)
        sheet.repeat_rows(0)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        sheet.set_row(0, 3 * _LINE_POINTS)
        for at, column in enumerate(columns):
            sheet.set_column(at, at, column.width + 2)
            sheet.write_string(0, at, _text(column.heading), headings[at])
        for last, row in enumerate(islice(rows, MAX_ROWS - 1), 1):
            if is_about:  # LibreOffice does not fit the height to wrapped text
                sheet.set_row(last, _LINE_POINTS * (len(str(row[1])) // _ABOUT_WIDTH + 1.3))
            for at, value in enumerate(row):
                if isinstance(value, str):  # `write` would look for formulas and links in it
                    sheet.write_string(last, at, _text(value), styles[at])
                elif isinstance(value, bool):
                    sheet.write_string(last, at, "yes" if value else "no", styles[at])
                elif value is not None:
                    sheet.write(last, at, value, styles[at])
        if not is_about:
            sheet.autofilter(0, 0, last, len(columns) - 1)
        if (following := next(rows, None)) is None:
            break
        rows = chain([following], rows)
    return part
