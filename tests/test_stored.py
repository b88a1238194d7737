"""What released versions wrote still opens. Each folder of `stored/` is one release's work on generated sound."""

import csv
import json
import os
import shutil
from pathlib import Path

import onnx
import openpyxl
import pytest
import torch

from esc_cli.clap import checkpoint, convert
from esc_cli.data.store import Store
from esc_cli.review.server import Server
from esc_cli.search.index import Index
from tests import sounds
from tests.conftest import esc, predictions

STORED = Path(__file__).with_name("stored")


@pytest.fixture(autouse=True, params=sorted(path.name for path in STORED.iterdir()))
def release(request, in_an_empty_folder):
    shutil.copytree(STORED / request.param, ".", dirs_exist_ok=True)


def where_stored(path):
    """Only for the releases that have an example of it."""
    names = sorted(release.name for release in STORED.iterdir() if (release / path).exists())
    assert names
    return pytest.mark.parametrize("release", names, indirect=True)


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_models_predict_as_they_did_and_still_load_into_torch():
    for number, (model, expected) in enumerate(json.loads(Path("predicted.json").read_text()).items()):
        assert predictions("--model", model, "beep.flac")[0]["top"][0] == pytest.approx(expected, abs=2e-4)
        esc("export", model, "--out", f"{number}.onnx")  # which refuses unless today's network agrees with the file


@where_stored("runs/mel/fold2")
def test_a_stopped_run_resumes_on_its_data_and_evaluates():
    assert (
        "Fold 2: resuming after epoch 5" in esc("train", "--recipe", "runs/mel/recipe.yaml", "--out", "runs/mel").stderr
    )
    assert json.loads(esc("evaluate", "runs/mel", "--format", "json").stdout)["accuracy"] == 1


@where_stored("runs/table")
def test_an_ablation_keeps_its_finished_cells():
    result = esc("ablate", "--recipe", "runs/table/recipe.yaml", "--out", "runs/table", "--format", "json")
    assert json.loads(result.stdout)["cells"][0]["status"] == "done" and "to train" not in result.stderr


@where_stored(".events.csv.journal")
@pytest.mark.parametrize("out", ["events.csv", "events.json"])
def test_a_stopped_batch_resumes_among_its_clips(out):
    """Each journal is of a command that was stopped after the first of two files."""
    _, entry = map(json.loads, Path(f".{out}.journal").read_text().splitlines())
    Path("card").mkdir()
    for name in ("20250601_210000.flac", "later.flac"):
        shutil.copy("beep.flac", Path("card", name))
    os.utime(entry["outcome"]["file"], ns=(0, entry["stamp"][1]))
    sounds.save(Path("clips/beep/20250601_210000-abcdef_0.000s_p0.99.wav"), sounds.make("beep"))
    words = ["predict", "card", "--model", "runs/mel", "--threshold", 0.4]
    assert "1 of 2 files are already scored" in esc(*words, "--out", out, "--clips", "clips").stderr
    (event,), text = entry["outcome"]["events"], Path(out).read_text()
    assert all(str(value) in text for value in event.values()) and "later.flac" in text
    if out.endswith(".json"):
        assert json.loads(text)[0] == entry["outcome"]


@where_stored(".survey.xlsx.journal")
def test_a_stopped_survey_resumes_with_its_levels():
    """It was stopped just before the workbook took its name."""
    entry = json.loads(Path(".survey.xlsx.journal").read_text().splitlines()[1])
    os.utime(entry["outcome"]["file"], ns=(0, entry["stamp"][1]))
    result = esc("predict", "card", "--model", "runs/mel", "--calibration", 100, "--out", "survey.xlsx")
    assert "1 of 1 files are already scored" in result.stderr
    hour = dict(zip(*openpyxl.load_workbook("survey.xlsx")["Hours"].values, strict=True))
    assert hour["Leq (dB(A))"] == pytest.approx(entry["outcome"]["levels"]["leq"], abs=0.02) and hour["events"] == 3


