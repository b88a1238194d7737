"""A survey as one HTML page that needs nothing else, not even a script."""

import base64
import io
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from heapq import nlargest, nsmallest
from importlib.resources import files
from itertools import count
from pathlib import Path

import jinja2
import numpy as np
import soundfile

from esc_cli.audio.decode import Recording
from esc_cli.audio.levels import TICKS_PER_SECOND
from esc_cli.audio.samples import cut_spans, resample
from esc_cli.errors import AudioError
from esc_cli.inference.formats import figure
from esc_cli.labels.record import UNIDENTIFIED
from esc_cli.parallel import ordered_map
from esc_cli.progress import Meter
from esc_cli.survey.charts import Chart, Scale, Series, draw
from esc_cli.survey.report import Report
from esc_cli.survey.timelines import short_name
from esc_cli.survey.totals import DAY, HOUR, Heard, Totals

_COLOURS = 7  # for classes. The next is for all other classes, and the last for unidentified sound
_LOUDEST, _LEAST_CERTAIN = 10, 6  # for each recorder
_MOST_SOUNDS = 120  # for the page, which bounds its size
_MOST_DAYS_DRAWN = 31
_SOUND_SECONDS, _SOUND_MARGIN, _SOUND_RATE = 8.0, 0.5, 24_000


@dataclass(frozen=True)
class _Section:
    """One recorder's part of the page."""

    totals: Totals
    colours: dict[str, int]
    chart: Chart
    days: dict[int, Chart]
    loudest: list[Heard]
    least_certain: list[Heard]

    def by_hour_of_day(self) -> dict[str, list[int | None]]:
        """Each class's count, or None for an hour that was never recorded."""
        counts: dict[int, Counter[str]] = defaultdict(Counter)
        for number, hour in self.totals.hours.items():
            counts[number % 24].update(hour.counts)
        labels = [total.label for total in self.totals.classes]
        return {label: [counts[at][label] if at in counts else None for at in range(24)] for label in labels}

    def power_by_hour_of_day(self) -> list[float]:
        sums = np.zeros((24, 2))
        for number, hour in self.totals.hours.items():
            sums[number % 24] += (hour.tally.energy, hour.tally.seconds)
        return [energy / seconds if seconds else 0 for energy, seconds in sums.tolist()]


