"""Kills, full disks, read-only folders, closed pipes, and input past the limits."""

import os
import resource
import shutil
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from esc_cli.data.store import Store
from esc_cli.files import atomic, exclusive, write_text
from esc_cli.progress import Meter
from esc_cli.review.events import EventCheck
from esc_cli.review.folder import ReviewFolder
from esc_cli.review.server import Server
from esc_cli.survey.page import Page
from tests import sounds
from tests.conftest import ESC, TINY, esc, esc_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")


def capped(limit, size, *words, **options):
    result = esc_process(*words, text=True, preexec_fn=lambda: resource.setrlimit(limit, (size, size)), **options)
    assert "Traceback" not in result.stderr
    return result


@contextmanager
def files_capped_at(size):
    """In this process, which is quicker than starting another."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def kill_once(pattern, *words):
    process = subprocess.Popen([*ESC, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not any(Path().glob(pattern)):
        assert process.poll() is None
        time.sleep(0.001)
    process.kill()
    process.wait()


def test_a_killed_prepare_leaves_no_data_and_its_repeat_clears_up():
    sounds.class_folders(Path("sounds"), clips=100)
    kill_once("data/.*partial*/audio.i16", "prepare", "sounds")
    assert "no prepared data" in esc("train", "--recipe", TINY, exit_code=2).stderr
    esc("prepare", "sounds")
    assert len(Store.open(Path("data/sounds")).segments) == 300 and not list(Path("data").glob(".*partial*"))


def test_a_killed_sweep_carries_on_where_it_was(data):
    Path("t.yaml").write_text("title: T\nrows: [{name: only, set: {train.epochs: 8}}]")
    words = ["ablate", "--table", "t.yaml", "--recipe", TINY, "--data", data]
    kill_once("runs/*/cells/*/fold1/log.csv", *words)
    assert "resuming after epoch" in esc(*words).stderr


@pytest.mark.parametrize("command", ["prepare", "train", "predict", "export"])
def test_without_room_to_write_nothing_half_done_is_left(source, data, run, command):
    """A cap on the size of files fails a write in the middle, as a full disk does."""
    words = {
        "prepare": [source],
        "train": ["--recipe", TINY, "--data", data, "--fold", 1],
        "predict": [source, "--model", run, "--format", "jsonl"],
        "export": [run],
    }[command]
    result = capped(resource.RLIMIT_FSIZE, 3000, command, *words, "--out", "out")
    assert result.returncode == 1 and "Free some space" in result.stderr
    left = [path.name for path in Path().rglob("[!.]*") if path.is_file()]
    assert left == (["recipe.yaml"] if command == "train" else []) and not list(Path().rglob("*partial*"))
    esc(command, *words, "--out", "out")


def test_clips_without_room_end_in_one_message():
    result = capped(resource.RLIMIT_FSIZE, 3000, "predict", "--example", "--clips")
    assert result.returncode == 1 and "Free some space" in result.stderr and not list(Path().rglob("*.wav"))
    assert "Error: clips/" in result.stderr


def test_an_index_without_room_is_named_and_needs_none_to_be_searched(run):
    for seed in range(4):
        sounds.save(Path(f"card/{seed}.wav"), sounds.scene(60, (3 + seed, "sweep", 1)))
    words = ["search", "card", "--like", "card/0.wav#t=3,4", "--model", run, "--format", "csv", "--index"]
    expected = esc(*words, "whole").stdout
    room = Path("whole/details-0.vectors").stat().st_size // 2
    for size in (1000, room):
        with files_capped_at(size):
            message = esc(*words, "index", exit_code=1).stderr
        assert "index:" in message and "space" in message
    assert esc(*words, "index").stdout == expected
    Path("card/3.wav").unlink()
    with files_capped_at(room):
        assert esc(*words, "index").stdout == esc(*words, "whole").stdout
    assert sorted(path.name for path in Path("index").glob("*.vectors")) == ["details-0.vectors", "means-0.vectors"]


def test_an_answer_without_room_is_refused_and_an_edited_table_is_kept_once():
    sounds.save(Path("a.wav"), sounds.hiss(9))
    Path("events.csv").write_text("file,start,end,label\na.wav,1,2,owl\na.wav,4,5,owl\n")
    session = EventCheck(Path("events.csv"), ReviewFolder(Path("out"), "events.csv", Meter()), Meter())
    session.answer(session.queue[0].id, True)
    edited = Path("out/labels.csv").read_text().replace(",yes,", ",No,")
    Path("out/labels.csv").write_text(edited)
    server, answer = Server(session), {"id": session.queue[0].id, "value": "yes"}
    client = server.app.test_client()
    for size in (10, len(edited)):
        with files_capped_at(size):
            assert client.post(f"{server.address}answer", json=answer).json["error"].startswith("out/labels")
    assert client.post(f"{server.address}answer", json=answer).json["counts"] == {"yes": 1, "no": 1, "unsure": 0}
    assert [path.read_text() for path in Path("out").glob("labels-*")] == [edited]


def test_a_survey_that_is_stopped_at_the_last_moment_or_finds_its_name_taken_scores_nothing_again(run, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    words = ["predict", sounds.save(Path("a.wav"), sounds.hiss(3)), "--model", run, "--out", out := Path("s.html")]
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stop)
        esc(*words, exit_code=130)
    with monkeypatch.context() as patch:
        patch.setattr(Page, "save", lambda page, draft, meter: (draft.touch(), out.write_text("mine")))
        said = esc(*words, exit_code=2).stderr
    assert "already scored" in said and "was changed" in said and out.read_text() == "mine"
    out.unlink()
    assert "already scored" in esc(*words).stderr


@pytest.mark.parametrize(
    ("held", "words"), [("s.xlsx", "predict --example --out s.xlsx"), ("out/labels.csv", "review e.csv --out out")]
)
def test_a_second_command_on_one_output_is_refused(held, words):
    Path("e.csv").touch()
    with exclusive(Path(held)):
        assert f"Another esc is writing {held}" in esc(*words.split(), exit_code=2).stderr


@pytest.mark.parametrize("stem", ["events", "ü" * 110])
def test_only_a_targets_own_drafts_are_cleared(stem):
    with atomic(Path(f"{stem}.csv"), keep=False) as draft:
        draft.touch()
        for sibling in (f"{stem}.jsonl", stem, f"{stem}2.csv", f"{stem}.old.csv"):
            with exclusive(Path(sibling)):
                assert draft.exists()
        with exclusive(Path(f"{stem}.csv")):
            assert not draft.exists()


def test_writing_by_the_rules_of_windows(monkeypatch):
    """There nothing replaces a folder or an open file."""
    replace, refusals = Path.replace, [1]

    def strict_replace(draft, target):
        if target.is_dir() or (refusals and refusals.pop()):
            raise PermissionError(13, "Access is denied")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", strict_replace)
    Path("empty").mkdir()
    with atomic(Path("empty")) as draft:
        write_text(draft / "log.csv", "first")
    refusals += [1] * 99
    with pytest.raises(PermissionError, match="open in another program"):
        write_text(Path("empty/log.csv"), "second")
    assert [path.read_text() for path in Path("empty").iterdir()] == ["first"]


def as_an_ordinary_user(*words):
    """Root may write anywhere, unless it gives that right up."""
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("needs setpriv when run as root")
    prefix = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    return subprocess.run([*prefix, *ESC, *map(str, words)], capture_output=True, text=True)


def test_read_only_data_trains_and_a_read_only_output_is_named(source, data):
    shutil.copytree(data, "kept", ignore=shutil.ignore_patterns("cache"))
    Path("kept").chmod(0o555)
    refused = as_an_ordinary_user("prepare", source, "--out", "kept/new")
    assert refused.returncode == 1 and "kept" in refused.stderr and "Choose a place" in refused.stderr
    brief = ["--fold", 1, "--set", "train.epochs=1"]
    assert as_an_ordinary_user("train", "--recipe", TINY, "--data", "kept", *brief).returncode == 0
    assert not Path("kept/cache").exists()


@pytest.mark.parametrize("words", [["recipes"], ["predict", "--example", "--format", "csv"], ["predict", "--example"]])
def test_a_closed_pipe_ends_quietly(words):
    process = subprocess.Popen([*ESC, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    process.stdout.close()
    assert "Error" not in process.stderr.read() and process.wait() in (0, 1)


def write_zeros(name, member, mebibytes):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(member, b"")
        archive.getinfo(member).file_size = mebibytes << 20  # which is what the limit reads


@pytest.mark.parametrize(
    ("make", "words", "message"),
    [
        (lambda: Path("r.yaml").write_text("#" * 300_000), "train --recipe r.yaml", "256 KiB"),
        (lambda: Path("r.yaml").write_text("seed: " + "[" * 100_000), "train --recipe r.yaml", "16 levels"),
        (lambda: Path("r.yaml").write_text("extends: r.yaml"), "train --recipe r.yaml", "extends itself"),
        (lambda: write_zeros("a.zip", "a/b.wav", 2000), "prepare a.zip", "expands"),
        (lambda: write_zeros("t.xlsx", "sheet.xml", 600), "prepare sounds --labels t.xlsx", "512 MiB"),
        (
            lambda: Path("t.csv").write_text("file,label\n" + "a,b\n" * 4_000_000),
            "prepare sounds --labels t.csv",
            "3,000,000",
        ),
        (lambda: Path("sounds/beep/beep0.txt").write_text("0\t999999999\towl"), "prepare sounds", "31 days"),
        (lambda: sounds.save(Path("a.wav"), np.zeros(99), 2_000_000), "predict a.wav", "1,536,000 Hz"),
        (lambda: sounds.save(Path("a.wav"), np.zeros((99, 65))), "predict a.wav", "up to 64"),
    ],
)
def test_input_past_a_limit_is_refused_within_little_memory_and_time(make, words, message):
    sounds.class_folders(Path("sounds"), clips=1)
    make()
    result = capped(resource.RLIMIT_DATA, 2**30, *words.split(), timeout=60)
    assert result.returncode in (1, 2) and message in result.stderr


def test_a_network_or_a_batch_too_large_is_named(data):
    wide = ["--set", "model.widths=[4096, 4096, 4096, 4096]"]
    assert "the limit is 500,000,000" in esc("train", "--recipe", "ptfmsan", "--data", data, *wide, exit_code=2).stderr
    large = ["--set=train.batch_size=65536", "--set=train.examples_per_epoch=65536", "--device=cpu"]
    result = capped(resource.RLIMIT_DATA, 2**32, "train", "--recipe", "quick", "--data", data, *large)
    assert result.returncode == 1 and "lower train.batch_size" in result.stderr


def test_the_shell_completes_commands_and_options():
    def completions(line):
        asked = {"_ESC_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        program = Path(sys.executable).with_name("esc")
        answer = subprocess.run([program], env=os.environ | asked, capture_output=True, text=True, check=True)
        return [row.partition(",")[2] for row in answer.stdout.split()]

    assert completions("esc pre") == ["prepare", "predict"]
    assert completions("esc train --rec") == ["--recipe"]
    assert completions("esc train --recipe ptf") == ["ptfmsan", "ptfmsan-short"]
