"""What released versions wrote still opens. Each folder of `stored/` is one release's work on generated sound."""

import json
import shutil
from pathlib import Path

import onnx
import pytest
import torch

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
