"""The general model and the `pretrained` recipe: on a tiny random CLAP, and on the real one where it can be had."""

import csv
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from filelock import FileLock

from benchmarks.scenes import RATE, as_background, clip_table, lay, loudest_part, read
from esc_cli import Classifier, EscError, Options
from esc_cli.clap import checkpoint, convert, towers
from esc_cli.files import cache_folder
from esc_cli.inference.model_file import EXAMPLE_SOUND
from esc_cli.runtime import Session
from esc_cli.tasks import MultiLabel
from esc_cli.training.probe import fit_head, name_prior
from tests import sounds
from tests.conftest import esc, esc_process, predictions
from tests.test_docs import blocks
from tests.tiny_clap import save_tiny_clap

USERS_CACHE = cache_folder()


def converted():
    return [path for path in Path("cache").glob("clap-*/*") if path.is_dir() and path.name != "sources"]


def without(modules, *words):
    script = f"import sys; sys.modules.update(dict.fromkeys({modules.split()})); import esc_cli.commands as c; c.main()"
    done = subprocess.run([sys.executable, "-c", script, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def train(clap, *words, **options):
    return esc("train", "--recipe", "pretrained", "--set", f"model.encoder={clap}", *words, **options)


def report(*words):
    return json.loads(esc("evaluate", *words, "--format", "json").stdout)


def test_the_vocabulary_is_wide_and_has_each_wording_once():
    names, wordings = zip(*checkpoint.vocabulary(), strict=True)
    assert 200 <= len(set(names)) <= 300 and len(set(wordings)) == len(wordings) and {"speech", "music"} < set(names)


def test_once_converted_it_needs_no_torch_and_gives_words_back_as_typed(tiny_clap):
    words = ["predict", "--example", "--model", tiny_clap, "--format", "jsonl", "--classes", "A Drone; =a_saw ,a drone"]
    record = json.loads(without("torch transformers huggingface_hub safetensors scipy pandas", *words))
    assert sorted(rank["label"] for rank in record["top"]) == ["=a_saw", "A Drone"]
    assert json.loads(without("torch onnx tokenizers", *words)) == record  # the words are cached


def test_an_unfused_checkpoint_converts_too():
    assert (
        len(predictions("--example", "--model", save_tiny_clap(Path("plain"), truncation="rand_trunc"))[0]["top"]) == 5
    )


def test_a_wrong_conversion_is_caught_and_leaves_nothing(converted_tiny_clap, monkeypatch):
    right = towers._attention_windows
    monkeypatch.setattr(towers, "_attention_windows", lambda shape, side, shift, table: right(shape, side, 0, table))
    assert "cosine" in esc("predict", "--example", "--model", converted_tiny_clap / "tiny-clap", exit_code=1).stderr
    assert not converted()


def test_cut_or_missing_weights_are_named_and_leave_nothing(converted_tiny_clap):
    weights = shutil.copytree(converted_tiny_clap / "tiny-clap", Path("cut")) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9999])
    assert "damaged" in esc("predict", "--example", "--model", "cut", exit_code=1).stderr
    weights.unlink()
    assert "no model.safetensors" in esc("predict", "--example", "--model", "cut", exit_code=2).stderr
    assert not converted()


def test_a_full_disk_is_named_and_leaves_nothing(converted_tiny_clap):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    done = esc_process(
        "predict", "--example", "--model", converted_tiny_clap / "tiny-clap", preexec_fn=limit, text=True
    )
    assert done.returncode == 1 and "Free some space" in done.stderr and "Traceback" not in done.stderr
    assert not converted()


def test_a_failed_download_says_what_it_wanted_and_a_mistyped_path_asks_for_none(empty_hub):
    asked, options = empty_hub
    typo = esc_process("predict", "--example", "--model", "runs/claps", **options)
    assert "no model file or run" in typo.stderr and not asked
    done = esc_process("predict", "--example", "--model", "general", **options)
    assert "Downloading laion/clap-htsat-fused (615 MB" in done.stderr and "Cannot download" in done.stderr
    assert done.returncode == 1 and any("365dea6" in path for path in asked) and not converted()


