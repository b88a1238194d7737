"""One batch of files among torchrun's ranks. They meet only in files, so predicting still needs no torch."""

import glob
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from esc_cli.errors import UsageError
from esc_cli.inference.batch import Batch
from esc_cli.inference.journal import JOURNAL_SUFFIX, Journal, open_journal
from esc_cli.parallel import Rank
from esc_cli.progress import Meter


def score_share(batch: Batch, out: Path, settings: dict[str, object], rank: Rank, meter: Meter) -> bool:
    """Score this rank's files into the output's journal. Returns whether every rank has now done so."""
    with open_journal(out, settings, batch.files, wait=True) as journal:
        collect_stopped_shares(journal, out, settings)
        share = [file for file in batch.files[rank.index :: rank.count] if not batch.is_done(file, journal)]
    # A journal of its own, so that no rank waits for another between files.
    with open_journal(out.with_name(f"{out.name}.rank{rank.index}"), settings, share, wait=True) as own:
        for _ in replace(batch, files=share).outcomes(meter, own):
            pass
        with open_journal(out, settings, batch.files, wait=True) as journal:
            journal.take_over(own)
            return all(map(journal.has_tried, batch.files))


def collect_stopped_shares(journal: Journal, out: Path, settings: dict[str, object]) -> None:
    """Keep what killed ranks had scored, however many ranks there are now."""
    for path in out.parent.glob(f".{glob.escape(out.name)}.rank*{JOURNAL_SUFFIX}"):
        part = out.with_name(path.name[1:].removesuffix(JOURNAL_SUFFIX))
        with suppress(UsageError), open_journal(part, settings, []) as stopped:  # a running rank's is locked
            journal.take_over(stopped)