@where_stored("data/sounds/earlier")
def test_corrected_data_keeps_its_times_its_absent_labels_and_what_its_run_was_trained_on():
    store = Store.open(Path("data/sounds"))
    (refused,) = (segment for segment in store.segments if segment.absent)
    assert (refused.absent, refused.start, refused.end, refused.shard) == (["beep"], 0.3, 0.6, 1)
    assert store.samples(refused).any()
    assert json.loads(esc("evaluate", "runs/mel", "--format", "json").stdout)["accuracy"] == 1
    assert len(rows("runs/mel/predictions.csv")) == 6 < sum(segment.fold == 1 for segment in store.segments)


@where_stored("runs/pretrained")
def test_a_run_of_heads_finds_its_encoder_and_is_not_trained_again(tiny_clap, monkeypatch):
    """An encoder is too large to keep, so today's tiny one goes by the stored one's digest."""
    metadata = {entry.key: entry.value for entry in onnx.load("runs/pretrained/final/model.onnx").metadata_props}
    stored = checkpoint.Checkpoint(**json.loads(metadata["esc.encoder"]))
    checkpoint.open_checkpoint(str(tiny_clap)).folder.rename(stored.folder)
    monkeypatch.setattr(convert, "download", lambda source: tiny_clap)
    monkeypatch.setattr(convert, "weights_digest", lambda folder: stored.digest)
    (found,) = predictions("--model", "runs/pretrained", "beep.flac")
    assert {rank["label"] for rank in found["top"]} == set(sounds.CLASSES)
    result = esc("train", "--recipe", "runs/pretrained/recipe.yaml", "--out", "runs/pretrained")
    assert "already trained" in result.stderr


@where_stored("reviews/beep")
def test_a_review_carries_on_from_its_answers_and_its_index(monkeypatch):
    monkeypatch.setattr(Index, "add", None)
    monkeypatch.setattr(Server, "wait", lambda server, finish: finish())
    words = ["review", "card", "--name", "beep", "--model", "runs/mel", "--index", "index", "--no-browser"]
    said = esc(*words).stderr
    assert "from the 2 answer" in said and "edited" not in said
    found = [(float(row["start"]), row["checked"]) for row in rows("reviews/beep/detections.csv")]
    assert found[0] == (pytest.approx(2, abs=0.3), "yes") and not any(8 < start < 10 for start, _ in found)
    assert "2 of 3 checked, 50% right" in esc("review", "events.csv", "--no-browser").stdout
    Path("reviews/beep/review.json").write_text('{"format": 99}')
    assert "format version 99" in esc(*words, exit_code=2).stderr


def newer_data():
    manifest = Path("data/sounds/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))


def newer_recipe():
    recipe = Path("runs/mel/recipe.yaml")
    recipe.write_text(recipe.read_text().replace("format: 1", "format: 99"))


def newer_model():
    model = onnx.load("runs/mel/fold1/model.onnx")
    (info,) = (entry for entry in model.metadata_props if entry.key == "esc.info")
    info.value = json.dumps(json.loads(info.value) | {"format": 99})
    onnx.save(model, "runs/mel/fold1/model.onnx")


@pytest.mark.parametrize(
    ("change", "name"), [(newer_data, "The prepared data"), (newer_recipe, "Recipe"), (newer_model, "The model")]
)
def test_a_newer_format_is_refused_by_name(change, name):
    change()
    message = esc("evaluate", "runs/mel", exit_code=2).stderr
    assert name in message and "format version 99" in message and "Upgrade esc" in message


@where_stored("runs/mel/fold2")
def test_a_newer_checkpoint_is_refused_and_kept():
    torch.save({"format": 99}, checkpoint := "runs/mel/fold2/checkpoint.pt")
    result = esc("train", "--recipe", "runs/mel/recipe.yaml", "--out", "runs/mel", exit_code=2)
    assert "format version 99" in result.stderr and torch.load(checkpoint) == {"format": 99}
