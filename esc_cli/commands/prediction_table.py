"""Predictions for a person to read. Plain text, so that a long timeline streams and a clip shows at once."""

from collections import Counter
from datetime import datetime

from esc_cli.audio.clock import clock_time, elapsed
from esc_cli.audio.windows import CLIP_SECONDS
from esc_cli.commands.display import printable
from esc_cli.inference.classifier import Prediction
from esc_cli.inference.events import Event
from esc_cli.inference.formats import Outcome, Writer

_BAR_CELLS = 24


class Table(Writer):
    shows_notes = True

    def event(self, file: str, event: Event, start: datetime | None = None) -> str:
        clock = clock_time(start, event.start)
        when = f"{elapsed(event.start)} - {elapsed(event.end)}" + (f"  {clock.replace('T', ' ')}" if clock else "")
        return f"  {when}  {event.probability:4.0%}  {printable(event.label)}\n"

    def started(self, event: Event) -> str:
        return f"  {elapsed(event.start)}   {'started':11}  {event.probability:4.0%}  {printable(event.label)}\n"

    def end(self, outcome: Outcome) -> str:
        return _title(outcome) + (_summary(outcome.prediction) if outcome.prediction else "")

    def whole(self, outcome: Outcome) -> str:
        found = outcome.prediction
        if found is None or found.duration <= CLIP_SECONDS or not found.events:
            return self.end(outcome)
        return f"{_title(outcome)}{self.events(outcome)}\n{_summary(found)}"


def _title(outcome: Outcome) -> str:
    found, file = outcome.prediction, printable(outcome.file)
    if found is None:
        return f"{file}: could not be read\n"
    if found.duration <= CLIP_SECONDS:
        verdict, length = printable(found.label or "no known sound"), f"{found.duration:.1f} s"
    else:
        verdict, length = _events(len(found.events)) if found.events else "no known sound", elapsed(found.duration)
    note = f"  Note: {found.note}\n" if found.note else ""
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
    width = max((len(printable(label)) for label, _, _ in rows), default=0)
    lines = (
        f"  {printable(label):{width}}  {figure}  {'█' * round(share * _BAR_CELLS)}" for label, figure, share in rows
    )
    return "".join(f"{line.rstrip()}\n" for line in lines)
