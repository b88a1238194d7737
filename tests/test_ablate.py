import csv
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from scipy.stats import ttest_rel

import esc_cli
from esc_cli.data.store import Store
from esc_cli.experiments import sweep
from esc_cli.experiments.cells import cells_of, load_ablation, load_table, run_name
from esc_cli.experiments.claims import Hits, judge, paired_test
from esc_cli.experiments.formats import Sheet, as_latex, as_markdown
from esc_cli.export.network import WholeModel, export_model
from esc_cli.inference.model_file import ModelInfo, TrainingClips
from esc_cli.progress import Meter
from esc_cli.recipe.load import load_recipe
from esc_cli.recipe.schema import TrainRecipe
from esc_cli.training.augment import peak_gain_db
from esc_cli.training.features import load_features
from esc_cli.training.hardware import Resources, choose_hardware
from esc_cli.training.loop import Trainer
from esc_cli.training.plan import make_plan
from tests import sounds
from tests.conftest import TINY, esc

NARROW = ["model.widths=[8, 8, 8, 8]", "model.stem=8", "audio.window=14000", "train.precision=fp32"]
OWN_TABLE = """
title: Mine & $yours_
rows:
  - {name: =learns, paper: [90]}
  - {name: same, set: {train.epochs: 4}}
  - {name: frozen, set: {train: {learning_rate: 1e-9, muon_rate: 1e-9, epochs: 1}}}
  - {name: explodes, set: {train: {optimizer: sgd, learning_rate: 1e30}}}
claims:
  - {text: Learning helps, better: {row: =learns}, worse: {row: frozen}}
  - {text: Exploding helps, better: {row: explodes}, worse: {row: same}}
"""


FULL_BAND = SimpleNamespace(bandwidth_hz=22_050)


def recipes_of(number, *settings):
    _, table = load_table(str(number))
    cells = cells_of(table, load_recipe(TrainRecipe, table.recipe, settings=settings), FULL_BAND)
    return {(cell.row, cell.column): cell.recipe for cell in cells}


def distinct(number, *settings):
    return {run_name(recipe, ""): recipe for recipe in recipes_of(number, *settings).values()}


def test_the_tables_have_the_papers_cells_and_share_the_equal_ones():
    assert [len(recipes_of(number)) for number in (2, 4, 5, 6, 7, 8)] == [6, 6, 10, 9, 9, 66]
    assert len(distinct(6)) == 8  # classic attention has no axis, so its two cascades are one network
    assert len(distinct(2).keys() & distinct(6).keys() & distinct(7).keys() & distinct(8).keys()) == 1
    assert len(distinct(4).keys() & distinct(5).keys()) == 5


@pytest.mark.parametrize(
    ("tables", "settings"),
    [
        ((2, 4, 5, 6, 7, 8), NARROW),
        (("playbacks", "selection", "slots", "rank-loss", "sample-rate"), ["model.widths=[8]", "frontend.bands=16"]),
    ],
)
def test_every_distinct_cell_takes_a_training_step(data, tables, settings):
    store, hardware = Store.open(data), choose_hardware(Resources("cpu"), "fp32")
    recipes = {name: recipe for table in tables for name, recipe in distinct(table, *settings).items()}
    for name, recipe in recipes.items():
        plan = make_plan(recipe, store)
        trainer = Trainer(plan, load_features(plan, data, hardware.device, Meter()), 1, Path(name), hardware)
        before = [parameter.clone() for parameter in trainer.body.parameters()]
        assert trainer.step(4, 0.5).isfinite(), name
        moved = [not torch.equal(*pair) for pair in zip(before, trainer.body.parameters(), strict=True)]
        assert np.mean(moved) > 0.8, name


