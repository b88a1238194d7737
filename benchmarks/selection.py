"""PlayItBack where replay should matter: on short, real events that are hidden in white noise.

Usage: python -m benchmarks.selection RUN...

The event is the loudest 0.3 s of each clip of fold 1, which the models never heard. Seeds are pooled.
results/selection.csv has the event's share of one window's last replay. results/hidden_events.csv has how often it is
named in 10 s of noise, and the paired gain over the runs without replay, if as many of those are given.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import record
from esc_cli.data.store import Store
from esc_cli.evaluation.scoring import training_data
from esc_cli.experiments.claims import paired_test
from esc_cli.inference.scorer import Scorer, Vote
from esc_cli.runs import Run

EVENT_SECONDS, CLIP_SECONDS = 0.3, 10
LEVELS_DB = (6, 20)  # of the event above the noise
NOISE_RMS = 0.01


def hidden_events(store: Store, rate: int, samples: int, level_db: float) -> Iterator[tuple[np.ndarray, range, str]]:
    """Each sound, where its event lies, and its class. Every model gets the same ones."""
    random, length = np.random.default_rng(0), round(EVENT_SECONDS * rate)
    for segment in (segment for segment in store.segments if segment.fold == 1):
        clip = np.pad(store.samples(segment, rate), (0, length))
        energy = np.cumsum(clip.astype(np.float64) ** 2)
        event = clip[(energy[length:] - energy[:-length]).argmax() :][:length]
        sound, start = random.normal(0, NOISE_RMS, samples).astype(np.float32), int(random.integers(samples - length))
        sound[start : start + length] += NOISE_RMS * 10 ** (level_db / 20) * event / event.std()
        yield sound, range(start, start + length), segment.labels[0]


def event_share(scorer: Scorer, store: Store) -> float:
    shares = []
    for sound, span, _ in hidden_events(store, scorer.info.sample_rate, scorer.info.window, LEVELS_DB[0]):
        times = scorer.outputs(sound)["playback_times"][-1]
        shares.append(np.mean((times >= span.start) & (times < span.stop)))
    return float(np.mean(shares))


def is_named(scorer: Scorer, store: Store, level_db: float) -> list[bool]:
    info = scorer.info
    return [
        info.classes[Vote(info, (window.probabilities for window in scorer.score([sound]))).result.argmax()] == label
        for sound, _, label in hidden_events(store, info.sample_rate, CLIP_SECONDS * info.sample_rate, level_db)
    ]


def main(runs: list[Run]) -> None:
    store, models, without_replay = training_data(runs[0]), defaultdict(list), {}
    groups = np.array([segment.cluster for segment in store.segments if segment.fold == 1])
    for run in sorted(runs, key=lambda run: run.recipe().seed):
        playback = run.recipe().model.playback
        models[playback.replays, playback.selection, playback.least_kept].append(Scorer(run.fold_models()[1]))
    for (replays, selection, least_kept), scorers in sorted(models.items()):
        row = {"replays": replays, "selection": selection, "least_kept": least_kept}
        if replays:
            share, info = float(np.mean([event_share(scorer, store) for scorer in scorers])), scorers[0].info
            chance = EVENT_SECONDS * info.sample_rate / info.window
            record("selection", [row | {"seeds": len(scorers), "event_share": share, "chance": chance}], keys=3)
        for level_db in LEVELS_DB:
            right = np.array([is_named(scorer, store, level_db) for scorer in scorers], float)
            figures = {"level_db": level_db, "seeds": len(scorers), "accuracy": float(right.mean())}
            gain, low, high = "", "", ""
            if not replays:
                without_replay[level_db] = right
            elif len(without_replay.get(level_db, ())) == len(right):
                gain, (low, high), _ = paired_test(right - without_replay[level_db], groups)
            record("hidden_events", [row | figures | {"gain": gain, "low": low, "high": high}], keys=4)


if __name__ == "__main__":
    main([Run(Path(name)) for name in sys.argv[1:] or sys.exit(__doc__)])
