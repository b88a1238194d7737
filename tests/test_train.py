import copy
import csv
import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from esc_cli import Classifier
from esc_cli.export.network import TrainedModel, load_whole_model
from esc_cli.files import exclusive
from esc_cli.training.optimizers import Muon
from tests import sounds
from tests.conftest import ESC, TINY, esc, esc_process, predictions

SMALL_PTFMSAN = ["--recipe", "ptfmsan", "--set", "model.widths=[8, 8]", "--set", "model.stem=8"]
SMALL_PTFMSAN += ["--set", "model.dynamic_blocks=[2]", "--set", "audio.window=6000", "--set", "train.epochs=2"]
SMALL_PTFMSAN += ["--set", "train.examples_per_epoch=16", "--set", "train.batch_size=8", "--fold", "1"]


def weights(run, fold="fold1"):
    return torch.load(Path(run, fold, "checkpoint.pt"), weights_only=True)["weights"]


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_a_run_holds_every_fold_and_a_calibrated_final_model(run):
    for folder in ("fold1", "fold2", "final"):
        log = list(csv.DictReader((run / folder / "log.csv").read_text().splitlines()))
        assert [row["epoch"] for row in log] == ["1", "2", "3", "4"]
        assert float(log[-1]["loss"]) < float(log[0]["loss"]) and float(log[0]["seconds"]) > 0
        assert Classifier(run / folder).info.calibrated == (folder == "final")
    assert Classifier(run).scorer.path == run / "final" / "model.onnx"


def test_the_commands_chain_with_no_options(source):
    assert "esc train" in esc("prepare", source).stderr
    assert "esc evaluate runs/sounds-tiny" in esc("train", "--recipe", TINY, "--fold", 2).stderr
    assert "one fold only" in esc("evaluate", "runs/sounds-tiny").stdout
    assert "without fold 2" in esc("predict", "--model", "runs/sounds-tiny", source / "beep").stderr


@pytest.mark.parametrize("words", [["--recipe", TINY, "--fold", 1, "--set", "train.precision=auto"], SMALL_PTFMSAN])
def test_a_runs_recipe_reproduces_it_bit_for_bit(data, words):
    esc("train", *words, "--data", data, "--out", "first", "--set", "seed=7")
    esc("train", "--recipe", "first/recipe.yaml", "--out", "second")
    assert Path("first/fold1/model.onnx").read_bytes() == Path("second/fold1/model.onnx").read_bytes()
    provenance = yaml.safe_load(Path("first/recipe.yaml").read_text())["provenance"]
    assert provenance["libraries"]["torch"] and provenance["data_fingerprint"]


def test_another_seed_gives_other_weights(data, run):
    esc("train", "--recipe", TINY, "--data", data, "--fold", 1, "--out", "other", "--set", "seed=1")
    assert not torch.equal(weights(run)["classifier.weight"], weights("other")["classifier.weight"])


def test_shuffling_the_test_folds_labels_leaves_the_weights_unchanged(data, run):
    shutil.copytree(data, "shuffled")
    manifest = json.loads(Path("shuffled/manifest.json").read_text())
    held_out = [segment for segment in manifest["segments"] if segment["fold"] == 1]
    labels = [segment["labels"] for segment in held_out]
    for segment, label in zip(held_out, labels[5:] + labels[:5], strict=True):
        segment["labels"] = label
    Path("shuffled/manifest.json").write_text(json.dumps(manifest | {"fingerprint": "shuffled"}))
    esc("train", "--recipe", TINY, "--data", "shuffled", "--fold", 1, "--out", "again")
    assert_identical(weights(run), weights("again"))
    assert json.loads(esc("evaluate", "again", "--format", "json").stdout)["accuracy"] < 0.4


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_resumes_to_the_same_weights(data, stop):
    words = ["train", "--recipe", TINY, "--data", data, "--fold", 1, "--set", "train.epochs=8"]
    process = subprocess.Popen([*ESC, *map(str, words), "--out", "stopped"], stderr=subprocess.PIPE, text=True)
    while not Path("stopped/fold1/log.csv").exists():
        assert process.poll() is None
        time.sleep(0.005)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    assert "resuming after epoch" in esc(*words, "--out", "stopped").stderr
    esc(*words, "--out", "unbroken")
    assert_identical(weights("stopped"), weights("unbroken"))


