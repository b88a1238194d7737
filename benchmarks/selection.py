"""How much of a PlayItBack model's last replay is a short, real event that was hidden in noise.

Usage: python -m benchmarks.selection RUN...

The event is the loudest 0.3 s of each clip of fold 1, which the model never heard, 6 dB above white noise.
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.common import record
from esc_cli.evaluation.scoring import training_data
from esc_cli.inference.scorer import Scorer
from esc_cli.runs import Run

EVENT_SECONDS = 0.3


def main(run: Path) -> None:
    scorer, store, random = Scorer(Run(run).fold_models()[1]), training_data(Run(run)), np.random.default_rng(0)
    window, length = scorer.info.window, round(EVENT_SECONDS * scorer.info.sample_rate)
    shares = []
    for segment in (segment for segment in store.segments if segment.fold == 1):
        clip = np.pad(store.samples(segment, scorer.info.sample_rate), (0, length))
        energy = np.cumsum(clip.astype(np.float64) ** 2)
        event = clip[(energy[length:] - energy[:-length]).argmax() :][:length]
        sound, start = random.normal(0, 0.05, window).astype(np.float32), random.integers(window - length)
        sound[start : start + length] += 0.1 * event / event.std()
        times = scorer.outputs(sound)["playback_times"][-1]
        shares.append(np.mean((times >= start) & (times < start + length)))
    playback = Run(run).recipe().model.playback
    row = {"replays": playback.replays, "selection": playback.selection, "clips": len(shares)}
    record("selection", [row | {"event_share": float(np.mean(shares)), "chance": length / window}], keys=2)


if __name__ == "__main__":
    for name in sys.argv[1:] or sys.exit(__doc__):
        main(Path(name))
