"""One batch of files among torchrun's ranks. They meet only in files, so predicting still needs no torch."""

from dataclasses import replace
from pathlib import Path

from esc_cli.inference.batch import Batch
from esc_cli.inference.journal import open_journal
from esc_cli.parallel import Rank
from esc_cli.progress import Meter


def score_share(batch: Batch, out: Path, settings: dict[str, object], rank: Rank, meter: Meter) -> bool:
    """Score this rank's files into the output's journal. Returns whether every rank has now done so."""
    with open_journal(out, settings, batch.files, wait=True) as journal:
        share = [file for file in batch.files[rank.index :: rank.count] if not journal.has(file)]
    # A journal of its own, so that no rank waits for another between files.
    with open_journal(out.with_name(f"{out.name}.{rank.index}of{rank.count}"), settings, share) as own:
        for _ in replace(batch, files=share).outcomes(meter, own):
            pass
        with open_journal(out, settings, batch.files, wait=True) as journal:
            journal.take_over(own)
            return all(map(journal.has_tried, batch.files))