def test_a_log_that_is_open_in_a_spreadsheet_does_not_stop_training(data, monkeypatch):
    replace = Path.replace

    def replace_as_windows_does(draft, target):
        if target.name == "log.csv" and target.exists():
            raise PermissionError(13, "Access is denied")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", replace_as_windows_does)
    result = esc("train", "--recipe", TINY, "--data", data, "--fold", 1, "--out", "run", "--set", "train.epochs=2")
    assert "log.csv is out of date" in result.stderr and Path("run/fold1/model.onnx").exists()


@pytest.mark.parametrize("shape", [(24, 72), (72, 24)])
def test_muon_in_float32_carries_on_from_torchs_state_and_takes_its_steps(shape):
    torch.manual_seed(0)
    theirs = torch.randn(shape)
    reference = torch.optim.Muon([theirs], 0.02, weight_decay=0.2)
    theirs.grad = torch.randn(shape)
    reference.step()
    start, ours = theirs.clone(), theirs.clone()
    optimizer = Muon([ours])
    optimizer.load_state_dict(copy.deepcopy(reference.state_dict()))
    for _ in range(3):
        theirs.grad = ours.grad = torch.randn(shape)
        reference.step()
        optimizer.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()  # bf16's rounding


def test_the_same_command_again_does_nothing(data, run):
    assert "already trained" in esc("train", "--recipe", TINY, "--data", data, "--out", run).stderr


def test_a_different_recipe_into_the_same_folder_is_refused(data, run):
    result = esc("train", "--recipe", TINY, "--data", data, "--out", run, "--set", "train.epochs=9", exit_code=2)
    assert "train.epochs: 4 there, 9 now" in result.stderr


def test_changed_data_is_refused(source, run):
    esc("prepare", source, "--folds", 3)
    assert "not what it was trained on" in esc("train", "--recipe", TINY, "--out", run, exit_code=2).stderr


def test_two_commands_cannot_train_one_fold(data):
    with exclusive(Path("busy/fold1")):
        result = esc("train", "--recipe", TINY, "--data", data, "--fold", 1, "--out", "busy", exit_code=2)
    assert "Another esc is writing" in result.stderr


def test_a_nan_loss_stops_and_keeps_the_last_good_checkpoint(data):
    # The rate rises all the way through, from harmless to ruinous.
    settings = [
        "optimizer=sgd",
        "learning_rate=30000",
        "warmup=0.99",
        "epochs=400",
        "examples_per_epoch=16",
        "weight_decay=0.01",
    ]
    words = [word for setting in settings for word in ("--set", f"train.{setting}")]
    result = esc("train", "--recipe", TINY, "--data", data, "--fold", 1, "--out", "nan", *words, exit_code=1)
    assert "NaN" in result.stderr and "is kept" in result.stderr
    assert all(value.isfinite().all() for value in weights("nan").values())
    assert not Path("nan/fold1/model.onnx").exists()


def test_a_lost_model_is_written_again_and_a_cut_checkpoint_is_named(data, run):
    shutil.copytree(run, "copy")
    words = ["train", "--recipe", TINY, "--data", data, "--out", "copy"]
    Path("copy/fold1/model.onnx").unlink()
    esc(*words)
    assert Path("copy/fold1/model.onnx").read_bytes() == (run / "fold1/model.onnx").read_bytes()
    Path("copy/fold1/model.onnx").unlink()
    Path("copy/fold1/checkpoint.pt").write_bytes((run / "fold1/checkpoint.pt").read_bytes()[:5000])
    assert "checkpoint.pt is damaged" in esc(*words, exit_code=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--recipe", "quick"], "Run `esc prepare` first"),
        (["--recipe", "quick", "--data", "."], "is not prepared data"),
        (["--recipe", "qiuck"], "Did you mean 'quick'"),
        ([], "ptfmsan-short"),
    ],
)
def test_mistakes_say_what_to_do(words, message):
    assert message in esc("train", *words, exit_code=2).output


