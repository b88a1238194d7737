"""The one window scorer, behind both `evaluate` and `predict`. It runs an encoder and a head."""

import json
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, islice
from pathlib import Path

import numpy as np

from esc_cli.audio.envelope import Envelope, cell_powers
from esc_cli.audio.samples import Samples, is_silent
from esc_cli.audio.windows import VOTE_SECONDS, Piece, place_windows, slide, window_at
from esc_cli.clap.checkpoint import AUDIO_FILE, Checkpoint, open_checkpoint
from esc_cli.files import file_digest
from esc_cli.inference.model_file import ENCODER_KEY, ModelInfo
from esc_cli.parallel import ordered_map
from esc_cli.runtime import (
    EMBEDDING,
    FRAME_ACTIVITY,
    FRAME_EMBEDDINGS,
    FRAME_PROBABILITIES,
    INPUT,
    PROBABILITIES,
    Session,
)
from esc_cli.tasks import Scores

DEFAULT_HOP, LIVE_HOP = 0.75, 0.1  # of the window
WORTH_SEPARATING = 0.5  # a frame's probability, from which the sounds on either side of a pause are scored apart

_FOREGROUND_POWER = 4
_SAME_SOUND = 0.8  # a cosine. Seven pauses in ten lie within one sound, and need no scoring apart


@dataclass(frozen=True)
class Window:
    """A model that has no frames gives the whole window as its one frame."""

    start: int  # in the file, in samples at the model's rate
    samples: Samples  # the file's own, without fill
    filled: Samples  # as the model heard them
    embedding: Scores
    probabilities: Scores
    frame_embeddings: Scores  # [frames, dimensions], of `filled`
    frame_probabilities: Scores  # [frames, classes], of `samples`

    @property
    def frame_step(self) -> float:
        return len(self.filled) / len(self.frame_embeddings)


class Vote:
    """Ranks the classes of a sound of any length: by the best mean probability over a clip's worth of windows in a row.

    Windows that are mostly background barely count, so that more quiet changes nothing. For a clip and a model
    without a background output, this is the plain mean of the PTFMSAN paper.
    """

    def __init__(self, info: ModelInfo, windows: Iterable[Scores] = ()) -> None:
        count = max(info.windows, math.ceil(VOTE_SECONDS * info.sample_rate / info.window) + 1)
        self._recent: deque[Scores] = deque(maxlen=count)
        self._best = np.zeros(len(info.classes), np.float32)
        for probabilities in windows:
            self.add(probabilities)

    def add(self, probabilities: Scores) -> None:
        if len(self._recent) == self._recent.maxlen:
            self._best = self.result
        self._recent.append(probabilities)

    @property
    def result(self) -> Scores:
        if not self._recent:
            return self._best
        recent = np.array(self._recent, np.float64)
        weights = (2 * recent.sum(1)).clip(1e-9, 1) ** _FOREGROUND_POWER
        return np.asarray(np.maximum(self._best, weights @ recent / weights.sum()), np.float32)


