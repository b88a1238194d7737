import base64
import csv
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest, norm
from sklearn import metrics

from esc_cli import Classifier
from esc_cli.data.store import Segment
from esc_cli.evaluation.calibration import calibrate
from esc_cli.evaluation.intervals import clustered_variance, proportion_interval
from esc_cli.evaluation.metrics import measure
from esc_cli.evaluation.scoring import Scored
from esc_cli.inference.model_file import ModelInfo
from esc_cli.recipe.schema import Train
from esc_cli.runs import logged
from tests import sounds
from tests.conftest import TINY, esc, predictions


def report(*words):
    return json.loads(esc("evaluate", *words, "--format", "json").stdout)


def test_kept_scores_are_used_only_for_the_model_that_gave_them(run, monkeypatch):
    shutil.copytree(run, "run")
    with monkeypatch.context() as patch:
        patch.delattr("esc_cli.inference.scorer.Scorer.score")  # calibration has scored both folds
        kept = report("run")
    Path("run/fold1/.scores.npz").write_bytes(b"PK\x03\x04 damaged")
    Path("run/fold2/.scores.npz").write_bytes(b"")
    assert report("run") == kept
    before = Path("run/predictions.csv").read_text()
    shutil.copy("run/fold2/model.onnx", "run/fold1/model.onnx")
    report("run")
    assert Path("run/predictions.csv").read_text() != before


def test_a_log_that_a_spreadsheet_saved_loses_only_its_curve(run):
    shutil.copytree(run, "run")
    log = Path("run/fold1/log.csv")
    log.write_text(log.read_text().replace(",", ";"))
    assert logged(log, "loss") == [] != logged(Path("run/fold2/log.csv"), "loss")
    assert report("run")["clips"] > 0


def test_background_is_judged_with_the_labelled_clips(source):
    for seed in range(2):
        sounds.save(Path(f"quiet/{seed}.wav"), sounds.hiss(20, seed))
    esc("prepare", source, "--background", "quiet", "--folds", 2)
    esc("train", "--recipe", TINY, "--set", "train.epochs=1", "--set", "train.final_model=false", "--out", "run")
    found = report("run")
    assert (found["background_clips"], found["detection"]["background_seconds"]) == (4, pytest.approx(40, abs=0.01))
    assert "(14 clips)" in esc("export", "run", "--int8", "--out", "small.onnx").stdout


def scored(truth, probabilities):
    classes = [f"c{index}" for index in range(probabilities.shape[1])]
    info = ModelInfo("test", classes, "single-label", 1, 1, 1, 1, "loop", 1, 0, [0.5] * len(classes))
    segments = [Segment(str(i), [classes[label]], "", i % 2, 0, 1, 1, "", "") for i, label in enumerate(truth)]
    return Scored(
        info, segments, np.eye(len(classes), dtype=bool)[truth], list(probabilities[:, None].astype(np.float32)), 0, 1
    )


def honest_guesses(clips, classes):
    random = np.random.default_rng(0)
    probabilities = random.dirichlet(np.linspace(0.1, 0.6, classes), clips)
    return np.array([random.choice(classes, p=row) for row in probabilities]), probabilities


def test_evaluate_writes_its_figures_and_files(run):
    result = report(run)
    assert result["accuracy"] >= 0.9 and result["clips"] == 24 and result["fair"] and result["parameters"] > 1000
    assert [fold["fold"] for fold in result["folds"]] == [1, 2]
    assert (run / "predictions.csv").read_text().startswith("file,fold,label,predicted,probability\n")
    assert (run / "confusion.png").read_bytes().startswith(b"\x89PNG")
    assert report("--recipe", run / "evaluate.yaml")["accuracy"] == result["accuracy"]


def copy_without_results(run, *more):
    return shutil.copytree(
        run, Path("copy"), ignore=shutil.ignore_patterns("*.png", "*.html", "pred*", "*evaluate*", *more)
    )


@pytest.mark.parametrize("name", ["predictions.csv", "confusion.png", "report.html", "evaluate.yaml"])
def test_an_edited_file_is_kept_and_the_rest_are_refreshed(run, name):
    copy = copy_without_results(run, "fold2")
    esc("evaluate", copy)
    (copy / name).write_bytes(edited := (copy / name).read_bytes() + b"# checked by ear\n")
    shutil.copytree(run / "fold2", copy / "fold2")
    for _ in range(2):
        assert f"{name} was edited" in esc("evaluate", copy).stderr
    assert (copy / name).read_bytes() == edited
    assert [path.name for path in copy.glob("*-?.*")] == [name.replace(".", "-2.")]
    assert len(max(copy.glob("predictions*"), key=lambda path: len(path.name)).read_text().splitlines()) == 25