def test_what_a_killed_download_left_is_deleted_and_a_running_one_is_spared(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "hub")
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: "snapshot")
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, **__: None)
    (blobs := Path("hub/models--me--clap/blobs")).mkdir(parents=True)
    for name in ("done", "killed.0123abcd.incomplete", "running.0123abcd.incomplete"):
        (blobs / name).touch()
    with FileLock("hub/.locks/models--me--clap/running.lock"):
        convert.download("me/clap")
    assert sorted(path.name for path in blobs.iterdir()) == ["done", "running.0123abcd.incomplete"]


def test_a_damaged_conversion_is_named_and_once_deleted_is_made_again(tiny_clap):
    (audio := converted()[0] / "audio.onnx").write_bytes(b"cut")
    assert "converts it again" in esc("predict", "--example", "--model", tiny_clap, exit_code=2).stderr
    audio.unlink()
    assert predictions("--example", "--model", tiny_clap)[0]["top"]


def test_words_past_the_limit_and_no_words_are_refused(tiny_clap):
    words = ["predict", "--example", "--model", tiny_clap, "--classes"]
    assert "too long" in esc(*words, "a drone " * 60, exit_code=2).stderr
    assert "English" in esc(*words, "犬", exit_code=2).stderr
    assert "names no class" in esc(*words, " , ", exit_code=2).stderr


def test_pretrained_embeds_once_keeps_only_heads_and_agrees_with_predict(tiny_clap, source, monkeypatch):
    esc("prepare", source, "--folds", 3)
    heard, run = [], Session.run
    monkeypatch.setattr(Session, "run", lambda self, inputs: heard.append(inputs.get("waveform")) or run(self, inputs))
    train(tiny_clap, "--out", "run")
    result = report("run")
    windows = [window.tobytes() for window in heard if window is not None]
    assert len(set(windows)) == len(windows) > 24
    assert result["accuracy"] > 0.9 and result["pretrained_encoder"] == "tiny-clap"
    assert "may have heard" in esc("evaluate", "run").stdout
    assert max(path.stat().st_size for path in Path("run").glob("*/model.onnx")) < 50_000
    for row in list(csv.DictReader(Path("run/predictions.csv").read_text().splitlines()))[::5]:
        best = predictions("--model", f"run/fold{row['fold']}", source / row["file"])[0]["top"][0]
        assert best == {"label": row["predicted"], "probability": pytest.approx(float(row["probability"]), abs=0.02)}
    assert Classifier("run").info.calibrated
    assert "already trained" in esc("train", "--recipe", "run/recipe.yaml", "--out", "run").stderr


def test_pretrained_learns_several_labels_and_background_without_torch(tiny_clap):
    rows = ["file,label"]
    for seed in range(6):
        for labels in (["beep"], ["sweep"], ["beep", "sweep"]):
            sound = np.concatenate([sounds.make(label, seed + 10 * len(labels)) for label in labels])
            rows.append(f"{sounds.save(Path('audio', f'{len(rows)}.wav'), sound).name},{';'.join(labels)}")
        sounds.save(Path(f"quiet/{seed}.wav"), sounds.hiss(6, seed))
    Path("labels.csv").write_text("\n".join(rows))
    esc("prepare", "audio", "--labels", "labels.csv", "--background", "quiet", "--folds", 2)
    without("torch", "train", "--recipe", "pretrained", "--set", f"model.encoder={tiny_clap}", "--out", "run")
    result = report("run")
    assert result["task"] == "multi-label" and result["mean_average_precision"] > 0.85
    assert Classifier("run").classify(sounds.hiss(30, 77), sounds.RATE).events == []


