"""Thresholds, and figures where "no label" is an answer."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from esc_cli import Classifier
from esc_cli.data.store import Segment
from esc_cli.evaluation.calibration import Calibration, Calibrator, calibrate
from esc_cli.evaluation.metrics import confusion_counts, measure, trade_offs
from esc_cli.evaluation.scoring import Scored
from esc_cli.inference.model_file import ModelInfo
from esc_cli.recipe.schema import Train
from tests import sounds
from tests.conftest import TINY, esc, predictions


def detector(shots, background, folds=2, task="single-label"):
    """Clips of 10 s, a window each, with these probabilities of the one class."""
    info = ModelInfo("test", ["shot"], task, 1, 1, 1, 1, "loop", 1, 0, [0.5])
    truth = np.arange(len(shots) + len(background)) < len(shots)
    segments = [
        Segment(str(i), ["shot"] if own else [], "", i % folds, 0, 10, 1, "", "") for i, own in enumerate(truth)
    ]
    return Scored(info, segments, truth[:, None], list(np.float32([*shots, *background])[:, None, None]), 0, 1)


def test_false_alarms_count_in_every_figure():
    scored = detector([0.9] * 9 + [0.2], [0.8] * 15 + [0.1] * 2)
    found = measure(scored)
    assert (found.classes[0].precision, found.classes[0].recall) == (9 / 24, 0.9)
    assert (found.accuracy, found.top1_accuracy) == (11 / 27, 1)
    assert (found.detection.hits, found.detection.misses, found.detection.false_alarms) == (9, 1, 15)
    assert found.detection.false_alarms_per_hour == pytest.approx(15 / 170 * 3600)
    counts, names = confusion_counts(scored)
    assert (counts.tolist(), names) == ([[9, 1], [15, 2]], ["shot", "(background)"])
    points = {point.threshold: (point.hits, point.false_alarms) for point in trade_offs(scored)["shot"]}
    assert (points[0.5], points[0.97]) == ((9, 15), (0, 0))


def test_one_class_without_background_claims_no_precision():
    found = measure(detector([0.9, 0.9, 0.9, 0.2], []))
    assert (found.accuracy, found.classes[0].precision, found.detection.false_alarms_per_hour) == (0.75, None, None)


def test_silence_raises_no_alarm_as_in_predict():
    scored = detector([0.9], [0.9, 0.9])
    scored.segments[2].peak = 1e-5
    assert measure(scored).detection.false_alarms == 1


@pytest.mark.parametrize("task", ["single-label", "multi-label"])
@pytest.mark.parametrize("gap", [(0.3, 0.7), (0.9, 0.96), (0.985, 0.995), (0.9990, 0.9996)])
def test_the_threshold_is_the_middle_of_the_gap(gap, task):
    scored = detector(np.linspace(gap[1], 0.9999, 20), [*np.full(300, 0.001), *np.linspace(0.2, gap[0], 9)], task=task)
    fit = calibrate(scored)
    calibrated = fit.apply(scored)
    assert (calibrated.detected == scored.truth).all()
    low, high = max(0.4, calibrated.peaks[20:].max()), calibrated.peaks[:20].min()
    assert fit.thresholds[0] == pytest.approx((low + high) / 2, abs=float(high - low) / 10)


def test_two_false_alarms_in_one_clip_are_two():
    scored = detector([0.9, 0.9], [0.1, 0.1])
    frames = np.zeros((4, 3 * 16, 1), np.float32)
    frames[:2, 0] = frames[2, [0, 13, 16 + 1, 40]] = 0.9  # the middle two are one moment, in two windows
    scored = replace(
        scored,
        info=replace(scored.info, sample_rate=100, window=500),
        windows=[np.repeat(own, 3, 0) for own in scored.windows],
        frames=list(frames),
    )
    found = measure(scored).detection
    assert (found.false_alarms, found.false_alarms_per_hour) == (3, 3 / 20 * 3600)
    assert found.false_alarms_per_hour_interval[1] > 2 * found.false_alarms_per_hour
    assert {point.threshold: point.false_alarms for point in trade_offs(scored)["shot"]}[0.5] == 3


def test_one_weak_example_is_given_up_to_avoid_many_false_alarms():
    scored = detector([0.3, *[0.98] * 20], [*np.linspace(0.4, 0.9, 35), *[0.01] * 100])
    found = measure(calibrate(scored).apply(scored)).detection
    assert (found.misses, found.false_alarms) == (1, 0)


def test_scarce_background_is_not_outvoted():
    scored = detector([*[0.5] * 10, *[0.99] * 190], [0.7] * 5)
    assert measure(calibrate(scored).apply(scored)).detection.false_alarms == 0


def test_a_labelled_share_that_the_user_set_holds_despite_background():
    scored = detector(np.linspace(0.3, 0.8, 100), [0.01] * 50)
    assert measure(calibrate(scored, Train(labelled_share=0.6)).apply(scored)).detection.hits == 60


@pytest.mark.parametrize(("cost", "misses", "false_alarms"), [(1, 0, 2), (3, 4, 0)])
def test_false_alarms_can_be_made_to_cost_more_than_misses(cost, misses, false_alarms):
    scored = detector([*[0.6] * 4, *[0.99] * 20], [*[0.7] * 2, *[0.01] * 50])
    found = measure(calibrate(scored, Train(false_alarm_cost=cost)).apply(scored)).detection
    assert (found.misses, found.false_alarms) == (misses, false_alarms)


def test_a_fold_has_no_say_in_the_threshold_that_judges_it():
    # Only fold 1 holds the hard background. A threshold fitted on all clips would hide it.
    scored = detector([0.99] * 20, [0.01, 0.95] * 10)
    assert measure(calibrate(scored).apply(scored)).detection.false_alarms == 0
    assert measure(scored, Calibrator(scored).cross_fit()).detection.false_alarms == 10


def test_a_lone_test_split_is_cross_fitted_by_group():
    scored = detector([0.99] * 20, [0.01] * 10 + [0.95] * 4, folds=1)
    for segment in scored.segments[-4:]:
        segment.group = "building site"
    assert measure(scored, Calibrator(scored).cross_fit()).detection.false_alarms == 4


def test_background_that_was_never_taught_chooses_no_threshold():
    shots = np.linspace(0.6, 0.9, 20)
    assert calibrate(replace(detector(shots, [0.99] * 30), was_taught_background=False)) == calibrate(
        detector(shots, [])
    )


def test_a_rejected_class_does_not_hide_a_present_one():
    info = ModelInfo("test", ["a", "b"], "single-label", 1, 1, 1, 1, "loop", 1, 0, [0.9, 0.3])
    scored = replace(detector([1], [0]), info=info, truth=np.array([[False, True], [False, False]]))
    scored = replace(scored, windows=list(np.float32([[[0.6, 0.4]], [[0.6, 0.1]]])))
    assert [names for names, _ in scored.describe(scored.answers)] == [["b"], []]
    assert not Calibration(1, [0.9, 0.9]).apply(scored).answers.any()


def beeps(folder, first_seed, recordings=6):
    for seed in range(first_seed, first_seed + 8):
        sounds.save(Path(folder, "calls/beep", f"{seed}.wav"), sounds.make("beep", seed))
    for seed in range(first_seed, first_seed + recordings):
        # A beep among the background makes a false alarm certain.
        sound = sounds.make("beep" if seed == first_seed else "knock", seed + 20)
        sounds.save(Path(folder, "other", f"{seed}.wav"), sound)
    esc(
        "prepare", Path(folder, "calls"), "--background", Path(folder, "other"), "--folds", 2, "--out", f"{folder}-data"
    )
    return f"{folder}-data"


def report(*words):
    return json.loads(esc("evaluate", *words, "--format", "json").stdout)


def test_a_detector_is_judged_at_the_thresholds_that_predict_uses():
    esc("train", "--recipe", TINY, "--data", beeps("own", 0), "--out", "run")
    found, thresholds = report("run"), Classifier("run").info.thresholds
    assert "other folds only" in found["threshold_basis"] and [found["thresholds"]["beep"]] == thresholds
    rows = list(csv.DictReader(Path("run/predictions.csv").read_text().splitlines()))
    alarms = [row["predicted"] for row in rows if not row["label"]]
    assert set(alarms) == {"", "beep"} and alarms.count("beep") == found["detection"]["false_alarms"]
    assert "false alarms an hour" in esc("evaluate", "run").stdout
    assert "Misses against false alarms" in Path("run/report.html").read_text()

    report("run", "--data", beeps("new", 100))
    rows = list(csv.DictReader(Path("run/on-new-data/predictions.csv").read_text().splitlines()))
    files = [next(Path("new").rglob(f"{row['label'] or 'other'}/{Path(row['file']).name}")) for row in rows]
    labels = {line["file"]: line["label"] for line in predictions("--model", "run", *files)}
    assert [row["predicted"] or None for row in rows] == [labels[str(file)] for file in files]

    # As in a run from an earlier release, whose thresholds follow another rule.
    model = onnx.load("run/final/model.onnx")
    info = next(entry for entry in model.metadata_props if entry.key == "esc.info")
    info.value = json.dumps(json.loads(info.value) | {"thresholds": [0.0]})
    onnx.save(model, "run/final/model.onnx")
    found = report("run")
    assert found["detection"]["false_alarms"] == 6 and "an earlier esc" in found["threshold_basis"]

    for folder in ("run/final", "run/fold2"):
        shutil.rmtree(folder)
    found = report("run")
    assert "defaults" in found["threshold_basis"] and [found["thresholds"]["beep"]] == Classifier("run").info.thresholds


def test_background_in_one_fold_is_counted_and_its_limits_are_named():
    esc("train", "--recipe", TINY, "--data", beeps("own", 0, recordings=1), "--out", "run", "--set", "train.epochs=1")
    shown = esc("evaluate", "run").stdout
    assert "in 1 background clips" in shown and "All background lies in one fold" in shown
