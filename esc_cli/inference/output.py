"""Sending predictions to a file or to `emit` as they come. `write_` functions return how many inputs failed."""

import glob
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from esc_cli.errors import AudioError, UsageError
from esc_cli.files import atomic, exclusive, free_path
from esc_cli.inference.batch import Batch
from esc_cli.inference.classifier import Classifier
from esc_cli.inference.formats import Document, Outcome, Writer
from esc_cli.inference.journal import JOURNAL_SUFFIX, Journal, open_journal
from esc_cli.parallel import Rank
from esc_cli.progress import Meter

Emit = Callable[[str], object]


def write_batch(
    batch: Batch, writer: Writer, out: Path | None, emit: Emit, meter: Meter, after_ranks: bool = False
) -> int:
    with ExitStack() as stack:
        journal, scored, failures = None, set[str](), 0
        if out:
            journal = stack.enter_context(_main_journal(batch, writer, out, wait=after_ranks))
            draft = stack.enter_context(journal.output())
            scored = batch.scored(journal)
            if not after_ranks:  # each has spoken for its own files
                _say_scored(scored, batch.files, meter)
            if not isinstance(writer, Document):
                encoding = writer.encoding([*batch.files, *batch.classifier.info.classes])
                file = draft.open("w", encoding=encoding, errors="backslashreplace", newline="")
                emit = stack.enter_context(file).write
        else:
            batch.claim_outputs(is_resumed=False)
        emit(writer.header())
        for outcome in batch.outcomes(meter, journal, scored):
            emit(writer.whole(outcome))
            failures += _report(outcome, meter, is_shown=writer.shows_notes and not out)
        emit(writer.footer())
        if isinstance(writer, Document):
            writer.save(draft, meter)
    return failures


def write_live(classifier: Classifier, writer: Writer, out: Path | None, emit: Emit, meter: Meter) -> int:
    """Live sound cannot be heard again, so each event goes straight to its destination."""
    if out and out.exists():
        raise UsageError(f"{out} exists, and a live stream cannot resume. Choose another --out.")
    with ExitStack() as stack:
        if out:
            out.parent.mkdir(parents=True, exist_ok=True)
        if out and not isinstance(writer, Document):
            encoding = writer.encoding(classifier.info.classes)
            emit = stack.enter_context(out.open("x", buffering=1, encoding=encoding, newline="")).write
        emit(writer.header())
        try:
            found = classifier.follow(
                "-",
                lambda event: emit(writer.event("-", event)),
                on_start=lambda event: emit(writer.started(event)),
                keeps_log=isinstance(writer, Document),
            )
            outcome = Outcome("-", found, found.error and f"Standard input {found.error}")
        except AudioError as error:
            outcome = Outcome("-", None, f"Standard input {error}")
        emit(writer.end(outcome) + writer.footer())
        if out and isinstance(writer, Document):
            with exclusive(out, wait=True), atomic(target := free_path(out)) as draft:
                writer.save(draft, meter)
            if target != out:
                meter.say(f"Something else was saved as {out} meanwhile, so the survey is {target}.")
    return _report(outcome, meter, is_shown=writer.shows_notes and not out)


def score_share(batch: Batch, writer: Writer, out: Path, rank: Rank, meter: Meter) -> bool:
    """Score this torchrun rank's files into the output's journal. Returns whether every rank has now done so.

    Ranks meet only in files, so predicting still needs no torch.
    """
    settings, files = _settings(batch, writer), batch.files[rank.index :: rank.count]
    with _main_journal(batch, writer, out, wait=True) as journal:
        scored = replace(batch, files=files).scored(journal)
    _say_scored(scored, files, meter)
    share = replace(batch, files=[file for file in files if file not in scored])
    # A journal of its own, so that no rank waits for another between files.
    with open_journal(out.with_name(f"{out.name}.rank{rank.index}"), settings, share.files, wait=True) as own:
        for _ in share.outcomes(meter, own, share.scored(own)):
            pass
        with open_journal(out, settings, batch.files, wait=True) as journal:
            journal.take_over(own)
            return all(map(journal.has_tried, batch.files))


@contextmanager
def _main_journal(batch: Batch, writer: Writer, out: Path, wait: bool) -> Iterator[Journal]:
    """With what killed ranks had scored, however many ranks there are now."""
    settings = _settings(batch, writer)
    with open_journal(out, settings, batch.files, wait) as journal:
        for path in out.parent.glob(f".{glob.escape(out.name)}.rank*{JOURNAL_SUFFIX}"):
            part = out.with_name(path.name[1:].removesuffix(JOURNAL_SUFFIX))
            with suppress(UsageError), open_journal(part, settings, []) as stopped:  # a running rank's is locked
                journal.take_over(stopped)
        batch.claim_outputs(is_resumed=any(map(journal.has, batch.files)))
        yield journal


def _settings(batch: Batch, writer: Writer) -> dict[str, object]:
    return {"format": type(writer).__name__, **batch.settings()}


def _say_scored(scored: set[str], files: list[str], meter: Meter) -> None:
    if scored:
        meter.say(f"{len(scored):,} of {len(files):,} files are already scored.")


def _report(outcome: Outcome, meter: Meter, is_shown: bool) -> int:
    if outcome.note and not is_shown:
        meter.say(f"{outcome.file}: {outcome.note}")
    if outcome.error:
        meter.say(f"Error: {outcome.error}")
    return int(bool(outcome.error))