@pytest.mark.parametrize("edit", [None, "label", "deleted row"])
def test_files_of_a_release_that_recorded_no_digests_are_refreshed_unless_edited(run, edit):
    copy = copy_without_results(run, "fold2")
    esc("evaluate", copy)  # without background, the table is as that release wrote it
    (copy / ".evaluate.sha256").unlink()
    table, page = (copy / "predictions.csv").read_text(), (copy / "report.html").read_bytes()
    edits = {"label": table.replace(",beep,", ",knock,", 1), "deleted row": "".join(table.splitlines(True)[:-1])}
    (copy / "predictions.csv").write_text(table := edits.get(edit, table), newline="")
    shutil.copytree(run / "fold2", copy / "fold2")
    esc("evaluate", copy)
    assert ((copy / "predictions.csv").read_text() == table) == bool(edit)
    assert [path.name for path in copy.glob("*-?.*")] == (["predictions-2.csv"] if edit else [])
    assert (copy / "earlier-report.html").read_bytes() == page != (copy / "report.html").read_bytes()
    assert base64.b64encode((copy / "confusion.png").read_bytes()) in (copy / "report.html").read_bytes()


def test_evaluate_and_predict_agree(source, run):
    report(run)
    for row in csv.DictReader((run / "predictions.csv").read_text().splitlines()):
        best = predictions("--model", run / f"fold{row['fold']}", source / row["file"])[0]["top"][0]
        assert best == {"label": row["predicted"], "probability": pytest.approx(float(row["probability"]), abs=2e-3)}


def test_metrics_are_scikit_learns():
    truth, probabilities = honest_guesses(300, 8)
    found, predicted = measure(scored(truth, probabilities)), probabilities.argmax(1)
    assert found.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert found.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))
    assert found.top5_accuracy == pytest.approx(metrics.top_k_accuracy_score(truth, probabilities, k=5))
    assert [c.precision for c in found.classes] == pytest.approx(
        metrics.precision_score(truth, predicted, average=None)
    )
    assert found.folds[1].accuracy == pytest.approx(metrics.accuracy_score(truth[1::2], predicted[1::2]))
    assert found.mean_average_precision == pytest.approx(metrics.average_precision_score(truth, probabilities))
    assert found.auc == pytest.approx(metrics.roc_auc_score(truth, probabilities, multi_class="ovr"))
    assert norm.cdf(found.d_prime / 2**0.5) == pytest.approx(found.auc)
    assert found.confused[0].clips == (metrics.confusion_matrix(truth, predicted) * (1 - np.eye(8))).max()


