"""Many processes, and the path that a GPU takes."""

import contextlib
import json
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from esc_cli import Classifier
from esc_cli.data.store import Store
from esc_cli.errors import EscError, UsageError
from esc_cli.progress import Meter
from esc_cli.recipe.load import load_recipe
from esc_cli.recipe.schema import TrainRecipe
from esc_cli.training.batches import Batches
from esc_cli.training.features import Features, load_features
from esc_cli.training.hardware import Resources, choose_hardware, naming_lack_of_memory
from esc_cli.training.plan import make_plan
from esc_cli.training.run import models_at_once
from tests.conftest import ESC, TINY, become_rank, esc
from tests.test_train import SMALL_PTFMSAN, assert_identical, weights

TINY_PLAYITBACK = TINY.with_name("tiny-playitback.yaml")
SMALL_RECIPES = [(str(TINY), []), (str(TINY_PLAYITBACK), []), ("ptfmsan", [w for w in SMALL_PTFMSAN if "=" in w])]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def start_ranks(*words):
    """Two ranks on loopback, in the environment that torchrun gives them."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return [
        subprocess.Popen(
            [*ESC, *map(str, words)], env=os.environ | ONE_THREAD | shared | {"RANK": rank, "LOCAL_RANK": rank}, **pipes
        )
        for rank in "01"
    ]


def finish(ranks, exit_codes=(0, 0)):
    outputs = [rank.communicate(timeout=300) for rank in ranks]
    assert sorted(rank.returncode for rank in ranks) == sorted(exit_codes), outputs
    return outputs


def wait_for(path, process):
    while not Path(path).exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def test_two_ranks_under_torchrun_train_one_model_and_resume_it_after_one_is_killed(data):
    words = ["train", "--recipe", TINY, "--data", data, "--fold", 1, "--device", "cpu", "--set", "train.epochs=8"]
    leader, other = start_ranks(*words, "--out", "stopped")
    wait_for("stopped/fold1/log.csv", other)
    other.kill()
    assert "Another rank stopped" in finish([leader, other], (1, -signal.SIGKILL))[0][1]
    messages = [stderr for _, stderr in finish(start_ranks(*words, "--out", "stopped"))]
    assert "resuming after epoch" in messages[0] and "Fold 1" not in messages[1]

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        torchrun.append(f"--master-port={free.getsockname()[1]}")
    command = [*torchrun, "-m", "esc_cli", *map(str, words), "--out", "unbroken"]
    subprocess.run(command, env=os.environ | ONE_THREAD, check=True, timeout=300)
    assert_identical(weights("stopped"), weights("unbroken"))
    assert json.loads(esc("evaluate", "unbroken", "--format", "json").stdout)["accuracy"] > 0.9


@pytest.mark.parametrize("how", ["ranks", "jobs"])
def test_cells_are_shared_out_and_a_failed_one_is_reported_once(data, how):
    failing = "{train: {optimizer: sgd, learning_rate: 1.0e+12}}"
    Path("t.yaml").write_text(f"title: T\nrows: [{{name: good}}, {{name: bad, set: {failing}}}]")
    words = ["ablate", "--table", "t.yaml", "--recipe", TINY, "--data", data, "--device", "cpu", "--format", "json"]
    if how == "ranks":
        (printed, first), (silence, second) = finish(start_ranks(*words), (1, 0))
        assert "Run 1 of 1: good" in first and "Run 1 of 1: bad" in second and not silence
    else:
        printed = esc(*words, "--jobs", 2, exit_code=1).stdout
    assert [cell["status"] for cell in json.loads(printed)["cells"]] == ["done", "failed"]


def test_ranks_share_files_and_write_what_one_process_would(source):
    shutil.copytree(source / "beep", "sounds")
    Path("sounds/broken.wav").write_text("not sound")
    esc("predict", "sounds", "--out", "alone.csv", exit_code=1)
    outputs = finish(start_ranks("predict", "sounds", "--out", "shared.csv"), (1, 0))
    assert not any("already scored" in said for _, said in outputs)
    assert Path("shared.csv").read_text() == Path("alone.csv").read_text()
    assert not list(Path().glob(".*rank*.journal"))
    assert "--out" in finish(start_ranks("predict", "sounds"), (2, 2))[0][1]


def test_the_last_rank_writes_the_output_even_if_a_file_changed_meanwhile(source, monkeypatch):
    shutil.copytree(source / "beep", "sounds")
    for rank in (0, 1):
        become_rank(rank, monkeypatch)
        assert not Path("events.csv").exists()
        esc("predict", "sounds", "--out", "events.csv")
        os.utime("sounds/beep0.wav", (1, 1))
    assert Path("events.csv").read_text().count("sounds/") == 8


def test_a_resumed_rank_says_how_many_of_its_files_are_scored(source, monkeypatch):
    shutil.copytree(source / "beep", "sounds")
    become_rank(0, monkeypatch)
    assert "already scored" not in esc("predict", "sounds", "--out", "events.csv").stderr
    os.utime("sounds/beep0.wav", (1, 1))
    assert "3 of 4 files are already scored" in esc("predict", "sounds", "--out", "events.csv").stderr


def test_folds_at_once_survive_a_killed_parent_and_end_calibrated(data):
    words = ["train", "--recipe", TINY, "--data", data, "--out", "run", "--jobs", 2]
    parent = subprocess.Popen([*ESC, *map(str, words)], stderr=subprocess.PIPE)
    wait_for("run/fold1/log.csv", parent)
    parent.kill()
    parent.communicate(timeout=60)  # its pipe closes once every job has gone too
    assert not Path("run/final").exists()
    assert "Fold 2 is trained" in esc(*words).stderr
    assert Classifier("run").info.calibrated


def test_a_resumed_fold_gets_as_many_threads_as_it_began_with(data, run, monkeypatch):
    def at_once(jobs, count, *_):
        seen.append(([job.folds for job in jobs], count))
        yield jobs[0], EscError("Seen.")

    seen, words = [], ["train", "--recipe", TINY, "--data", data, "--out", "run", "--set", "train.epochs=13"]
    pretend(monkeypatch, torch, get_num_threads=2)
    pretend(monkeypatch, psutil, virtual_memory=SimpleNamespace(total=8 * 2**30))
    monkeypatch.setattr("esc_cli.training.run.train_at_once", at_once)
    esc(*words, "--device", "cpu", exit_code=1)
    shutil.copytree(run / "fold1", "run/fold1")
    esc(*words, "--device", "cpu", exit_code=1)
    assert seen == [([[1], [2]], 2), ([[2]], 2)]


def test_folds_train_at_once_by_default_and_in_turn_once_a_job_is_killed(data, monkeypatch):
    def kill_a_job():
        while not Path("run/fold1/log.csv").exists():
            time.sleep(0.02)
        for job in multiprocessing.active_children():
            job.kill()

    pretend(monkeypatch, torch, get_num_threads=2)
    pretend(monkeypatch, psutil, virtual_memory=SimpleNamespace(total=8 * 2**30))
    threading.Thread(target=kill_a_job, daemon=True).start()
    said = esc("train", "--recipe", TINY, "--data", data, "--out", "run", "--device", "cpu", "--set", "train.epochs=13")
    assert "2 jobs" in said.stderr and "The rest train one at a time" in said.stderr
    assert Classifier("run").info.calibrated


@pytest.mark.parametrize(
    ("recipe", "threads", "gibibytes", "count"),
    [("quick", 2, 16, 2), ("quick", 16, 64, 6), ("quick", 8, 9, 2), ("quick", 8, 1, 1), (str(TINY), 8, 64, 1)],
)
def test_jobs_follow_cores_memory_and_the_amount_of_work(data, monkeypatch, recipe, threads, gibibytes, count):
    pretend(monkeypatch, torch, get_num_threads=threads)
    pretend(monkeypatch, psutil, virtual_memory=SimpleNamespace(total=gibibytes * 2**30))
    plan = make_plan(load_recipe(TrainRecipe, recipe), Store.open(data))
    assert models_at_once([plan] * 6, Resources(), choose_hardware(Resources("cpu"))) == count


def pretend(monkeypatch, module, **answers):
    for name, answer in answers.items():
        monkeypatch.setattr(module, name, lambda *_, answer=answer, **__: answer)


@pytest.mark.parametrize(("version", "device"), [("2.11.0", "cpu"), ("2.13.1", "cpu"), ("2.14.0", "mps")])
def test_an_apple_gpu_is_used_only_where_its_gradients_are_right(monkeypatch, version, device):
    pretend(monkeypatch, torch.cuda, is_available=False)
    pretend(monkeypatch, torch.backends.mps, is_available=True)
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion(version))
    assert choose_hardware(Resources()).device.type == device
    if device == "cpu":
        with pytest.raises(UsageError, match="wrong gradients"):
            choose_hardware(Resources("mps"))


@pytest.mark.parametrize(("card", "device"), [((6, 1), "cpu"), ((7, 0), "cpu"), ((8, 9), "cuda"), ((13, 0), "cuda")])
def test_a_card_that_torch_has_no_kernels_for_is_passed_over(monkeypatch, card, device):
    pretend(monkeypatch, torch.backends.cuda, is_built=True)
    pretend(monkeypatch, torch.backends.mps, is_available=False)
    pretend(monkeypatch, torch.cuda, is_available=True, device_count=1, set_device=None, is_bf16_supported=True)
    builds = ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"]
    pretend(monkeypatch, torch.cuda, get_device_capability=card, get_arch_list=builds, get_device_name="card")
    hardware = choose_hardware(Resources())
    assert hardware.device.type == device and ("no kernels" in str(hardware.advice)) == (device == "cpu")


def test_a_card_beside_a_cpu_only_torch_gets_advice(monkeypatch):
    pretend(monkeypatch, torch.backends.cuda, is_built=False)
    pretend(monkeypatch, torch.cuda, is_available=False)
    pretend(monkeypatch, shutil, which="nvidia-smi.exe")
    assert "built for the CPU only" in choose_hardware(Resources()).advice
    assert choose_hardware(Resources("cpu")).advice is None


@pytest.mark.parametrize(
    "message", ["can't allocate memory", "DefaultCPUAllocator: not enough memory", "MPS backend out of memory"]
)
def test_lack_of_memory_is_named_on_every_platform(message):
    with pytest.raises(EscError, match="ran out of memory"), naming_lack_of_memory():
        raise RuntimeError(message)


def test_a_cpu_without_bf16_computes_none(data):
    script = f"""
