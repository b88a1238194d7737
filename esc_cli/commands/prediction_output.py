"""Sending predictions to stdout or a file as they come. `write_` functions return how many inputs failed."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from esc_cli.commands.display import TerminalMeter, printable, say
from esc_cli.errors import AudioError, UsageError
from esc_cli.inference.batch import Batch
from esc_cli.inference.classifier import Classifier
from esc_cli.inference.formats import Outcome, Writer
from esc_cli.inference.journal import open_journal
from esc_cli.inference.sharing import collect_stopped_shares, score_share
from esc_cli.parallel import Rank


def write_batch(batch: Batch, writer: Writer, out: Path | None, wait: bool) -> int:
    with TerminalMeter() as meter, ExitStack() as stack:
        write: Callable[[str], object] = _print
        journal, failures = None, 0
        if out:
            settings = _settings(batch, writer)
            journal = stack.enter_context(open_journal(out, settings, batch.files, wait))
            collect_stopped_shares(journal, out, settings)
            draft = stack.enter_context(journal.output())
            write = stack.enter_context(draft.open("w", encoding="utf-8", errors="backslashreplace", newline="")).write
        write(writer.header())
        for outcome in batch.outcomes(meter, journal):
            if not out and sys.stdout.isatty():
                meter.clear()
            write(writer.whole(outcome))
            if outcome.error:
                failures += 1
                meter.say(f"Error: {outcome.error}")
    return failures


def finish_share(batch: Batch, writer: Writer, out: Path, rank: Rank) -> bool:
    with TerminalMeter() as meter:
        return score_share(batch, out, _settings(batch, writer), rank, meter)


def _settings(batch: Batch, writer: Writer) -> dict[str, object]:
    return {"format": type(writer).__name__, **batch.settings()}


def write_live(classifier: Classifier, writer: Writer, out: Path | None) -> int:
    """Live sound cannot be heard again, so each event goes straight to its destination."""
    if out and out.exists():
        raise UsageError(f"{out} exists, and a live stream cannot resume. Choose another --out.")
    with ExitStack() as stack:
        write: Callable[[str], object] = _print
        if out:
            out.parent.mkdir(parents=True, exist_ok=True)
            write = stack.enter_context(out.open("x", buffering=1, encoding="utf-8", newline="")).write
        stack.enter_context(_interrupt_ends_input())
        write(writer.header())
        try:
            found = classifier.follow("-", lambda event: write(writer.event("-", event)))
            outcome = Outcome("-", found, found.error and f"Standard input {found.error}")
        except AudioError as error:
            outcome = Outcome("-", None, f"Standard input {error}")
        write(writer.end(outcome))
    if outcome.error:
        say(f"Error: {outcome.error}")
    return int(bool(outcome.error))


def _print(text: str) -> None:
    if sys.stdout.isatty():
        text = "\n".join("\t".join(map(printable, line.split("\t"))) for line in text.split("\n"))
    sys.stdout.write(text)
    sys.stdout.flush()


@contextmanager
def _interrupt_ends_input() -> Iterator[None]:
    """Ctrl-C is how listening ends. Taken as the end of the stream, it loses no open event."""

    def end_input(*_: object) -> None:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        signal.signal(signal.SIGINT, before)

    before = signal.signal(signal.SIGINT, end_input)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