@pytest.mark.parametrize(("attention", "branches"), [("classic", "time_then_frequency"), ("per_position", "parallel")])
def test_other_layer_kinds_export_and_agree_with_torch(data, attention, branches):
    settings = [
        "model.widths=[8]",
        "model.dynamic_blocks=[1]",
        f"model.dynamic={{attention: {attention}, branches: {branches}}}",
    ]
    plan = make_plan(load_recipe(TrainRecipe, "ptfmsan", settings=settings), Store.open(data))
    info = ModelInfo("test", plan.store.classes, "single-label", 20_000, 8000, 6000, 2, "zeros", 1, 0, [0.5] * 3)
    export_model(
        Path("model.onnx"), WholeModel(plan.frontend, plan.new_body(), info), {"kind": attention}, TrainingClips([], [])
    )
    assert Path("model.onnx").exists()  # it appears only if it agrees


def test_a_dry_run_lists_costs_and_trains_nothing(data):
    words = [f"--set={setting}" for setting in [*NARROW, "train.batch_size=4"]]
    result = esc("ablate", "--table", 2, "--data", data, "--dry-run", "--format", "json", *words)
    cells = json.loads(result.stdout)["cells"]
    assert [cell["paper"] for cell in cells] == [0.8725, 0.8875, 0.8925, 0.895, 0.9, 0.8925]
    assert all(cell["accuracy"] is None and cell["estimated_seconds"] > 0 for cell in cells)
    assert sorted(cell["multiply_adds"] for cell in cells) == [cell["multiply_adds"] for cell in cells]
    assert "Estimated time" in result.stderr and "may well go undetected" in result.stderr and not Path("runs").exists()


def test_a_users_table_trains_shares_cells_survives_a_failure_and_repeats(data):
    Path("mine.yaml").write_text(OWN_TABLE)
    words = ["ablate", "--table", "mine.yaml", "--recipe", TINY, "--data", data, "--fold", "all"]
    found = json.loads(esc(*words, "--format", "json", "--out", "runs/one", exit_code=1).stdout)
    learns, same, frozen, explodes = found["cells"]
    assert learns["accuracy"] > 0.9 > frozen["accuracy"] and learns["runs"] == same["runs"]
    assert (explodes["status"], explodes["accuracy"]) == ("failed", None)
    assert [claim["verdict"] for claim in found["claims"]] == ["supported", "not measured"]
    assert "1 to 4 epochs" in found["budget"]
    assert json.loads(esc("evaluate", learns["runs"][0], "--format", "json").stdout)["accuracy"] == learns["accuracy"]
    assert next(csv.DictReader(Path("runs/one/mine.csv").read_text().splitlines()))["row"] == "'=learns"
    assert r"Mine \& \$yours\_" in Path("runs/one/mine.tex").read_text() and Path("runs/one/mine.png").exists()

    again = esc("ablate", "--recipe", "runs/one/recipe.yaml", "--out", "runs/two", "--dry-run", "--format", "markdown")
    assert "1 of 3 runs to train" in again.stderr and f"| same | {100 * same['accuracy']:.2f} |" in again.stdout
    assert "| explodes | failed |" in again.stdout
    assert (
        "an ablation made differently"
        in esc(*words, "--out", "runs/one", "--set", "train.batch_size=8", exit_code=2).stderr
    )


@pytest.mark.parametrize(("ended", "jobs"), [(2, [None]), (1, [1, 1])])
def test_after_a_killed_job_the_folds_of_a_cell_train_in_turn_too(data, monkeypatch, ended, jobs):
    def at_once(given, *_):
        for job in given[:ended]:
            yield job, RuntimeError("It failed.")
        if ended < len(given):
            raise sweep.TooManyJobs

    seen = []
    monkeypatch.setattr(sweep, "models_at_once", lambda *_: 2)
    monkeypatch.setattr(sweep, "train_at_once", at_once)
    monkeypatch.setattr(sweep, "train", lambda recipe, store, out, resources, meter: seen.append(resources.jobs))
    Path("t.yaml").write_text("title: T\nrows: [{name: only}]")
    recipe, store = load_ablation("t.yaml", str(TINY), data, "all", 3, [])
    sweep.Sweep(recipe, store, None, Resources("cpu"), Meter()).train()
    assert seen == jobs