def test_an_unknown_fold_or_a_foreign_folder_is_refused(data):
    assert "are 1, 2" in esc("train", "--recipe", TINY, "--data", data, "--fold", 7, exit_code=2).stderr
    assert not Path("runs").exists()
    assert "is not a run" in esc("train", "--recipe", TINY, "--data", data, "--out", data.parent, exit_code=2).stderr


def test_onnx_agrees_with_torch_and_names_no_path(data, run):
    esc("train", *SMALL_PTFMSAN, "--data", data, "--out", "raw")
    for model in (Path("raw/fold1/model.onnx"), run / "final/model.onnx"):
        scorer = Classifier(model).scorer
        windows = np.stack([sounds.make(label)[: scorer.info.window] for label in sounds.CLASSES])
        expected = load_whole_model(model)(torch.from_numpy(windows))["probabilities"].detach().numpy()
        assert np.stack([scorer.outputs(window)["probabilities"] for window in windows]) == pytest.approx(
            expected, abs=1e-4
        )
        assert b".py" not in model.read_bytes() and bytes(data) not in model.read_bytes()


def test_a_model_hears_nothing_above_the_band_of_its_training_data(source):
    esc("prepare", source, "--sample-rate", 20_000)  # 16 kHz sources at the paper's rate
    esc("train", *SMALL_PTFMSAN, "--out", "raw")
    classifier, heard = Classifier("raw"), []
    white = sounds.save(Path("white.wav"), sounds.hiss(2, rate=44_100, level=0.2), 44_100)
    classifier.classify(white, on_window=lambda window, _: heard.append(window.filled))
    window = heard[len(heard) // 2]
    power, hz = np.abs(np.fft.rfft(window * np.blackman(len(window)))) ** 2, np.fft.rfftfreq(len(window), 1 / 20_000)
    assert power[hz > 8050].mean() < 1e-9 * power[hz < 7000].mean()


def test_fine_tuning_starts_each_fold_from_its_own_model_and_stays_fair(data, run):
    frozen = ["--set", "train.learning_rate=1e-9", "--set", "train.muon_rate=1e-9", "--set", "train.epochs=1"]
    esc("train", "--recipe", "finetune", "--from", run, "--data", data, "--fold", 2, "--out", "tuned", *frozen)
    for name in ("stem.conv.weight", "classifier.weight"):
        torch.testing.assert_close(weights("tuned", "fold2")[name], weights(run, "fold2")[name])
    assert json.loads(esc("evaluate", "tuned", "--format", "json").stdout)["fair"]


def test_fine_tuning_on_clips_that_the_starting_model_heard_is_called_unfair(data, run):
    words = ["--from", run / "final", "--data", data, "--fold", 1, "--set", "train.epochs=1"]
    esc("train", "--recipe", "finetune", *words, "--out", "tuned")
    assert "not a fair one" in esc("evaluate", "tuned").stdout
    assert load_whole_model(Path("tuned/fold1/model.onnx")).familiarity.directions.norm(dim=1) == pytest.approx(1)
    esc("export", "tuned", "--out", "tuned.onnx")


def test_bats_train_at_their_own_rate_and_fine_tuning_refuses_them():
    for label in sounds.CLASSES[::2]:
        for seed in range(4):
            # Played fast, a beep lies at 80 kHz and a sweep at 10 to 40.
            sounds.save(Path("bats", label, f"{seed}.wav"), sounds.make(label, seed, 2, 8000), 250_000)
    assert "--recipe quick" in esc("prepare", "bats", "--folds", 2).stderr
    assert "--recipe quick" in esc("train", "--recipe", "finetune", exit_code=2).stderr
    esc("train", "--recipe", TINY, "--fold", 1, "--out", "run")
    assert TrainedModel.read(Path("run/fold1/model.onnx")).info.sample_rate == 250_000
    assert [row["label"] for row in predictions("--model", "run", "bats/beep/0.wav", "bats/sweep/0.wav")] == [
        "beep",
        "sweep",
    ]


def test_a_multi_label_model_reports_both_sounds_of_a_mixture():
    rows = ["file,label"]
    for seed in range(6):
        for labels in (["beep"], ["sweep"], ["knock"], ["beep", "sweep"]):
            name = f"{'_'.join(labels)}{seed}.wav"
            sounds.save(Path("audio", name), sum(sounds.make(label, seed + 50 * len(labels)) for label in labels))
            rows.append(f"{name},{';'.join(labels)}")
    Path("labels.csv").write_text("\n".join(rows))
    assert "multi-label" in esc("prepare", "audio", "--labels", "labels.csv", "--folds", 2).stdout
    esc("train", "--recipe", TINY, "--out", "run", "--set", "train.epochs=8")
    assert json.loads(esc("evaluate", "run", "--format", "json").stdout)["mean_average_precision"] > 0.9
    events = Classifier("run").classify(sounds.make("beep", 77) + sounds.make("sweep", 77), sounds.RATE).events
    assert {event.label for event in events} == {"beep", "sweep"}


def test_an_ensembles_members_each_learn_and_it_fine_tunes(data):
    esc("train", "--recipe", TINY, "--data", data, "--fold", 1, "--out", "run", "--set", "model.members=2")
    classifier = load_whole_model(Path("run/fold1/model.onnx"))
    features = classifier.frontend(torch.from_numpy(np.stack([sounds.make(label, 90) for label in sounds.CLASSES])))
    body = classifier.body
    logits = [
        member.embed(features) @ weight.T + body.classifier.bias
        for member, weight in zip(body.members, body.classifier.weight.chunk(2, 1), strict=True)
    ]
    assert [own.argmax(1).tolist() for own in logits] == [[0, 1, 2]] * 2 and not torch.allclose(*logits, atol=0.1)
    torch.testing.assert_close(body(features), sum(logits) / 2)
    esc("train", "--recipe", "finetune", "--from", "run", "--data", data, "--fold", 1, "--set", "train.epochs=1")


def test_a_timm_backbone_trains_from_its_pretrained_weights_and_asks_the_hub_only_for_missing_ones(data, empty_hub):
    timm, (asked, options) = pytest.importorskip("timm"), empty_hub
    small = ["audio.window=8320", "augment.crop=8320", "train.epochs=1", "train.examples_per_epoch=8"]
    words = ["train", "--recipe", "imagenet", "--data", data, "--fold", 1, "--out", "run"]
    words += [word for setting in [*small, "model.backbone=resnet10t.c3_in1k"] for word in ("--set", setting)]
    failed = esc_process(*words, **options)
    assert failed.returncode == 1 and "Cannot download timm/resnet10t.c3_in1k" in failed.stderr
    assert asked == ["/api/models/timm/resnet10t.c3_in1k"]  # and no telemetry

    cached, commit, network = Path("hub/models--timm--resnet10t.c3_in1k"), "a" * 40, timm.create_model("resnet10t")
    for folder in ("refs", f"snapshots/{commit}"):
        (cached / folder).mkdir(parents=True)
    (cached / "refs/main").write_text(commit)
    pytest.importorskip("safetensors.torch").save_model(network, cached / f"snapshots/{commit}/model.safetensors")
    assert esc_process(*words, **options).returncode == 0 and len(asked) == 1
    pretrained = network.layer4[0].conv2.weight
    trained = weights("run")["network.layer4.0.conv2.weight"]
    assert torch.cosine_similarity(trained.flatten(), pretrained.flatten(), 0) > 0.95
