import http.server
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from esc_cli.commands import main
from tests import sounds

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background jobs ignore Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.setdefault("OMP_NUM_THREADS", "1")  # test files run side by side

TINY = Path(__file__).with_name("tiny.yaml")
ESC = [sys.executable, "-m", "esc_cli"]


def esc(*words, exit_code=0):
    """Run the command in this process. Any exception that escapes it fails the test."""
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def become_rank(rank, monkeypatch):
    """As one of two that torchrun started."""
    for name, value in {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}.items():
        monkeypatch.setenv(name, str(value))


def esc_process(*words, **options):
    return subprocess.run([*ESC, *map(str, words)], capture_output=True, **options)


def predictions(*words, exit_code=0):
    return [
        json.loads(line)
        for line in esc("predict", "--format", "jsonl", *words, exit_code=exit_code).stdout.splitlines()
    ]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ESC_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def converted_tiny_clap(tmp_path_factory):
    from tests.tiny_clap import save_tiny_clap

    root = tmp_path_factory.mktemp("clap")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ESC_CACHE_DIR", str(root / "cache"))
        esc("predict", "--example", "--model", save_tiny_clap(root / "tiny-clap"))
    return root


@pytest.fixture
def tiny_clap(converted_tiny_clap, in_an_empty_folder, tmp_path):
    """The folder of a tiny random CLAP, which this test's cache holds converted."""
    shutil.copytree(converted_tiny_clap / "cache", tmp_path / "cache", dirs_exist_ok=True)
    return converted_tiny_clap / "tiny-clap"


@pytest.fixture
def empty_hub(in_an_empty_folder):
    """The paths asked of a model hub that has nothing, and the options for a process that uses it."""
    asked = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": "hub", "HF_HUB_CACHE": "hub"}
        yield asked, {"env": os.environ | hub | {"HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"}, "text": True}
        server.shutdown()


@pytest.fixture(scope="session")
def real_data():
    if "ESC_TEST_DATA" not in os.environ:
        pytest.skip("ESC_TEST_DATA does not name a folder of real data")
    return Path(os.environ["ESC_TEST_DATA"])


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return sounds.class_folders(tmp_path_factory.mktemp("source") / "sounds", clips=8)


@pytest.fixture(scope="session")
def data(source):
    esc("prepare", source, "--folds", 2, "--out", source.parent / "prepared")
    return source.parent / "prepared"


@pytest.fixture(scope="session")
def run(data):
    esc("train", "--recipe", TINY, "--data", data, "--out", data.parent / "run")
    return data.parent / "run"