def test_a_detector_is_scored_on_its_background_too_as_evaluate_does():
    for seed in range(4):
        sounds.save(Path(f"one/beep/{seed}.wav"), sounds.make("beep", seed))
        sounds.save(Path(f"quiet/{seed}.wav"), sounds.hiss(2, seed))
    esc("prepare", "one", "--background", "quiet", "--folds", 2)
    Path("t.yaml").write_text(
        "title: T\nrows: [{name: untrained, set: {train: {learning_rate: 1e-9, muon_rate: 1e-9}}}]"
    )
    words = ["--table", "t.yaml", "--recipe", TINY, "--set", "train.epochs=1", "--format", "json"]
    (cell,) = json.loads(esc("ablate", *words).stdout)["cells"]
    assert json.loads(esc("evaluate", cell["runs"][0], "--format", "json").stdout)["accuracy"] == cell["accuracy"] < 1


def test_the_sample_rate_table_keeps_durations_and_needs_full_band_sound(data):
    fast = recipes_of("sample-rate")["X0, 32 kHz", "accuracy"]
    assert (fast.audio.sample_rate, fast.frontend.hop, fast.audio.window) == (32_000, 320, 2 * 41_312)
    assert "--sample-rate 32000" in esc("ablate", "--table", "sample-rate", "--data", data, exit_code=2).stderr


def test_playitbacks_tables_use_their_own_budget(data):
    words = ["--data", data, "--dry-run", "--format", "json", "--set", "train.batch_size=2"]
    found = json.loads(esc("ablate", "--table", "playbacks", *words).stdout)
    work = [cell["multiply_adds"] for cell in found["cells"]]
    assert "playitback-small" in found["budget"] and work == pytest.approx(work[0] * np.arange(1, 5), rel=0.1)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("6", "compares nothing"),
        ("playbacks", "no PlayItBack"),
        ("rows: [{name: a}, {name: b, set: {fold: 2}}]", "the same clips"),
        ("rows: [{name: a}]\nclaims: [{text: t, better: {row: a}, worse: {row: a}}]", "with itself"),
        ("rows: [{name: a}]\nclaims: [{text: t, better: {row: a}, worse: {row: c}}]", "row 'c', but there are 'a'"),
        ("rows: [{name: a, paper: 0.9}]", "in percent"),
        ("rows: [{name: a}]\ncolumns: [{name: c, paper: 90}]", "belongs to rows"),
        ("rows: [{name: a, augment.mix: 0}]", "1 problem:\n  rows.0: 'augment' is a recipe value"),
        ("rows: [{name: a, recipe: cnn8}]", "belongs at the top level"),
        ("rows: [{name: a}, {name: deep, blocks: 8}]", "The cell 'deep' cannot be trained"),
    ],
)
def test_a_table_that_cannot_compare_is_refused(data, table, message):
    Path("t.yaml").write_text(f"title: T\n{table}")
    words = ["--table", "t.yaml" if "rows" in table else table, "--recipe", "quick", "--data", data]
    assert message in esc("ablate", *words, exit_code=2).stderr


def test_a_bad_table_names_its_cause(data):
    Path("mine.yaml").write_text("title: x\nrows: [{name: a, set: {train.epocs: 1}}]")
    assert "'a' × 'accuracy'" in esc("ablate", "--table", "mine.yaml", "--data", data, exit_code=2).stderr
    assert "1 to 8" in esc("ablate", "--table", 9, "--data", data, exit_code=2).stderr


def test_the_paired_test_is_scipys_and_verdicts_go_both_ways():
    random = np.random.default_rng(0)
    good, poor = ((random.random(400) < share).astype(float) for share in (0.8, 0.6))
    assert paired_test((good - poor)[None], np.arange(400))[2] == pytest.approx(ttest_rel(good, poor).pvalue)
    rows = {"PTFMSAN-4": good, "CNN8": poor, "PTFMSAN-1": np.roll(good, 1), "PTFMSAN-5": np.ones(400)}
    verdicts = judge(
        load_table("2")[1], {(row, "accuracy"): Hits(right[None], np.arange(400)) for row, right in rows.items()}, {}
    )
    assert [verdict.verdict for verdict in verdicts] == ["supported", "cannot tell", "contradicted"]


