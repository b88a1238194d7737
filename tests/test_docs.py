import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from esc_cli.commands import COMMANDS
from esc_cli.labels.read import read_label_file
from esc_cli.recipe.load import _dotted_keys
from esc_cli.recipe.schema import TrainRecipe
from esc_cli.review.server import Server
from tests import sounds
from tests.conftest import esc

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def guide_commands(*names):
    commands = (shlex.split(line)[1:] for block in blocks("docs/guide.md", "sh") for line in block.splitlines())
    return [words for words in commands if any(name in word for name in names for word in words)]


def overlaps(path):
    """Each event's label, and whether it is where the guide's new recording has its sweep."""
    return [(each.label, each.start < 34 and each.end > 31) for each in read_label_file(Path(path)).annotations]


def test_the_guide_leads_from_three_examples_to_a_checked_detector(run, tiny_clap, monkeypatch):
    def answer(server, finish):
        for _ in range(20):
            if server._session.queue:
                clip = server._session.queue[0]
                server._session.answer(clip.id, clip.start < 34 and clip.end > 31)
                server._session.refill()
        return finish()

    monkeypatch.setattr(Server, "wait", answer)
    monkeypatch.setattr("webbrowser.open", lambda address: None)
    for seed in (1, 2):
        sounds.save(Path(f"shot{seed}.wav"), sounds.make("sweep", seed))
    sounds.save(Path("card/0412.wav"), sounds.scene(90, (12, "beep", 2), (31, "sweep", 3), (50, "knock", 2)))
    sounds.save(Path("new_card/0501.wav"), sounds.scene(60, (5, "knock", 2), (31, "sweep", 3)))
    for words in guide_commands("card/", "shots.csv"):
        esc(*words, *(["--model", tiny_clap if "--text" in words else run] if words[1] == "card/" else []))
    assert overlaps("reviews/gunshot/detections.csv") == overlaps("shots.csv") == [("gunshot", True)]
    assert [each.present for each in read_label_file(Path("reviews/shots/labels.csv")).annotations] == [True]


def test_the_guide_leads_from_labelled_clips_to_detections(tiny_clap):
    sounds.class_folders(Path("my_sounds"), clips=5)
    for seed in range(5):
        sounds.save(Path(f"quiet_nights/{seed}.wav"), sounds.hiss(6, seed))
    sounds.save(Path("new_recordings/night.wav"), sounds.scene(60, (31, "sweep", 3)))
    for words in guide_commands("my_sounds", "pretrained"):
        esc(*words, *(["--set", f"model.encoder={tiny_clap}"] if words[0] == "train" else []))
    # The tiny random encoder tells sound from background, but cannot be relied on for the class.
    ((label, is_in_place),) = overlaps("events.csv")
    assert is_in_place and label in sounds.CLASSES


def test_the_python_search_example_runs(tiny_clap, monkeypatch):
    monkeypatch.setattr("esc_cli.search.encoder.GENERAL", str(tiny_clap))
    sounds.save(Path("card/night.wav"), sounds.scene(90, (75, "sweep", 3)))
    sounds.save(Path("shot1.wav"), sounds.make("sweep"))
    exec(blocks("docs/search.md", "python")[0], names := {})
    assert names["hits"][0].file == "card/night.wav"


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