class Page(Report):
    def save(self, path: Path, meter: Meter) -> None:
        meter.start("Writing the page", None)
        recorders = self.recorders()
        colours = _colours(recorders)
        sections = [self._section(totals, colours) for totals in recorders]
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters |= {
            "figure": lambda level: "–" if level is None else figure(level).replace("-", "−"),
            "level": self.level,
            "spoken": _length,
            "count_of": lambda number, noun: f"{number:,} {noun}{'' if number == 1 else 's'}",
            "number": "{:,}".format,
            "percent": _percent,
            "short": lambda file: "standard input" if file == "-" else short_name(file, self.survey.root),
            "name": lambda label: "Unidentified" if label == UNIDENTIFIED else label,
            "date": lambda clock: f"{clock:%a} {clock.day} {clock:%b %Y}",
        }
        outcomes = self.survey.outcomes
        page = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8")).render(
            report=self,
            sections=sections,
            sounds=self._sounds(sections) if self.layout.has_sound else {},
            failed=[outcome for outcome in outcomes if outcome.error],
            clipped=[o.file for o in outcomes if o.prediction and o.prediction.levels and o.prediction.levels.clipped],
            noted=[outcome for outcome in outcomes if outcome.note],
            other=_COLOURS,
            unidentified=UNIDENTIFIED,
            day_seconds=DAY,
        )
        path.write_text(page, encoding="utf-8", errors="backslashreplace", newline="")

    def _section(self, totals: Totals, colours: dict[str, int]) -> _Section:
        timeline = totals.timeline
        whole, numbers = Series(timeline.start, timeline.end), sorted({hour * HOUR // DAY for hour in totals.hours})
        has_days = timeline.origin and timeline.end - timeline.start > 1.5 * DAY and len(numbers) <= _MOST_DAYS_DRAWN
        days = {day: Series(day * DAY, (day + 1) * DAY) for day in numbers if has_days}
        for ticks in totals.ticks():
            whole.add(ticks)
            if days:
                days[int(ticks.times[0] // DAY)].add(ticks)
        scale = Scale.around(series.levels(self.calibration) for series in (whole, *days.values()))
        audible = (heard for heard in totals.events if heard.event.max is not None)
        loudest = nlargest(_LOUDEST, audible, lambda heard: heard.event.max or 0)
        named = (heard for heard in totals.events if heard.event.label != UNIDENTIFIED and heard not in loudest)
        # Classes take turns, or the one with the lowest threshold would fill the list.
        turns = defaultdict[str, Iterator[int]](count)
        doubtful = sorted(named, key=lambda heard: heard.event.probability)
        least_certain = nsmallest(_LEAST_CERTAIN, doubtful, lambda heard: next(turns[heard.event.label]))

        def drawn(series: Series, flagged: list[Heard]) -> Chart:
            return draw(series, timeline, scale, self.calibration, totals.events, colours, flagged)

        charts = drawn(whole, loudest), {day: drawn(series, []) for day, series in days.items()}
        return _Section(totals, colours, *charts, loudest, least_certain)

    def _sounds(self, sections: list[_Section]) -> dict[Heard, str]:
        """Where there are too many, each list's first events are chosen before any list's later ones."""
        lists = [events for section in sections for events in (section.loudest, section.least_certain)]
        ranked = [events[rank] for rank in range(_LOUDEST) for events in lists if rank < len(events)]
        by_file: dict[str, list[Heard]] = defaultdict(list)
        for heard in ranked[:_MOST_SOUNDS]:
            by_file[heard.file].append(heard)
        # The logs share one open file, so only the decoding is spread over threads.
        spans = [sorted((self._span(heard), heard) for heard in own) for own in by_file.values()]
        return dict(pair for pairs in ordered_map(lambda own: list(self._cut(own)), spans) for pair in pairs)

    def _span(self, heard: Heard) -> tuple[float, float]:
        """All of a short event, and the part of a long one around its loudest moment."""
        start, end = max(0, heard.event.start - _SOUND_MARGIN), heard.event.end + _SOUND_MARGIN
        if end - start > _SOUND_SECONDS and (log := self.survey.log_of(heard.file)):
            first, last = (round(time * TICKS_PER_SECOND) for time in (heard.event.start, heard.event.end))
            peak = (first + int(log.rows[first:last, 2].argmax())) / TICKS_PER_SECOND
            start = min(max(start, peak - _SOUND_SECONDS / 2), end - _SOUND_SECONDS)
        return start, min(end, start + _SOUND_SECONDS)

    def _cut(self, spans: list[tuple[tuple[float, float], Heard]]) -> Iterator[tuple[Heard, str]]:
        """As MP3, which every browser plays. The page says so where an event's sound is missing."""
        file = spans[0][1].file
        if file == "-" or not Path(file).is_file():  # a pipe cannot be read again
            return
        with suppress(AudioError), Recording(Path(file), self.classifier.options.channel) as recording:
            frames = [(round(start * recording.rate), round(end * recording.rate)) for (start, end), _ in spans]
            for (_, heard), cut in zip(spans, cut_spans(recording.blocks(), frames), strict=True):
                samples = np.concatenate(list(resample([cut], recording.rate, _SOUND_RATE)))
                samples = samples * (0.7 / max(float(np.abs(samples).max(initial=0)), 1e-9))
                soundfile.write(sound := io.BytesIO(), samples, _SOUND_RATE, format="MP3")
                yield heard, f"data:audio/mpeg;base64,{base64.b64encode(sound.getvalue()).decode()}"


def _colours(recorders: list[Totals]) -> dict[str, int]:
    """A class has one colour throughout. Those that bring the most energy have one to themselves."""
    shares: dict[str, float] = defaultdict(float)
    for totals in recorders:
        for total in totals.classes:
            shares[total.label] += totals.share(total.energy)
    ranked = sorted((label for label in shares if label != UNIDENTIFIED), key=shares.__getitem__, reverse=True)
    return {label: min(rank, _COLOURS) for rank, label in enumerate(ranked)} | {UNIDENTIFIED: _COLOURS + 1}


def _length(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    if round(seconds) < HOUR:
        parts = zip(divmod(round(seconds), 60), ("min", "s"), strict=True)
    else:
        parts = zip(divmod(round(seconds / 60), 60), ("h", "min"), strict=True)
    return " ".join(f"{number:,} {unit}" for number, unit in parts if number)


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"