def test_the_paired_test_allows_for_chance_in_training():
    def share_significant(lead, seed_spread):
        random = np.random.default_rng(0)
        skills = random.normal([[[lead]], [[0]]], seed_spread, (300, 2, 3, 1))  # trials, sides, seeds
        ease = random.normal(1.5, 2.5, (300, 1, 1, 400))
        right = (random.logistic(size=(300, 2, 3, 400)) < skills + ease).astype(float)
        return np.mean([paired_test(better - worse, np.arange(400))[2] < 0.05 for better, worse in right])

    assert share_significant(0, seed_spread=0) < 0.06
    assert share_significant(0, seed_spread=0.4) < 0.1  # about half, were the seeds only averaged
    assert share_significant(0.5, seed_spread=0) > 0.6


def test_cells_from_a_starting_model_are_never_stale_unfair_or_twins_in_silence(data):
    Path("t.yaml").write_text(
        "title: T\nrows: [{name: scratch}, {name: a, set: {from: pre}},"
        " {name: b, set: {from: pre, model.dropout: 0.8}}]\n"
        "claims: [{text: x, better: {row: a}, worse: {row: scratch}}, {text: y, better: {row: a}, worse: {row: b}}]"
    )
    budget = ["--recipe", TINY, "--data", data, "--set", "train.epochs=1", "--set", "train.examples_per_epoch=16"]

    def ablate_from(fold, *words):
        shutil.rmtree("pre", ignore_errors=True)
        esc("train", *budget, "--fold", fold, "--out", "pre")
        return json.loads(esc("ablate", "--table", "t.yaml", *budget, "--format", "json", *words).stdout)

    leaked = ablate_from("none")
    assert [cell["fair"] for cell in leaked["cells"]] == [True, False, False]
    assert [claim["verdict"] for claim in leaked["claims"]] == ["not fair", "same run"]
    (saved,) = Path("runs").glob("*/t.md")
    assert saved.read_text().count("(not fair)") == 2 and "'b' is the same run as 'a'" in saved.read_text()
    unchanged = esc("ablate", "--table", "t.yaml", *budget, "--dry-run")
    assert "to train" not in unchanged.stderr
    cells = ablate_from(1, "--dry-run")["cells"]
    assert [(cell["status"], cell["fair"]) for cell in cells] == [("done", True), ("pending", True), ("pending", True)]


def test_seeds_are_listed_and_averaged(data):
    Path("t.yaml").write_text("title: T\nrows: [{name: a, set: {train: {epochs: 1, examples_per_epoch: 32}}}]")
    words = ["ablate", "--table", "t.yaml", "--recipe", TINY, "--data", data, "--seeds", 2, "--format", "json"]
    (cell,) = json.loads(esc(*words).stdout)["cells"]
    own = [json.loads(esc("evaluate", run, "--format", "json").stdout)["accuracy"] for run in cell["runs"]]
    assert len(set(cell["runs"])) == 2 and cell["seed_accuracies"] == own
    assert cell["accuracy"] == pytest.approx(np.mean(own))


def test_the_fifth_layer_follows_the_recipes_widths():
    assert recipes_of(2)["PTFMSAN-5", "accuracy"].model.widths == (32, 64, 80, 128, 128)
    assert recipes_of(8, *NARROW)["PTFMSAN-5", "3 kernels"].model.widths == (8,) * 5


def test_a_table_is_read_as_typed():
    Path("t.yaml").write_text(
        "title: 2027-01-04\ncolumns:\nrows:\n"
        "  - {name: on, paper: 87.5}\n  - {name: 0.10, paper: [88%], set: }\n"
        "claims: [{text: yes, better: {row: on}, worse: {row: 0.10}}]"
    )
    table = load_table("t.yaml")[1]
    assert [(row.name, row.paper) for row in table.rows] == [("on", (87.5,)), ("0.10", (88,))]
    assert table.pairs(table.claims[0]) == [(("on", "accuracy"), ("0.10", "accuracy"))]


def test_names_stay_text_and_a_long_table_fits_on_pages():
    sheet = Sheet("T", ["row"], [["* λ ≥ 1 | --x $a$ ~~b~~"]] * 40, [], {})
    latex = as_latex(sheet)
    assert latex.isascii() and latex.count(r"\begin{table}") == 2 and latex.count(r"\textbar{} -{}-x \$a\$") == 40
    assert "\n{*} " in latex and r"\$a\$ \~\~b\~\~" in as_markdown(sheet)