def test_the_interval_is_the_binomial_one_and_counts_a_recording_once():
    right = np.arange(1000) < 800
    assert proportion_interval(right, np.arange(1000)) == pytest.approx(binomtest(800, 1000).proportion_ci(), abs=1e-4)
    assert proportion_interval(right, np.arange(1000) // 100) == pytest.approx(binomtest(8, 10).proportion_ci())
    assert proportion_interval(right[:800], np.zeros(800)) == pytest.approx(binomtest(1, 1).proportion_ci())
    assert clustered_variance(right, np.arange(1000) // 100) == pytest.approx(right[::100].var(ddof=1) / 10)


@pytest.mark.parametrize("groups", [3, 5, 10, 300])
@pytest.mark.parametrize("sizes", ["equal", "unequal"])
@pytest.mark.parametrize("beta", [(4, 1), (0.8, 0.2)], ids=["spread", "all or nothing"])
def test_the_interval_covers_the_true_accuracy(groups, sizes, beta):
    """Each group has an accuracy of its own, and their mean is 0.8."""
    random, intervals = np.random.default_rng(0), []
    for _ in range(1000):
        clips = np.full(groups, 20) if sizes == "equal" else np.ceil(random.lognormal(2, 1, groups)).astype(int)
        members = np.repeat(np.arange(groups), clips)
        intervals.append(
            proportion_interval(random.random(len(members)) < random.beta(*beta, groups)[members], members)
        )
    low, high = np.transpose(intervals)
    coverage = ((low <= 0.8) & (high >= 0.8)).mean()
    assert coverage >= 0.93
    assert coverage < 0.98 or groups < 300  # and not by being wide


def test_calibration_undoes_a_known_temperature_and_labels_the_share_asked_for():
    truth, honest = honest_guesses(3000, 5)
    timid = honest**0.5 / (honest**0.5).sum(1, keepdims=True)
    fit = calibrate(scored(truth, timid), Train(labelled_share=0.8))
    assert fit.inverse_temperature == pytest.approx(2, rel=0.1)
    assert (honest >= fit.thresholds).any(1).mean() == pytest.approx(0.8, abs=0.05)


def test_new_data_is_matched_by_class_name(run):
    root = sounds.class_folders(Path("new"), 3, rate=44_100, first_seed=100)
    (root / "beep").rename(root / "Beep")
    (root / "knock").rename(root / "aardvark")
    esc("prepare", root)
    result = esc("evaluate", run, "--data", "data/new", "--format", "json")
    found = json.loads(result.stdout)
    assert (found["clips"], found["accuracy"], found["cross_validation"]) == (6, 1, False)
    assert "no such class: aardvark" in result.stderr and (run / "on-new/report.html").exists()


def test_a_model_scored_on_its_own_training_clips_is_called_unfair(data, run):
    assert report(run / "final/model.onnx", "--data", data)["already_heard"] == 24


def test_evaluate_refuses_what_it_cannot_score(data):
    assert "is not a run" in esc("evaluate", "nowhere", exit_code=2).stderr
    assert "share no class name" in esc("evaluate", "bundled", "--data", data, exit_code=2).stderr


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_report_in_a_browser(run):
    root = sounds.class_folders(Path("new"), 2, first_seed=200)
    hostile = "=<img src=x onerror=document.title='run'>$_$.wav"
    sounds.save(root / "knock" / hostile, sounds.make("sweep", 300))
    esc("prepare", root, "--out", "<i>set")
    esc("evaluate", run, "--data", "<i>set")
    probe = """<script>onload = () => document.body.append("PROBE" + JSON.stringify({
        pictures: [...document.images].map(image => image.naturalWidth > 0),
        sounds: [...document.querySelectorAll("audio")].map(audio => audio.duration),
        hostile: document.querySelector("figcaption").innerText.includes("onerror"),
        italics: document.querySelectorAll("i").length}) + "END")</script>"""
    page = (run / "on-<i>set/report.html").read_text()
    assert not re.search(r'(src|href)="(?!data:)', page)
    # The probe goes before the page's own policy, which forbids scripts.
    Path("page.html").write_text(page.replace("<head>", "<head>" + probe))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--user-data-dir=profile", "--dump-dom"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    shown = subprocess.run(
        ["chromium", *flags, Path("page.html").resolve().as_uri()], capture_output=True, text=True, timeout=120
    )
    found = json.loads(re.findall("PROBE({.*})END", shown.stdout)[-1])
    assert found == {"pictures": [True] * 4, "sounds": [pytest.approx(1, abs=0.01)], "hostile": True, "italics": 0}


def test_export_writes_one_file_that_predicts_the_same(source, run):
    assert "of torch's" in esc("export", run, "--out", "model.onnx").stdout
    assert predictions("--model", "model.onnx", source / "beep") == predictions("--model", run, source / "beep")
    assert "exists" in esc("export", run / "fold1", "--out", "model.onnx", exit_code=2).stderr


def test_int8_export_measures_itself_on_held_out_clips(run):
    result = esc("export", run, "--out", "small.onnx", "--int8")
    assert "held-out clips (12 clips)" in result.stdout and "× as fast" in result.stdout
    assert b"QuantizeLinear" in Path("small.onnx").read_bytes()
    found = [
        Classifier("small.onnx").classify(sounds.make(label, 500), sounds.RATE).top[0].label for label in sounds.CLASSES
    ]
    assert found == list(sounds.CLASSES)
    assert "quantised" in esc("export", "small.onnx", "--out", "again.onnx", exit_code=2).stderr


def test_int8_export_refuses_a_network_with_nothing_to_quantise(data):
    narrow = ["--set", "model.widths=[8]", "--set", "model.embedding=8", "--set", "train.epochs=1"]
    esc("train", "--recipe", TINY, "--data", data, "--fold", 1, "--out", "narrow", *narrow)
    assert "without --int8" in esc("export", "narrow", "--int8", "--out", "small.onnx", exit_code=2).stderr
    assert not Path("small.onnx").exists()