def test_a_class_of_one_recording_spoils_no_threshold_and_a_correction_gets_a_new_run(tiny_clap):
    sounds.class_folders(Path("sounds"), 6)
    shutil.rmtree("sounds/sweep")
    sounds.save(Path("sounds/sweep/long.wav"), sounds.make("sweep", seconds=60))
    esc("prepare", "sounds")
    train(tiny_clap)
    assert min(Classifier("runs/sounds-pretrained").info.thresholds) > 0.4
    Path("sounds/beep/beep0.wav").rename("sounds/knock/beep0.wav")
    esc("prepare", "sounds")
    assert "into runs/sounds-pretrained-2" in train(tiny_clap).stderr
    assert "runs/sounds-pretrained-2 is already trained" in train(tiny_clap).stderr


def test_the_test_fold_does_not_reach_a_head(tiny_clap, source):
    for name, swap in (("a", {}), ("b", {"beep": "knock", "knock": "beep"})):
        rows = [
            f"{label}/{label}{seed}.wav,{label if seed % 2 else swap.get(label, label)},{1 + seed % 2}"
            for label in sounds.CLASSES
            for seed in range(6)
        ]
        Path(f"{name}.csv").write_text("\n".join(["file,label,fold", *rows]))
        esc("prepare", source, "--labels", f"{name}.csv", "--out", f"data/{name}")
        train(tiny_clap, "--data", name, "--fold", 1, "--out", name)
    assert Path("a/fold1/model.onnx").read_bytes() == Path("b/fold1/model.onnx").read_bytes()


def test_keys_that_do_not_apply_and_ultrasound_are_refused(tiny_clap, data):
    assert "train.epochs" in train(tiny_clap, "--data", data, "--set", "train.epochs=3", exit_code=2).stderr
    for label, hz in (("a", 40_000), ("b", 60_000)):
        for take in range(2):
            sounds.save(
                Path(f"bats/{label}/{take}.wav"), np.sin(np.arange(50_000) * (hz + take * 999) / 30_558) / 2, 192_000
            )
    assert "--recipe quick" in esc("prepare", "bats").stderr
    assert "cannot hear" in train(tiny_clap, exit_code=2).stderr


@pytest.mark.parametrize("kind", ["words", "head"])
def test_an_export_stands_alone_and_the_documented_example_agrees_with_predict(tiny_clap, data, kind):
    if kind == "head":
        train(tiny_clap, "--data", data, "--out", "run")
    model = ["run"] if kind == "head" else [tiny_clap, "--classes", "a beep,a knock"]
    esc("export", *model, "--out", "model.onnx")
    clips = [sounds.make(label, 50, 3, 44_100) for label in sounds.CLASSES] + [np.zeros(90_000), np.full(99, 1e-6)]
    files = [sounds.save(Path(f"{index}.wav"), clip, 44_100, subtype="FLOAT") for index, clip in enumerate(clips)]
    expected = [record["label"] for record in predictions("--model", *model, *files)]
    assert expected[-2:] == [None, None] and (kind == "words" or "knock" in expected)
    assert bytes(tiny_clap.parent) not in Path("model.onnx").read_bytes()
    shutil.rmtree("cache")
    lines = without("torch onnx tokenizers scipy", "predict", "--model", "model.onnx", "--format", "jsonl", *files)
    assert [json.loads(line)["label"] for line in lines.splitlines()] == expected
    exec(blocks("docs/general.md", "python")[-1], names := {})
    assert [names["label_of"](*soundfile.read(file, dtype="float32")) for file in files] == expected


def test_a_head_refuses_other_weights_than_its_own(tiny_clap, data):
    train(shutil.copytree(tiny_clap, "mine"), "--data", data, "--fold", 1, "--out", "run")
    shutil.rmtree("cache")
    save_tiny_clap(Path("mine"), seed=1)
    assert "not those that this model needs" in esc("predict", "--example", "--model", "run", exit_code=1).stderr