def test_tables_1_and_3(data, run):
    classes = [cell["class"] for cell in json.loads(esc("ablate", "--table", 1, "--format", "json").stdout)["cells"]]
    assert sorted(classes) == esc_cli.Classifier().info.classes
    Path("runs").mkdir()
    Path("runs/mine").symlink_to(run)
    lines = esc("ablate", "--table", 3, "--data", data).stdout.splitlines()
    assert sum("quoted" in line for line in lines) == 9 and "mine" in lines[-1] and "measured" in lines[-1]


def test_mix_writes_what_equations_16_and_17_say():
    loud = sounds.save(Path("loud.wav"), 2.4 * sounds.make("beep", seconds=5))
    quiet = sounds.save(Path("quiet.wav"), 2.0 * sounds.make("sweep", seconds=5))
    assert "r = 0.400" in esc("mix", loud, quiet, "--ratio", 0.4, "--out", "one").stdout
    first, second, mixed = (
        soundfile.read(f"one/{name}.wav", dtype="float32")[0] for name in ("source1", "source2", "mixture")
    )
    gains = peak_gain_db(torch.from_numpy(np.stack([first, second])), 20_000).tolist()
    p = 1 / (1 + 10 ** ((gains[0] - gains[1]) / 20) * 0.6 / 0.4)
    assert mixed == pytest.approx((p * first + (1 - p) * second) / np.hypot(p, 1 - p), abs=1e-4)
    assert np.abs(mixed).max() > 1  # and so not clipped
    esc("mix", "--recipe", "one/recipe.yaml", "--out", "two")
    assert np.array_equal(soundfile.read("two/mixture.wav", dtype="float32")[0], mixed)
    assert "a mix made differently" in esc("mix", loud, quiet, "--out", "one", exit_code=2).stderr


def test_mixing_again_restores_lost_files_and_notices_other_sounds():
    words = ["mix", *(sounds.save(Path(f"{name}.wav"), sounds.make(name)) for name in ("beep", "sweep")), "--out", "m"]
    esc(*words)
    before = soundfile.read("m/mixture.wav")[0]
    Path("m/mixture.wav").unlink()
    esc(*words)
    assert np.array_equal(soundfile.read("m/mixture.wav")[0], before)
    sounds.save(Path("beep.wav"), sounds.make("knock"))
    assert "not those that it was mixed from" in esc(*words, exit_code=2).stderr


def test_mix_finds_the_sound_in_a_sparse_recording():
    beep = sounds.make("beep", seconds=0.5)
    sounds.save(Path("sparse.wav"), np.concatenate([beep, np.zeros(200 * sounds.RATE, np.float32), beep]))
    esc("mix", "sparse.wav", sounds.save(Path("sweep.wav"), sounds.make("sweep")), "--out", "m")
    assert np.abs(soundfile.read("m/source1.wav")[0]).max() > 0.01 * np.abs(beep).max()


def test_mix_sweeps_classes_and_shows_batches(data):
    esc("mix", "--data", data, "--classes", "Beep,knock", "--sweep", 3, "--out", "sweep")
    assert soundfile.read("sweep/mixture_r1.00.wav")[0] == pytest.approx(
        soundfile.read("sweep/source1.wav")[0], abs=1e-6
    )
    esc("mix", "--data", data, "--batch", "ptfmsan", "--out", "waves")
    esc("mix", "--data", data, "--batch", "quick", "--out", "mel")
    assert len(list(Path("waves").glob("*.wav"))) == 16 and Path("mel/mix.png").exists()
    assert "own ratios" in esc("mix", "--batch", "quick", "--ratio", 0, "--out", "x", exit_code=2).stderr
    assert "two files" in esc("mix", "a.wav", "--out", "x", exit_code=2).stderr
    assert "does not exist" in esc("mix", "a.wav", "b.wav", "--out", "x", exit_code=1).stderr
