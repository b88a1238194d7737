"""Many inputs through one model: in order, on every core, with one bad file never stopping the rest."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Event as Flag
from threading import Lock

from esc_cli.audio.find import sound_files
from esc_cli.errors import AudioError, UsageError
from esc_cli.inference import excerpts
from esc_cli.inference.classifier import Classifier
from esc_cli.inference.formats import OTHER_FORMATS, Outcome
from esc_cli.inference.journal import Journal, stamp
from esc_cli.inference.scorer import Window
from esc_cli.parallel import ordered_map
from esc_cli.progress import Meter
from esc_cli.runtime import PLAYBACK_OUTPUTS


def expand(inputs: Sequence[str], skip: Sequence[Path | None] = ()) -> list[str]:
    """Folders become the sound files in them. One with none stays, to be reported. `skip` is where clips go."""
    files: list[str] = []
    for name in inputs:
        found = sound_files(Path(name)) if name != "-" and Path(name).is_dir() else []
        for folder in (folder.resolve() for folder in skip if folder):
            if not Path(name).resolve().is_relative_to(folder):
                found = [path for path in found if not path.resolve().is_relative_to(folder)]
        files += [str(path) for path in found] or [name]
    return list(dict.fromkeys(files))


class _Abandoned(Exception):
    """Ends a worker in mid-file once nobody waits for it."""


@dataclass
class Batch:
    classifier: Classifier
    files: list[str]
    plots: Path | None = None
    clips: Path | None = None
    explanations: Path | None = None
    keeps_logs: bool = False

    def __post_init__(self) -> None:
        if self.explanations and PLAYBACK_OUTPUTS[0] not in self.classifier.scorer.head.outputs:
            raise UsageError(
                "--explain shows what a PlayItBack model replays, and this model is not one. "
                "Train one with `esc train --recipe playitback-small`, or use --plot."
            )
        suffix = self.plots.suffix.lower() if self.plots else ""
        if suffix == ".png" and len(self.files) > 1:
            raise UsageError(f"Each file gets a picture, so give --plot a folder, not {self.plots}.")
        if suffix in OTHER_FORMATS - {".png"}:
            raise UsageError(f"--plot draws no {suffix} files. Give it a folder, or a .png.")
        self._abandoned, self._one_at_a_time = Flag(), Lock()

    @cached_property
    def _picture_mark(self) -> str:
        return excerpts.mark_for(self.classifier.scorer.digest())

    @cached_property
    def _clip_mark(self) -> str:
        """Other settings would cut the same events again, at other times. Other classes only add to them."""
        options = self.classifier.options
        return excerpts.mark_for(self._picture_mark, options.threshold, options.hop, options.merge_gap, options.channel)

    def claim_outputs(self, is_resumed: bool) -> None:
        """Refuse to put clips or pictures among another model's, or over someone's own."""
        if self.clips:
            excerpts.claim_clips(self.clips, self._clip_mark, is_resumed)
        if self.plots:
            excerpts.claim_plots(self.plots, self.files, self._picture_mark, is_resumed)
        if self.explanations:
            excerpts.claim_explanations(self.explanations, self.files, self._picture_mark)

    def settings(self) -> dict[str, object]:
        """All that decides a file's outcome, besides the file."""
        extras = {"plot": str(self.plots), "clips": str(self.clips)}
        return {"model": self.classifier.scorer.digest(), **vars(self.classifier.options), **extras}

    def outcomes(self, meter: Meter, journal: Journal | None, known: set[str]) -> Iterator[Outcome]:
        """Files in `known`, from `scored`, are recalled from the journal."""
        stamps = {file: stamp(file) for file in self.files if file not in known}
        sizes = {file: found[0] + 1 if found else 1 for file, found in stamps.items()}
        meter.start("Listening", sum(sizes.values()))
        fresh = ordered_map(lambda file: self._score(file, sizes[file], meter), sizes)
        try:
            for file in self.files:
                outcome = journal.recall(file) if journal and file in known else next(fresh)
                if journal and file not in known:
                    journal.record(outcome, stamps[file])
                yield outcome
        finally:
            self._abandoned.set()

    def scored(self, journal: Journal) -> set[str]:
        return {file for file in self.files if self._is_done(file, journal)}

    def _is_done(self, file: str, journal: Journal) -> bool:
        if not journal.has(file) or (self.plots and not excerpts.plot_path(file, self.plots).exists()):
            return False
        if self.explanations and not excerpts.explanation_path(file, self.explanations).exists():
            return False
        # Single clips may have been moved in review, so only the loss of their folder counts.
        lost = journal.recall(file).prediction if self.clips and not self.clips.exists() else None
        return not (lost and lost.events)

    def _score(self, file: str, size: int, meter: Meter) -> Outcome:
        reported, best = 0.0, excerpts.BestWindows(len(self.classifier.info.classes))

        def report(share: float) -> None:
            nonlocal reported
            if self._abandoned.is_set():
                raise _Abandoned
            with self._one_at_a_time:
                meter.advance(size * (share - reported))
            reported = share

        def on_window(window: Window, share: float) -> None:
            if self.explanations:
                best.offer(window)
            report(share)

        try:
            if Path(file).is_dir() and os.access(file, os.R_OK):
                raise AudioError("is a folder with no sound files in it")
            if (self.clips or self.plots) and Path(file).is_fifo():
                raise AudioError("is a pipe, which cannot be read again for --clips or --plot")
            found = self.classifier.classify(file, on_window=on_window, keeps_log=self.keeps_logs)
            if self.clips and found.events:
                excerpts.save_clips(file, found, self.clips, self.classifier, self._clip_mark)
            if self.plots:
                excerpts.save_plot(file, found, self.plots, self.classifier, self._picture_mark)
            if self.explanations:
                from esc_cli.inference.explain import save_explanation

                save_explanation(file, found, best, self.explanations, self.classifier, self._picture_mark)
            outcome = Outcome(file, found, found.error and f"{file} {found.error}")
        except AudioError as error:
            outcome = Outcome(file, None, f"{file} {error}")
        report(1)
        return outcome
