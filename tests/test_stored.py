"""What released versions wrote still opens. Each folder of `stored/` is one release's work on generated sound."""

import json
import os
import shutil
from pathlib import Path

import onnx
import pytest
import torch

from tests import sounds
from tests.conftest import esc, predictions

STORED = Path(__file__).with_name("stored")


@pytest.fixture(autouse=True, params=sorted(path.name for path in STORED.iterdir()))
def release(request, in_an_empty_folder):
    shutil.copytree(STORED / request.param, ".", dirs_exist_ok=True)


def test_models_predict_as_they_did_and_still_load_into_torch():
    for number, (model, expected) in enumerate(json.loads(Path("predicted.json").read_text()).items()):
        assert predictions("--model", model, "beep.flac")[0]["top"][0] == pytest.approx(expected, abs=2e-4)
        esc("export", model, "--out", f"{number}.onnx")  # which refuses unless today's network agrees with the file


def test_a_stopped_run_resumes_on_its_data_and_evaluates():
    assert (
        "Fold 2: resuming after epoch 5" in esc("train", "--recipe", "runs/mel/recipe.yaml", "--out", "runs/mel").stderr
    )
    assert json.loads(esc("evaluate", "runs/mel", "--format", "json").stdout)["accuracy"] == 1


def test_an_ablation_keeps_its_finished_cells():
    result = esc("ablate", "--recipe", "runs/table/recipe.yaml", "--out", "runs/table", "--format", "json")
    assert json.loads(result.stdout)["cells"][0]["status"] == "done" and "to train" not in result.stderr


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


def test_a_newer_checkpoint_is_refused_and_kept():
    torch.save({"format": 99}, checkpoint := "runs/mel/fold2/checkpoint.pt")
    result = esc("train", "--recipe", "runs/mel/recipe.yaml", "--out", "runs/mel", exit_code=2)
    assert "format version 99" in result.stderr and torch.load(checkpoint) == {"format": 99}
