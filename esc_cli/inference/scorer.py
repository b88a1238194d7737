"""The one window scorer, behind both `evaluate` and `predict`. It runs an encoder and a head."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from esc_cli.audio.samples import Samples, sounding_span
from esc_cli.audio.windows import clip_starts, slide, window_at
from esc_cli.files import file_digest
from esc_cli.inference.model_file import ModelInfo
from esc_cli.parallel import ordered_map
from esc_cli.runtime import EMBEDDING, INPUT, PROBABILITIES, Session
from esc_cli.tasks import Scores


@dataclass(frozen=True)
class Window:
    start: int  # in the file, in samples at the model's rate
    samples: Samples  # the file's own, without fill
    filled: Samples  # as the model heard them
    embedding: Scores
    probabilities: Scores


class Scorer:
    """Takes samples at the model's rate and within its band. May be shared between threads."""

    def __init__(self, path: Path, threads: int | None = None) -> None:
        self.path, self._threads = path, threads
        self.encoder = self.head = Session(path)
        self.metadata = self.head.metadata
        self.info = ModelInfo.from_metadata(self.metadata, path)

    def digest(self) -> str:
        return file_digest(self.path)[:16]

    def outputs(self, window: Samples) -> dict[str, Scores]:
        """All that the model says of one window. One at a time stays in cache, and suits folded kernels."""
        found = self.encoder.run({INPUT: window[None]})
        if self.head is not self.encoder:
            found |= self.head.run(found)
        return {name: batch[0] for name, batch in found.items()}

    def clip_windows(self, samples: Samples) -> tuple[list[int], Samples]:
        """The windows that vote on a clip, after trimming, and where each starts in the untrimmed clip."""
        span, info = sounding_span(samples), self.info
        starts = clip_starts(span.stop - span.start, info.window, info.windows, info.fill)
        windows = np.stack([window_at(samples[span], start, info.window, info.fill) for start in starts])
        return [span.start + start for start in starts], windows

    def score_clip(self, samples: Samples) -> list[Window]:
        def score(piece: tuple[int, Samples]) -> Window:
            start, filled = piece
            return self._score(max(start, 0), samples[max(start, 0) : start + len(filled)], filled)

        pieces = list(zip(*self.clip_windows(samples), strict=True))
        return list(ordered_map(score, pieces, self._threads if len(pieces) > 1 else 1))

    def score_stream(self, blocks: Iterable[Samples], hop: int, is_live: bool = False) -> Iterator[Window]:
        def score(piece: tuple[int, Samples]) -> Window:
            return self._score(*piece, window_at(piece[1], 0, self.info.window, self.info.fill))

        return ordered_map(score, slide(blocks, self.info.window, hop), 1 if is_live else self._threads)

    def _score(self, start: int, samples: Samples, filled: Samples) -> Window:
        found = self.outputs(filled)
        return Window(start, samples, filled, found[EMBEDDING], found[PROBABILITIES])
