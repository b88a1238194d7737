"""Event precision and recall on held-out clips laid over real background, and false events on background alone.

Usage: python -m benchmarks.soundscape BUNDLED_RUN FOLD NAME 'BACKGROUND_GLOB' [CLASS_IN_THE_BACKGROUND...]

The fold's own model listens, with the final model's temperature and thresholds. An event is right if it has a
placed clip's label and overlaps that clip. Classes that the background really holds are neither placed nor scored.
"""

import sys
from dataclasses import replace
from glob import glob
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benchmarks.common import record
from esc_cli import Classifier, Options
from esc_cli.audio.decode import Recording
from esc_cli.audio.samples import join, resample
from esc_cli.evaluation.scoring import training_data
from esc_cli.inference.model_file import INFO_KEY
from esc_cli.runs import Run

RATE = 16_000
SLOT_SECONDS = 14  # each holds one clip, at a random time
LEVELS_DB = (20, 10, 0)  # of a clip's loudest half second against the background


def calibrated_fold_model(run: Path, fold: int, target: Path) -> Path:
    final, own = Classifier(run).info, Classifier(run / f"fold{fold}").info
    model = onnx.load(run / f"fold{fold}/model.onnx")
    sharpness = next(tensor for tensor in model.graph.initializer if tensor.name == "sharpness")
    sharpness.CopyFrom(onnx.numpy_helper.from_array(np.array(final.inverse_temperature, np.float32), "sharpness"))
    next(entry for entry in model.metadata_props if entry.key == INFO_KEY).value = replace(
        own, thresholds=final.thresholds
    ).to_json()
    onnx.save(model, target)
    return target


def loudest_half_second(samples: np.ndarray) -> float:
    energy = np.cumsum(np.pad(samples, RATE // 2).astype(float) ** 2)
    return float(np.sqrt((energy[RATE // 2 :] - energy[: -RATE // 2]).max() / (RATE // 2)))


def at_one_level(file: str) -> np.ndarray:
    with Recording(Path(file)) as recording:
        samples = join(resample(recording.blocks(), recording.rate, RATE))
    return 0.01 * samples / samples.std()


def main(run: Path, fold: int, name: str, pattern: str, present: list[str]) -> None:
    store, random = training_data(Run(run)), np.random.default_rng(0)
    background = join(map(at_one_level, sorted(glob(pattern))))  # noqa: PTH207
    with TemporaryDirectory() as folder:
        model = calibrated_fold_model(run, fold, Path(folder, "model.onnx"))
        classifier = Classifier(model, Options(classes=[label for label in store.classes if label not in present]))
    held_out = [s for s in store.segments if s.fold == fold and s.labels and s.labels[0] not in present]
    clips = [(held_out[i].labels[0], store.samples(held_out[i], RATE)) for i in random.permutation(len(held_out))]
    starts = [round((slot * SLOT_SECONDS + random.uniform(0, 4)) * RATE) for slot in range(len(clips))]
    rows = []
    for level in LEVELS_DB:
        scene, placed = np.resize(background, len(clips) * SLOT_SECONDS * RATE), []
        for start, (label, samples) in zip(starts, clips, strict=True):
            scene[start : start + len(samples)] += samples * (
                background.std() * 10 ** (level / 20) / loudest_half_second(samples)
            )
            placed.append((label, start / RATE, (start + len(samples)) / RATE))
        events = classifier.classify(scene, RATE).events
        hits = np.array(
            [[e.label == label and e.start < end and e.end > start for label, start, end in placed] for e in events]
        )
        rows.append(
            {"scene": f"clips {level} dB above background", "hours": len(scene) / RATE / 3600, "events": len(events)}
        )
        rows[-1] |= {
            "precision": float(hits.any(1).mean()),
            "recall": float(hits.any(0).mean()),
            "false_per_hour": int((~hits.any(1)).sum()) / rows[-1]["hours"],
        }
    hours, false = len(background) / RATE / 3600, len(classifier.classify(background, RATE).events)
    rows.append(
        dict.fromkeys(rows[0], "")
        | {"scene": "background alone", "hours": hours, "events": false, "false_per_hour": false / hours}
    )
    record("soundscape", [{"background": name, **row} for row in rows], keys=2)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:5], sys.argv[5:]) if len(sys.argv) > 4 else sys.exit(__doc__)