def test_names_are_used_only_if_the_examples_bear_them_out():
    random = np.random.default_rng(0)
    names, vocabulary = np.split(random.normal(0, 1 / 8, (104, 64)).astype(np.float32), [4])
    truth = np.eye(4, dtype=bool).repeat(3, 0)
    embeddings = truth @ names + random.normal(0, 1 / 8, (12, 64))
    assert name_prior(embeddings, truth, names, vocabulary) is not None
    assert name_prior(embeddings, truth, np.roll(names, 1, 0), vocabulary) is None
    assert name_prior(embeddings, truth, vocabulary[:4], vocabulary) is None


def test_a_head_learns_nothing_from_what_was_not_judged():
    embeddings = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32) + 5 * np.eye(4)[np.arange(60) % 3]
    truth, judged = np.eye(3, 2, dtype=bool)[np.arange(60) % 3], np.ones((60, 2), bool)
    embeddings[2::3], judged[2::3, 0] = embeddings[::3], False  # class 0's sounds again, judged only for class 1
    layer = fit_head(embeddings.astype(np.float32), truth, judged, MultiLabel(), 0.1).logits
    assert (embeddings[::3] @ layer.weights + layer.bias)[:, 0].mean() > 2


@pytest.fixture
def general(monkeypatch):
    """The real model, in the user's own cache."""
    if not (os.environ.get("ESC_TEST_HUB") or list(USERS_CACHE.glob(f"clap-*/{checkpoint.GENERAL_DIGEST}"))):
        pytest.skip("the general model is not in the cache, and ESC_TEST_HUB is not set")
    monkeypatch.setenv("ESC_CACHE_DIR", str(USERS_CACHE))
    try:
        return Classifier("general")
    except EscError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip(str(error))


def test_the_general_model_names_a_sound_or_says_that_it_is_none_of_the_words(general):
    assert general.classify(EXAMPLE_SOUND).label == "siren"
    assert general.classify(sounds.hiss(20), sounds.RATE).label is None
    for words, label in (("a drone,a police siren", "a police siren"), ("a drone,a chainsaw", None)):
        assert Classifier("general", Options(classes=[words])).classify(EXAMPLE_SOUND).label == label


def test_names_for_one_sound_do_not_cancel_each_other(general):
    names = ["an ambulance siren", "a police siren", "a fire engine siren", "a siren"]
    assert Classifier("general", Options(classes=names)).classify(EXAMPLE_SOUND).label in names


def test_the_first_of_two_sounds_does_not_lend_its_name_to_the_second(general, real_data):
    clips = clip_table(real_data / "esc50").query("fold == 1").groupby("label").file
    scene, placed = as_background(np.random.default_rng(0).normal(size=16 * RATE).astype(np.float32)), []
    for label, start in (("footsteps", 5), ("rooster", 7.5)):
        placed.append((label, *lay(scene, loudest_part(read(clips.first()[label]), 1.5), start, 40)))
    found = Classifier("general", Options(classes=["footsteps,rooster"])).classify(scene, RATE).events
    assert [(event.label, event.start, event.end) for event in found] == [
        (label, pytest.approx(start, abs=0.4), pytest.approx(end, abs=0.4)) for label, start, end in placed
    ]


def test_a_two_class_model_does_not_call_a_sneeze_a_dog(general, real_data):
    clips = {folder.name[6:]: sorted(folder.glob("*.ogg")) for folder in (real_data / "esc10").glob("0*")}
    for label, name in (("dog", "Dog bark"), ("rain", "Rain")):
        Path("two", label).mkdir(parents=True)
        for clip in clips[name][8:28]:
            shutil.copy(clip, Path("two", label))
    esc("prepare", "two")
    esc("train", "--recipe", "pretrained", "--out", "run")
    labels = {
        name: [each["label"] for each in predictions("--model", "run", *clips[name][:8])]
        for name in ("Dog bark", "Person sneeze")
    }
    assert labels["Dog bark"].count("dog") >= 7 and labels["Person sneeze"] == [None] * 8