import torch
from esc_cli.commands import main
def refuse(*_): raise SystemExit("bf16 was used")
torch.optim.Muon.step = refuse
main(["train", "--recipe", {str(TINY)!r}, "--data", {str(data)!r}, "--fold=1", "--device=cpu",
      "--set=train.precision=auto", "--set=train.epochs=1"])"""
    limited = os.environ | {"ATEN_CPU_CAPABILITY": "default"}
    done = subprocess.run([sys.executable, "-c", script], env=limited, capture_output=True, text=True)
    assert done.returncode == 0 and "fp32" in done.stderr, done.stderr


class CopiesBetweenDevices(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **(keywords or {}))
        given = torch.utils._pytree.tree_leaves([arguments, result])
        if len({value.device for value in given if isinstance(value, torch.Tensor) and value.ndim}) > 1:
            self.found.append(operator)
        return result


@pytest.mark.parametrize(("recipe", "settings"), SMALL_RECIPES)
def test_a_step_never_needs_the_host(data, recipe, settings, monkeypatch):
    """Tensors on the meta device have no values, so reading one, which would stall a GPU, raises."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    plan, device = make_plan(load_recipe(TrainRecipe, recipe, {}, settings), Store.open(data)), torch.device("meta")
    cached = load_features(plan, data, torch.device("cpu"), Meter())
    batches, body = (
        Batches(plan, Features(cached.frames.to(device), cached.lengths, cached.starts), 1, device),
        plan.new_body(),
    )
    batches.draw(8)
    body.to(device)
    with CopiesBetweenDevices() as copies:
        body.loss(*batches.draw(8), plan.task).backward()
    assert not copies.found


@pytest.mark.parametrize(("recipe", "settings"), SMALL_RECIPES)
def test_the_loss_compiles_as_one_graph(data, recipe, settings):
    plan, device = make_plan(load_recipe(TrainRecipe, recipe, {}, settings), Store.open(data)), torch.device("cpu")
    batch, body = Batches(plan, load_features(plan, data, device, Meter()), 1, device).draw(2), plan.new_body().eval()
    compiled = torch.compile(body.loss, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(*batch, plan.task), body.loss(*batch, plan.task))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("options", [[], ["--compile"], ["--jobs", 2], ["--compile", "--jobs", 2]])
@pytest.mark.parametrize(("recipe", "settings"), SMALL_RECIPES)
def test_training_on_cuda(data, recipe, settings, options):
    words = [f"--set={setting}" for setting in settings]
    esc("train", "--recipe", recipe, *words, *options, "--data", data, "--device", "cuda", "--out", "run")
    assert all(value.isfinite().all() for value in weights("run").values())
