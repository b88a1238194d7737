import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from esc_cli.commands import COMMANDS
from esc_cli.recipe.load import _dotted_keys
from esc_cli.recipe.schema import TrainRecipe
from tests import sounds
from tests.conftest import esc

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_guides_commands_lead_to_detections():
    sounds.class_folders(Path("my_sounds"), clips=5)
    for seed in range(5):
        sounds.save(Path(f"quiet_nights/{seed}.wav"), sounds.hiss(6, seed))
    sounds.save(Path("new_recordings/night.wav"), sounds.scene(60, (31, "sweep", 3)))
    for command in blocks("docs/guide.md", "sh"):
        words = shlex.split(command)[1:]
        esc(*words, *["--set", "train.epochs=2", "--set", "train.examples_per_epoch=128"] * (words[0] == "train"))
    (row,) = Path("events.csv").read_text().splitlines()[1:]
    _, start, end, label, *_ = row.split(",")
    assert (float(start), float(end), label) == (pytest.approx(31, abs=0.2), pytest.approx(34, abs=0.2), "sweep")
    assert len(list(Path("review/sweep").iterdir())) == 1


def test_the_python_example_runs():
    for name, seconds in (("bark.wav", 2), ("night.wav", 20)):
        sounds.save(Path(name), sounds.make("sweep", seconds=seconds))
    exec(blocks("docs/predicting.md", "python")[0], names := {})
    assert names["vectors"].ndim == 2 and np.isfinite(names["vectors"]).all()


def test_every_recipe_key_is_documented():
    page = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
    leaves = {key.rpartition(".")[2] for key in _dotted_keys(TrainRecipe)} - {"name", "description", "provenance"}
    assert not [leaf for leaf in leaves if not re.search(rf"[`.]{leaf}[`.]", page)]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    text = esc(command, "--help").stdout
    assert re.search(rf"Examples?:\n +esc {command} ", text)
    assert max(map(len, text.splitlines())) <= 80
