"""`esc train` on a frozen pretrained encoder: embed each clip once, then fit a head for each fold. No torch."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from esc_cli.audio.samples import Samples, join, resample
from esc_cli.clap.checkpoint import TOP_HZ, open_checkpoint, source_of
from esc_cli.data.steady import steady_sounds
from esc_cli.data.store import Segment, Store
from esc_cli.errors import UsageError
from esc_cli.evaluation.embeddings import Sounds, embed_once, segment_sounds
from esc_cli.evaluation.scoring import clip_fingerprints
from esc_cli.files import exclusive, write_bytes
from esc_cli.inference.general import encoder_info
from esc_cli.inference.head import smoothing
from esc_cli.inference.model_file import ENCODER_KEY, HEARD_KEY, ModelInfo, TrainingClips
from esc_cli.inference.scorer import audio_encoder
from esc_cli.progress import Meter
from esc_cli.recipe.schema import PretrainedModel, TrainRecipe
from esc_cli.runs import Run
from esc_cli.tasks import Scores, Truth
from esc_cli.training.finish import (
    calibrated,
    folds_to_train,
    model_name,
    require_bandwidth,
    run_and_store,
    shortest_seconds,
    unfinished_folds,
)
from esc_cli.training.probe import fit_head, name_prior, rejecting_unfamiliar

_THRESHOLD = 0.6  # until the model is calibrated
_STEADY_CLIPS = 24
_OVERLAYS_A_CLASS, _MOST_OVERLAYS_A_CLIP = 36, 8
_OVERLAY_DB = (0, 20)  # a clip above its background


@dataclass(frozen=True)
class _Example:
    key: str  # of its sound
    segment: Segment | None  # whose labels it has; None for hiss and hum
    background: Segment | None = None  # that it is laid over
    span: tuple[float, float] = (0, 1)  # where it then lies, as shares of the window

    def is_outside(self, fold: int | None) -> bool:
        return all(part is None or part.fold != fold for part in (self.segment, self.background))


def train_heads(recipe: TrainRecipe, config: PretrainedModel, store: Store, out: Path | None, meter: Meter) -> Run:
    run, store = run_and_store(recipe, store, out)
    require_bandwidth(store, TOP_HZ, f"recipe '{recipe.name}'")
    folds_to_train(recipe, store)
    if not (source := source_of(config.encoder)):
        raise UsageError(f"model.encoder: '{config.encoder}' is not `general`, or a CLAP checkpoint's name or folder.")
    checkpoint = open_checkpoint(source)
    run.claim(recipe.model_copy(update={"data": store.folder.resolve()}), store.fingerprint, "CPU", checkpoint.digest)
    if not (pending := unfinished_folds(run, recipe, store)):
        meter.say(f"{run} is already trained.")
        return run
    meter.say(f"Fitting heads on {checkpoint.name} to {store.folder}, into {run}. Ctrl-C is safe.")
    info = encoder_info(checkpoint, recipe.name, store.classes, _THRESHOLD)
    info = replace(info, task=store.task_name, bandwidth_hz=min(info.bandwidth_hz, store.bandwidth_hz))
    examples, sounds = _examples(store, info, config, recipe.seed)
    of_key = defaultdict(list)
    for example in examples:
        of_key[example.key].append(example)
    taught = [
        (example, *_lessons(example, windows))
        for key, windows in embed_once(sounds, store, checkpoint, info, meter)
        for example in of_key[key]
    ]
    vocabulary, task, classes = checkpoint.embed_vocabulary(), info.new_task(), np.array(store.classes)
    names, shared = checkpoint.embed_text(store.classes, cut=True) if config.names else None, vocabulary.shape[1]

    for fold in pending:
        meter.start("Fitting the final head" if fold is None else f"Fitting fold {fold}", None)
        own = [lesson for lesson in taught if lesson[0].is_outside(fold)]
        segments = [segment for segment in store.segments if segment.fold != fold]
        embeddings = np.concatenate([lesson[1] for lesson in own])
        is_own = np.concatenate([lesson[2] for lesson in own])
        rows = np.repeat(np.arange(len(own)), [len(lesson[1]) for lesson in own])
        sources = [lesson[0].segment for lesson in own]
        truth = np.array([np.isin(classes, s.labels if s else []) for s in sources])[rows] & is_own[:, None]
        judged = np.array([np.isin(classes, s.judged_for(store.classes) if s else classes) for s in sources])[rows]
        prior = None if names is None else name_prior(embeddings, truth, names, vocabulary)
        head = fit_head(embeddings, truth, judged, task, config.weight_decay * len(rows) / len(own), prior, shared)
        if recipe.train.reject_unfamiliar and not any(map(store.is_background, segments)):
            head = rejecting_unfamiliar(head, embeddings, truth, task, shared)
        described = replace(
            info,
            name=model_name(recipe, store, fold),
            parameters=info.parameters + head.logits.weights.size,
            shortest_seconds=shortest_seconds(store, segments),
        )
        if fold is None:
            described = calibrated(described, run, store, recipe.train, meter)
        stored = {ENCODER_KEY: checkpoint, HEARD_KEY: TrainingClips(clip_fingerprints(segments), [])}
        metadata = {key: json.dumps(asdict(value)) for key, value in stored.items()}  # type: ignore[call-overload]
        with exclusive(run.fold_folder(fold), wait=True):
            write_bytes(run.model(fold), head.model(described, audio_encoder(checkpoint), metadata).SerializeToString())
    if names is not None:
        meter.say(
            "The classes' names were used too." if prior else "The classes' names did not help, and were not used."
        )
    return run


def _examples(store: Store, info: ModelInfo, config: PretrainedModel, seed: int) -> tuple[list[_Example], Sounds]:
    """The clips, hiss and hum, and clips laid over background, as events are in a recording."""
    rate, sounds = info.sample_rate, dict(segment_sounds(store, store.segments, info))
    examples = [_Example(segment.digest, segment) for segment in store.segments]
    steady = [f"steady {index}" for index in range(_STEADY_CLIPS)]
    for key, sound in zip(steady, islice(steady_sounds(rate), _STEADY_CLIPS), strict=True):
        sounds[key] = partial(join, list(resample([sound], rate, rate, info.bandwidth_hz)))
        examples.append(_Example(key, None))

    labelled, recorded = [s for s in store.segments if s.labels], list(filter(store.is_background, store.segments))
    copies = config.overlays
    if copies == "auto":
        copies = _OVERLAYS_A_CLASS * len(store.classes) // len(labelled)
        copies = min(max(copies, int(bool(recorded))), _MOST_OVERLAYS_A_CLIP)
    # From the clip's own fold where it can be, so that both are held out together.
    beds = {fold: [s for s in recorded if s.fold == fold] or recorded for fold in {s.fold for s in labelled}}
    for segment in labelled:
        for copy in range(copies):
            draws = np.random.default_rng([seed, int(segment.digest, 16), copy]).random(4)
            bed = beds[segment.fold][int(draws[0] * len(beds[segment.fold]))] if recorded else None
            bed_key = bed.digest if bed else steady[int(draws[0] * len(steady))]
            key = f"{segment.digest} over {bed_key}, {seed}, {copy}"
            sounds[key] = partial(_overlay, sounds, segment.digest, bed_key, info.window, draws[1:])
            share = min(1, segment.length / store.sample_rate * rate / info.window)
            examples.append(_Example(key, segment, bed, (draws[2] * (1 - share), draws[2] * (1 - share) + share)))
    return examples, sounds


def _lessons(example: _Example, windows: Scores) -> tuple[Scores, Truth]:
    """Embeddings to learn from, and whether each has the example's labels, or else is its background.

    Events are found in frames, and a class leaks into the frames around it. So frames are taught too, where it is
    known what they hold.
    """
    frames = smoothing(windows.shape[1] - 1).astype(np.float32) @ windows[:, 1:]
    centres, (start, end) = (np.arange(frames.shape[1]) + 0.5) / frames.shape[1], example.span
    distances = np.maximum(start - centres, centres - end) * len(centres)
    inside, outside = np.flatnonzero(distances < 0.5), np.flatnonzero(distances > 1.5)
    if example.segment and example.segment.labels and example.span == (0, 1):
        inside = inside[:0]  # it may be silent anywhere
    inside, outside = (own[len(own) % 3 // 2 :: 3] for own in (inside, outside))
    embeddings = np.concatenate([windows[:, 0], *frames[:, inside], *frames[:, outside]])
    return embeddings, np.arange(len(embeddings)) < len(windows) * (1 + len(inside))


def _overlay(sounds: Sounds, clip_key: str, bed_key: str, window: int, draws: np.ndarray) -> Samples:
    clip, bed = sounds[clip_key](), sounds[bed_key]()
    bed = np.resize(np.roll(bed, -int(draws[0] * max(0, len(bed) - window))), window)
    start = int(draws[1] * abs(window - len(clip)))
    clip, start = (clip[start : start + window], 0) if len(clip) > window else (clip, start)
    gain = 10 ** (np.interp(draws[2], (0, 1), _OVERLAY_DB) / 20) * bed.std() / max(float(clip.std()), 1e-9)
    bed[start : start + len(clip)] += gain * clip
    return bed
