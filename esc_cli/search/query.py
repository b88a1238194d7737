"""What is sought, from words or examples, and how well each frame of an archive fits it.

`python -m benchmarks.search ... tune-hits` shows what the constants do.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from esc_cli.audio.find import sound_files
from esc_cli.audio.samples import Samples, is_silent, join, resample, sounding_span
from esc_cli.audio.source import SampleArray
from esc_cli.audio.windows import window_at
from esc_cli.errors import AudioError, UsageError
from esc_cli.inference.general import RIVAL_SCALE, SYNONYM_COSINE
from esc_cli.labels.table import Row
from esc_cli.parallel import ordered_map
from esc_cli.search.encoder import Encoder
from esc_cli.search.stretch import read_stretch
from esc_cli.search.windows import Numbers, Windows
from esc_cli.tasks import Scores

LONGEST_EXAMPLE_SECONDS = 60
MOST_EXAMPLES = 200

_STRETCH = re.compile(r"(.+)#t=([^,]*),([^,]*)")
_EVENT_SHARE = 0.6  # of a window: the most of an example that is laid over background
_TRIM_DECIBELS = 25
_OVERLAYS, _OVERLAY_DB = 12, (5, 15)
_ORDINARY_WINDOWS = 192
_SCORED_WINDOWS = 768
_VOCABULARY_WEIGHT = 0.5  # of agreeing with the examples on what the sound is called, beside a cosine of 1
_LOCAL_SHARE = 0.5  # of a window's surroundings that is taken out of it. All would hide a steady sound
_FEEDBACK_WINDOWS, _FEEDBACK_WEIGHT = 5, 4.0


def read_examples(examples: Sequence[str | Path], encoder: Encoder) -> list[Samples]:
    """Each is a file, a folder of them, or a stretch such as `night.wav#t=75,78`."""
    named: list[str | Path] = []
    for each in examples:
        if not (found := sound_files(Path(each)) if Path(each).is_dir() else [each]):
            raise UsageError(f"The folder of examples {each} has no sound files in it.")
        named += found
    if len(named) > MOST_EXAMPLES:
        raise UsageError(
            f"That is {len(named):,} examples, and the limit is {MOST_EXAMPLES}. Use `esc train` for more."
        )
    return [_read_example(str(example), encoder) for example in named]


def _read_example(example: str, encoder: Encoder) -> Samples:
    path, start, end = Path(example), 0.0, None
    if "#t=" in example and not path.exists():
        if not (match := _STRETCH.fullmatch(example)):
            raise UsageError(f"{example}: give a stretch as its start and end, such as night.wav#t=75.5,78.")
        path, (start, end) = Path(match[1]), Row(example, {"start": match[2], "end": match[3]}).span()
        if start == end:
            raise UsageError(f"{example}: it ends where it starts.")
    try:
        samples, rate = read_stretch(path.absolute(), start, min(end or np.inf, start + LONGEST_EXAMPLE_SECONDS + 1))
    except AudioError as error:
        raise UsageError(f"The example {example} {error}") from None
    if len(samples) > LONGEST_EXAMPLE_SECONDS * rate:
        raise UsageError(
            f"The example {example} lasts over {LONGEST_EXAMPLE_SECONDS} s. Say where the sound is: '{path}#t=75.5,78'."
        )
    if is_silent(samples):
        raise UsageError(f"The example {example} is silent.")
    info = encoder.info
    if rate > 2 * info.bandwidth_hz and not any(encoder.windows(SampleArray(samples, rate, None))):
        raise UsageError(
            f"In the example {example}, {encoder.deaf_note}. Give a --model that was trained on such sound."
        )
    samples = join(resample([samples], rate, info.sample_rate, info.bandwidth_hz))
    return _loudest(samples[sounding_span(samples)], round(_EVENT_SHARE * info.window))


def _loudest(samples: Samples, length: int) -> Samples:
    """The loudest stretch of at most this length, less its quiet ends."""
    if len(samples) < 2 * (cell := max(1, length // 150)):
        return samples
    power = np.square(samples[: len(samples) // cell * cell].reshape(-1, cell)).mean(1)
    count = min(len(power), length // cell)
    first = int(np.convolve(power, np.ones(count), "valid").argmax())
    loud = first + np.flatnonzero((own := power[first : first + count]) >= own.max() * 10 ** (-_TRIM_DECIBELS / 10))
    return samples[loud[0] * cell : (loud[-1] + 1) * cell]


def embed_words(text: str, encoder: Encoder) -> Scores:
    if not encoder.checkpoint:
        raise UsageError(
            f"The model {encoder.name} knows no words. Give it examples with --like, or leave --model out."
        )
    if not text.strip():
        raise UsageError("--text is empty. Describe the sound in a few English words.")
    return np.asarray(encoder.checkpoint.embed_text([text])[0])


class Query:
    """Scores are in standard deviations above the archive's ordinary sound."""

    def __init__(
        self,
        encoder: Encoder,
        windows: Windows,
        words: Scores | None,
        examples: Sequence[Samples],
        overlays: int = _OVERLAYS,
    ) -> None:
        self._encoder, self._windows, self._words = encoder, windows, words
        self._own, self._shared = windows.layout.parts[0], windows.layout.parts[-1]
        ordinary = windows.terms(sample := windows.sample(_ORDINARY_WINDOWS))
        self._centre = ordinary[:, 0].mean(0)
        self.heard = np.zeros((0, 0, len(self._centre)), np.float32)  # [examples, overlays, dimensions]
        self.direction = np.zeros_like(self._centre)  # the linear part of the score
        if words is not None:
            assert encoder.vocabulary is not None
            likeness = encoder.vocabulary @ words
            self._is_rival = (likeness <= max(SYNONYM_COSINE, likeness.min())).astype(np.float32)
            self._lean(self._shared, words - encoder.vocabulary.mean(0), ordinary)
        if examples:
            self.heard = np.stack(list(self._overlaid(examples, max(1, overlays // len(examples)))))
            self._likes = _unit((self.heard.mean(1) - self._centre)[:, self._own])
            self._lean(self._own, self._likes.mean(0), ordinary)
            if encoder.vocabulary is not None:
                alone = [encoder.frames(window_at(sound, 0, encoder.info.window, "loop")) for sound in examples]
                both = np.vstack([np.mean(alone, 1), self.heard.mean(1)])
                names = np.exp(RIVAL_SCALE * both[:, self._shared] @ encoder.vocabulary.T)
                self._names = np.sqrt((names / names.sum(1, keepdims=True)).mean(0))
        fits = self._fits(ordinary, self._origins(sample))[0]
        self._mean, self._spread = fits.mean((0, 1)), fits.std((0, 1)).clip(1e-3)

    def best(self, count: int) -> tuple[Numbers, Scores]:
        """At least this many of the most promising windows, and their scores [windows, frames].

        The best few then serve as examples too, for they have the sound as this archive holds it.
        """
        numbers = self._windows.shortlist(self.direction, max(count, _SCORED_WINDOWS))
        scores, lengths, origins = [], [], []
        for part in np.array_split(numbers, -(-len(numbers) // 128)):
            origins.append(self._origins(part))
            fits, length = self._fits(self._windows.terms(part), origins[-1])
            scores.append(((fits - self._mean) / self._spread).mean(2))
            lengths.append(length)
        first, origin = np.concatenate(scores), np.concatenate(origins)
        top = np.argsort(-first.max(1))[: min(_FEEDBACK_WINDOWS, 1 + len(self._windows) // 50)]
        frames = self._windows.frames(numbers[top])[np.arange(len(top)), first[top].argmax(1)]
        feedback = np.zeros_like(self._centre)
        feedback[self._own] = _unit(_unit(frames[:, self._own] - origin[top]).mean(0))
        products = self._windows.project(numbers, feedback) - (origin @ feedback[self._own])[:, None]
        return numbers, first + _FEEDBACK_WEIGHT * products / np.concatenate(lengths)

    def _origins(self, numbers: Numbers) -> Scores:
        local = self._windows.surroundings(numbers, self._own)
        return np.asarray(_LOCAL_SHARE * local + (1 - _LOCAL_SHARE) * self._centre[self._own])

    def _lean(self, part: slice, direction: Scores, ordinary: Scores) -> None:
        products = ordinary[..., part] @ direction @ self._windows.layout.basis.T
        self.direction[part] += direction / max(float(products.std()), 1e-6)

    def _fits(self, terms: Scores, origins: Scores) -> tuple[Scores, Scores]:
        """[windows, frames, one or two]: to the words and to the examples. Also each centred frame's length."""
        basis, vocabulary, fits = self._windows.layout.basis, self._encoder.vocabulary, []

        def products(part: Scores, directions: Scores) -> Scores:
            return np.asarray(basis @ (part.reshape(-1, part.shape[2]) @ directions.T).reshape(*part.shape[:2], -1))

        centred = terms[..., self._own].copy()
        centred[:, 0] -= origins
        lengths = np.sqrt(((basis @ (centred @ centred.mT)) * basis).sum(2).clip(1e-12))
        if vocabulary is not None:
            names = np.exp(RIVAL_SCALE * products(terms[..., self._shared], vocabulary))
        if self._words is not None:
            # A loud, plain sound is near every description. It counts only where these words beat the others.
            cosines = products(terms[..., self._shared], self._words[None])[..., 0]
            fits.append(RIVAL_SCALE * cosines - np.log(names @ self._is_rival))
        if len(self.heard):
            cosines = products(centred, np.vstack([_unit(self._likes.mean(0)), self._likes])) / lengths[..., None]
            fits.append((cosines[..., 0] + cosines[..., 1:].max(2)) / 2)
            if vocabulary is not None:
                fits[-1] += _VOCABULARY_WEIGHT * (np.sqrt(names) @ self._names) / np.sqrt(names.sum(2))
        return np.stack(fits, 2), lengths

    def _overlaid(self, examples: Sequence[Samples], copies: int) -> Iterator[Scores]:
        """Each example over the archive's own sound. Alone, it would be most like whatever else is clean and close."""
        info, windows = self._encoder.info, self._windows
        beds = np.random.default_rng(0).integers(len(windows), size=(len(examples), copies))

        def embed(job: tuple[int, int]) -> Scores:
            sound, random = examples[job[0]], np.random.default_rng(job)
            (span,), bed = windows.spans(beds[job][None]), np.zeros(info.window, np.float32)
            with suppress(AudioError):
                if not windows.entries[span.file].error:
                    samples, rate = read_stretch(windows.path(span.file), span.start, span.end)
                    bed = np.resize(join(resample([samples], rate, info.sample_rate, info.bandwidth_hz)), info.window)
            start, level = round(random.uniform(0.15, 0.85) * (info.window - len(sound))), max(float(bed.std()), 1e-4)
            gain = 10 ** (random.uniform(*_OVERLAY_DB) / 20) * level / max(float(sound.std()), 1e-9)
            bed[start : start + len(sound)] += gain * sound
            frames = self._encoder.frames(bed)
            first, last = (len(frames) * at / info.window for at in (start, start + len(sound)))
            return np.asarray(frames[int(first) : int(last) + 1].mean(0))

        _ = self._encoder.scorer.encoder
        found = ordered_map(embed, ((example, copy) for example in range(len(examples)) for copy in range(copies)))
        return (np.stack([next(found) for _ in range(copies)]) for _ in examples)


def _unit(vectors: Scores) -> Scores:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9))
