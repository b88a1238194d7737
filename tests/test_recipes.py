from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings, strategies

from esc_cli.errors import UsageError
from esc_cli.models.build import build_body, count_parameters
from esc_cli.recipe.load import differences, load_recipe, save_recipe, shipped_recipes
from esc_cli.recipe.schema import TrainRecipe
from tests.conftest import esc


def load(text, *changes, encoding="utf-8"):
    Path("mine.yaml").write_text(text, encoding=encoding, newline="")
    return load_recipe(TrainRecipe, "mine.yaml", settings=changes)


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_printed_recipe_is_the_shipped_one_and_survives_saving(name):
    shipped = load_recipe(TrainRecipe, name)
    assert not differences(load(esc("recipes", name).stdout), shipped)
    save_recipe(Path("saved.yaml"), shipped)
    assert not differences(load_recipe(TrainRecipe, "saved.yaml"), shipped)
    assert shipped.description in " ".join(esc("recipes").stdout.split())


def test_best_keeps_within_the_papers_size():
    assert count_parameters(build_body(load_recipe(TrainRecipe, "best"), 16_000, 51)) <= 3.7e6


def test_every_problem_is_listed_at_once():
    with pytest.raises(UsageError) as caught:
        load("train: {epocs: 3, batch_size: 0, optimizer: lion}\nlearning_rate: 1\nfold: some\nseed: yes")
    lines = str(caught.value).splitlines()
    assert "6 problems" in lines[0]
    for expected in (
        "Did you mean 'train.epochs'",
        "Did you mean 'train.learning_rate'",
        "train.batch_size",
        "'muon'",
        "'all'",
    ):
        assert sum(expected in line for line in lines) == 1


def test_later_values_win():
    recipe = load("extends: ptfmsan-short\ntrain: {epochs: 3, batch_size: 8}", "train.epochs=5")
    assert (recipe.name, recipe.train.epochs, recipe.train.batch_size, recipe.train.optimizer) == ("mine", 5, 8, "muon")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("train:\r\n  epochs: 10\r\n  learning_rate: 1e-3\r\n", "utf-8-sig"),
        ("train:\n  epochs: 10\n  learning_rate: .001", "utf-16"),
        ("Train:\n  Epochs: 010\n  learning-rate: '0.001'\nmodel:\n", "utf-8"),
        ("train:\n\xa0\xa0epochs:\xa010\xa0\n\xa0 learning_rate\xa0: 0.001", "utf-8"),
        ("train.epochs: 10.0\ntrain.learning_rate: 0.001", "utf-8"),
    ],
)
def test_a_recipe_as_people_type_it(text, encoding):
    train = load("extends: ptfmsan\n" + text, encoding=encoding).train
    assert (train.epochs, train.learning_rate) == (10, 0.001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "should hold `key: value` lines"),
        ("train:\n\tepochs: 1", "line 2"),
        ("seed: 1\nseed: 2", "'seed' is given twice"),
        ("extends: mine.yaml", "extends itself"),
        ("format: 2", "format version 2"),
        ("command: prepare", "is for `esc prepare`"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("a: &a [1]\nb: [*a, *a]", "no aliases"),
        ("a: " + "[" * 5000, "16 levels"),
        ("#" * 300_000, "too large"),
        ("train: {learning_rate: .nan}", "finite"),
        ("model: {widths: [30], dynamic_blocks: [1]}", "multiple of 4"),
        ("model: {kind: tree}", "model: kind should be one of 'convolutional', 'backbone', 'playitback'"),
        ("model: {kind: backbone}", "model.backbone: Field required"),
        ("model: {kind: convolutional, backbone: resnet18}", "model.backbone: should be None"),
        ("model: {playback: {replay: 1}}", "model.playback.replay: no such key. Did you mean 'model.playback.replays'"),
        ("model: wide", "model: should be a section"),
        ("augment: {reverb: 0.5}", "only for frontend.kind mel"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_recipe_names_its_cause(text, message):
    with pytest.raises(UsageError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("name", "setting", "kind"),
    [
        ("quick", "model.backbone=resnet18", "backbone"),
        ("quick", "model.kind=playitback", "playitback"),
        ("playitback-small", "model.playback=null", "playitback"),  # an empty section changes nothing
        ("imagenet", "model.backbone=null", "convolutional"),
    ],
)
def test_a_saved_recipes_kind_follows_its_keys(name, setting, kind):
    save_recipe(Path("saved.yaml"), load_recipe(TrainRecipe, name))
    changed = load_recipe(TrainRecipe, "saved.yaml", settings=[setting])
    save_recipe(Path("changed.yaml"), changed)
    assert changed.model.kind == load_recipe(TrainRecipe, "changed.yaml").model.kind == kind


PIECES = [
    "train",
    "model",
    "seed",
    "extends",
    "quick",
    ": ",
    ".",
    "\n",
    "  ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    "1",
    "~",
    "!!int ",
    "'",
    "?",
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(strategies.lists(strategies.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_a_recipe_or_a_users_error(text):
    try:
        assert isinstance(load(text), TrainRecipe)
    except UsageError as error:
        assert "recipe" in str(error).lower()
