"""Nothing leaves the machine. onnxruntime's telemetry would begin with a device id under the home folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import TINY

SWITCH = "ORT_DISABLE_TELEMETRY"
# Stops a script before onnxruntime can start with its telemetry on, so that even a failing test reports to nobody.
GUARD = f"""
import os, sys
def guard(event, details):
    if event == "import" and details[0].startswith("onnxruntime") and os.environ.get("{SWITCH}") != "1":
        sys.exit("onnxruntime would start its telemetry")
sys.addaudithook(guard)
"""


def python(script, *prefix):
    home = Path("home").resolve()
    home.mkdir()
    # onnxruntime keeps quiet by itself where it sees a CI service's variables, so few are passed on.
    environment = {key: os.environ[key] for key in ("PATH", "SYSTEMROOT", "OMP_NUM_THREADS") if key in os.environ}
    environment |= dict.fromkeys(("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA", "USERPROFILE"), str(home))
    result = subprocess.run([*prefix, sys.executable, "-c", GUARD + script], env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return [path for path in home.rglob("*") if re.search("microsoft|onnxruntime", str(path.relative_to(home)), re.I)]


def test_the_python_api_starts_no_telemetry():
    assert not python("import esc_cli; esc_cli.Classifier().classify([0.1] * 9000, 16000)")


def test_a_program_that_loaded_onnxruntime_first_has_its_events_turned_off():
    python(
        f"os.environ['{SWITCH}'] = '1'; import onnxruntime; calls = []\n"
        "onnxruntime.disable_telemetry_events = lambda: calls.append(1)\n"
        "import esc_cli; esc_cli.Classifier(); assert calls"
    )


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_from_sounds_to_predictions_no_command_opens_a_connection(source):
    commands = [
        ["prepare", str(source), "--folds", "2", "--out", "data"],
        ["train", "--recipe", str(TINY), "--data", "data", "--out", "run", "--fold", "1", "--set", "train.epochs=1"],
        ["evaluate", "run"],
        ["export", "run", "--int8", "--out", "small.onnx"],
        ["predict", "--example", "--model", "small.onnx", "--plot"],
    ]
    script = f"from esc_cli.commands import main\nfor words in {commands}: main(words, standalone_mode=False)"
    assert not python(script, "strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg", "-o", "calls")
    assert Path("plots").exists() and "AF_INET" not in Path("calls").read_text()
