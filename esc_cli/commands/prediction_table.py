"""Predictions for a person to read. Plain text, so that a long timeline streams and a clip shows at once."""

from collections import Counter
from datetime import datetime

from esc_cli.audio.clock import clock_time, elapsed
from esc_cli.audio.levels import Levels, unit_of
from esc_cli.audio.windows import CLIP_SECONDS
from esc_cli.commands.display import printable
from esc_cli.inference.classifier import Options, Prediction
from esc_cli.inference.events import Event
from esc_cli.inference.formats import Outcome, Writer, figure
from esc_cli.labels.record import UNIDENTIFIED
from esc_cli.survey.totals import Survey, Totals

_BAR_CELLS = 24


class Table(Writer):
    shows_notes = needs_logs = True

    def __init__(self, bandwidth_hz: int, options: Options) -> None:
        super().__init__(bandwidth_hz, options.channel, unit_of(options.calibration) if options.has_levels else None)
        self._calibration, self._survey = options.calibration, Survey()

    def event(self, file: str, event: Event, start: datetime | None = None) -> str:
        clock = clock_time(start, event.start)
        when = f"{elapsed(event.start)} - {elapsed(event.end)}" + (f"  {clock.replace('T', ' ')}" if clock else "")
        levels = f"  Leq {figure(event.leq):>5}  max {figure(event.max):>5}" if self.unit else ""
        return f"  {when}{levels}  {_named(event)}{' (clipped)' if event.clipped else ''}\n"

    def started(self, event: Event) -> str:
        return f"  {elapsed(event.start)}   {'started':11}  {_named(event)}\n"

    def end(self, outcome: Outcome) -> str:
        return _title(outcome) + (_summary(outcome.prediction) if outcome.prediction else "")

    def whole(self, outcome: Outcome) -> str:
        self._survey.add(outcome)
        found = outcome.prediction
        if found is None or (found.duration <= CLIP_SECONDS and not self.unit) or not found.events:
            return self.end(outcome)
        return f"{_title(outcome)}{self.events(outcome)}\n{_summary(found)}"

    def footer(self) -> str:
        timelines = self._survey.timelines() if len(self._survey.outcomes) > 1 else []
        return "".join(self._totals(Totals(timeline, self._survey.log_of)) for timeline in timelines)

    def _totals(self, totals: Totals) -> str:
        timeline, count = totals.timeline, len(totals.timeline.files)
        sums = ("1 file" if count == 1 else f"{count:,} files", elapsed(totals.seconds), _events(len(totals.events)))
        text = f"\nTotal for {printable(timeline.name)}: {', '.join(sums)}\n"
        if timeline.origin:
            gaps = [gap.seconds for gap in timeline.gaps()]
            missing = f", with {elapsed(sum(gaps))} not recorded" if gaps else ""
            first, last = (f"{timeline.clock(time):%Y-%m-%d %H:%M:%S}" for time in (timeline.start, timeline.end))
            text += f"  {first} to {last}{missing}\n"
        if self.unit:
            is_clipped = any(file.found.levels and file.found.levels.clipped for file in timeline.files)
            text += _levels(totals.whole.levels(self._calibration, is_clipped))
        longest, rows = max((len(_events(total.count)) for total in totals.classes), default=0), []
        for total in totals.classes:
            figures = f"{elapsed(total.seconds)} in {_events(total.count):>{longest}}"
            share = totals.share(total.energy) if self.unit else total.seconds / max(totals.seconds, total.seconds)
            rows.append((total.label, f"{figures}  {share:6.1%} of the energy" if self.unit else figures, share))
        return text + _bars(rows)


def _named(event: Event) -> str:
    return f"{'' if event.label == UNIDENTIFIED else f'{event.probability:.0%}':>4}  {printable(event.label)}"


def _levels(levels: Levels) -> str:
    if levels.leq is None:
        return "  No level: digital silence\n"
    named = {"Leq": levels.leq, "max": levels.max, "L10": levels.l10, "L90": levels.l90}
    figures = "  ".join(f"{name} {figure(level)}" for name, level in named.items())
    return f"  {figures} {levels.unit}{'; clipped, so the true levels are higher' if levels.clipped else ''}\n"


def _title(outcome: Outcome) -> str:
    found, file = outcome.prediction, printable(outcome.file)
    if found is None:
        return f"{file}: could not be read\n"
    if found.duration <= CLIP_SECONDS:
        verdict, length = printable(found.label or "no known sound"), f"{found.duration:.1f} s"
    else:
        verdict, length = _events(len(found.events)) if found.events else "no known sound", elapsed(found.duration)
    note = f"  Note: {found.note}\n" if found.note else ""
    note += _levels(found.levels) if found.levels else ""
    return f"{file} ({length}{', read only in part' if outcome.error else ''}): {verdict}\n{note}"


def _events(count: int) -> str:
    return "1 event" if count == 1 else f"{count:,} events"


def _summary(found: Prediction) -> str:
    """A clip's top classes, or a recording's time for each class."""
    if found.duration <= CLIP_SECONDS:
        rows = [(rank.label, f"{rank.probability:6.1%}", rank.probability) for rank in found.top]
        rows = [] if found.note and not found.top[0].probability else rows
    else:
        milliseconds, counts = Counter[str](), Counter(event.label for event in found.events)
        for event in found.events:
            milliseconds[event.label] += round(1000 * (event.end - event.start))
        longest = max(map(len, map(_events, counts.values())), default=0)
        rows = [
            (label, f"{elapsed(time / 1000)} in {_events(counts[label]):>{longest}}", time / 1000 / found.duration)
            for label, time in milliseconds.most_common()
        ]
    return _bars(rows)


def _bars(rows: list[tuple[str, str, float]]) -> str:
    width = max((len(printable(label)) for label, _, _ in rows), default=0)
    lines = (f"  {printable(label):{width}}  {text}  {'█' * round(share * _BAR_CELLS)}" for label, text, share in rows)
    return "".join(f"{line.rstrip()}\n" for line in lines)