class Scorer:
    """Takes samples at the model's rate and within its band. May be shared between threads."""

    def __init__(self, path: Path, threads: int | None = None) -> None:
        self.path, self._threads = path, threads
        self.head = Session(path)
        self.metadata = self.head.metadata
        self.info = ModelInfo.from_metadata(self.metadata, path)
        stored = json.loads(self.metadata.get(ENCODER_KEY, "null"))
        self.checkpoint = Checkpoint(**stored) if stored else None

    @property
    def is_head_alone(self) -> bool:
        return INPUT not in self.head.inputs

    @cached_property
    def encoder(self) -> Session:
        if self.checkpoint and self.is_head_alone:
            return audio_encoder(open_checkpoint(self.checkpoint.source, self.checkpoint.digest))
        return self.head

    def digest(self) -> str:
        return file_digest(self.path)[:16]

    def outputs(self, window: Samples) -> dict[str, Scores]:
        """All that the model says of one window. One at a time stays in cache, and suits folded kernels."""
        found = self.encoder.run({INPUT: window[None]})
        if self.is_head_alone:
            found |= self.head.run(found)
        return {name: batch[0] for name, batch in found.items()}

    def score(
        self, blocks: Iterable[Samples], hop: int | None = None, skips_silence: bool = True, separates: bool = True
    ) -> Iterator[Window]:
        """A sound of any length, in order of start. Work that needs only embeddings is faster without `separates`."""
        pieces = pieces_of(blocks, self.info, hop)
        first = list(islice(pieces, 2))
        threads = self._threads if len(first) > 1 else 1
        _ = self.encoder  # loaded once, before the threads
        return ordered_map(lambda piece: self._score(piece, skips_silence, separates), chain(first, pieces), threads)

    def score_live(self, blocks: Iterable[Samples], hop: int | None = None) -> Iterator[Window]:
        """Reads nothing ahead, and does not wait for the first window to fill."""
        window, fill = self.info.window, self.info.fill
        for start, samples in slide(blocks, window, hop or round(LIVE_HOP * window), first=window // 5):
            filled = samples if len(samples) == window else window_at(samples, 0, window, fill)
            yield self._score(Piece(start, samples, filled, is_clip=False))

    def _score(self, piece: Piece, skips_silence: bool = True, separates: bool = True) -> Window:
        if skips_silence and not piece.is_clip and is_silent(piece.samples):
            sizes = {EMBEDDING: self.encoder.outputs[EMBEDDING][-1], PROBABILITIES: len(self.info.classes)}
            found = {name: np.zeros(size, np.float32) for name, size in sizes.items()}
        else:
            found = self.outputs(piece.filled)
        embedding, probabilities = found[EMBEDDING], found[PROBABILITIES]
        frames = found.get(FRAME_PROBABILITIES, probabilities[None] * found.get(FRAME_ACTIVITY, 1))
        is_whole = not piece.is_clip and len(piece.samples) == self.info.window
        if separates and self.checkpoint and is_whole and frames.max() >= WORTH_SEPARATING:
            pause = Envelope(piece.samples).longest_pause()
            frames = self._frames_apart(piece.samples, found, *pause) if pause else frames
        if len(frames) > 1 and 0 < len(piece.samples) < len(piece.filled):
            frames = _unlooped(frames, len(piece.samples) / len(piece.filled))
        frame_embeddings = found.get(FRAME_EMBEDDINGS, embedding[None])
        return Window(piece.start, piece.samples, piece.filled, embedding, probabilities, frame_embeddings, frames)

    def _frames_apart(self, samples: Samples, whole: dict[str, Scores], start: int, end: int) -> Scores:
        """Each side of a pause, with the pause's own quiet in place of the other.

        A pretrained transformer's frames all attend to each other, so together, one sound lends its name to the next.
        """
        start, end = start + (end - start) // 3, end - (end - start) // 10  # less what rings on, or swells
        if _likeness(samples, whole[FRAME_EMBEDDINGS], (start + end) // 2) >= _SAME_SOUND:
            first, second = (whole[FRAME_PROBABILITIES].copy() for _ in range(2))
        else:
            quiet = samples[start:end]
            before = np.concatenate([samples[:start], np.pad(quiet, (0, len(samples) - end), "symmetric")])
            after = np.concatenate([np.pad(quiet, (start, 0), "symmetric"), samples[end:]])
            first, second = (self.outputs(side)[FRAME_PROBABILITIES] for side in (before, after))
        first[round(len(first) * start / len(samples)) + 1 :] = 0
        second[: int(len(first) * end / len(samples))] = 0
        return np.maximum(first, second)


def pieces_of(blocks: Iterable[Samples], info: ModelInfo, hop: int | None = None) -> Iterator[Piece]:
    hop = hop or round(DEFAULT_HOP * info.window)
    return place_windows(blocks, info.window, hop, info.windows, info.fill, info.sample_rate)


@lru_cache(1)
def audio_encoder(checkpoint: Checkpoint) -> Session:
    """The heads of a run's folds share it."""
    return Session(checkpoint.folder / AUDIO_FILE, is_trusted=True)


def _likeness(samples: Samples, frame_embeddings: Scores, middle: int) -> float:
    """The cosine between what sounds before this sample and after it."""
    powers = cell_powers(samples).astype(np.float64)
    cells, split = np.arange(len(powers)) * len(frame_embeddings) // len(powers), middle * len(powers) // len(samples)
    first, second = (powers[side] @ frame_embeddings[cells[side]] for side in (slice(split), slice(split, None)))
    return float(first @ second / np.linalg.norm(first) / np.linalg.norm(second))


def _unlooped(frames: Scores, share: float) -> Scores:
    """The frames of a clip that was looped to fill a window, each at the best of its repeats."""
    places = ((np.arange(len(frames)) + 0.5) % (share * len(frames))).astype(int)
    folded = np.zeros((places.max() + 1, frames.shape[1]), np.float32)
    np.maximum.at(folded, places, frames)
    return folded
