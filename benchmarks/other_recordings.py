"""How a model trained on ESC-50 fares on other people's recordings: known sounds named, unknown ones left alone.

Usage: python -m benchmarks.other_recordings URBANSOUND8K_FOLDER ESC50_FOLDER BUNDLED_RUN FOLD...
Choices are made on fold 1; folds 2 and 10 are for reporting.
"""

import sys
from pathlib import Path

from benchmarks.common import record
from benchmarks.scenes import unheard_clips
from esc_cli import Classifier
from esc_cli.evaluation.calibration import Calibration
from esc_cli.evaluation.scoring import score_folds, training_data
from esc_cli.parallel import ordered_map
from esc_cli.progress import Meter
from esc_cli.runs import Run

KNOWN = {"dog_bark": "dog", "siren": "siren", "car_horn": "car_horn", "engine_idling": "engine"}
UNKNOWN = ["children_playing", "street_music"]


def main(urban: Path, esc50: Path, run: Path, folds: list[int]) -> None:
    classifier, clips = Classifier(run, threads=1), unheard_clips(urban, esc50)
    clips = clips[clips.fold.isin(folds) & clips.label.isin([*KNOWN, *UNKNOWN])]
    found = list(ordered_map(classifier.classify, clips.file))
    clips["right"] = [one.label == KNOWN.get(label) for one, label in zip(found, clips.label, strict=True)]
    clips["first"] = [one.top[0].label == KNOWN.get(label) for one, label in zip(found, clips.label, strict=True)]
    known, unknown = clips[clips.label.isin(KNOWN)], clips[clips.label.isin(UNKNOWN)]
    outcomes = {
        "known: named": known.right,
        "known: ranked first": known["first"],
        "unknown: unlabelled": unknown.right,
    }
    outcomes |= {
        f"{label}: {'named' if label in KNOWN else 'unlabelled'}": own.right for label, own in clips.groupby("label")
    }

    scored, info = score_folds(Run(run), training_data(Run(run)), Meter()), classifier.info
    detected = Calibration(info.inverse_temperature, info.thresholds).apply(scored).detected
    outcomes["ESC-50 out of fold: labelled"] = detected.any(1)[scored.truth.any(1)]
    name = " and ".join(map(str, folds))
    rows = [
        {"folds": name, "what": what, "share": float(hit.mean()), "clips": len(hit)} for what, hit in outcomes.items()
    ]
    record("other_recordings", rows, keys=2)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), list(map(int, sys.argv[4:]))) if len(sys.argv) > 4 else sys.exit(__doc__)
