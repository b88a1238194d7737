"""The general model and `pretrained` as whole commands, and transformers' audio tower in the same run."""

import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from benchmarks.common import ESC, measure, median_of, record
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.predicting import row
from benchmarks.speed.training import in_own_process
from esc_cli.audio.find import sound_files
from esc_cli.clap.checkpoint import GENERAL_SOURCE

BATCH, BATCHES, WINDOW_SECONDS = 8, 6, 10


def tower_speed() -> float:
    """Times real time, on ready-made features of windows that do not overlap."""
    import torch
    from transformers import ClapModel

    name, revision = GENERAL_SOURCE.split("@")
    tower = ClapModel.from_pretrained(name, revision=revision).audio_model.eval()
    batch = torch.randn(BATCH, 4, 1001, 64), torch.zeros(BATCH, 1, dtype=torch.bool)
    with torch.inference_mode():
        tower(*batch)
        began = time.perf_counter()
        for _ in range(BATCHES):
            tower(*batch)
    return BATCHES * BATCH * WINDOW_SECONDS / (time.perf_counter() - began)


def main(inputs: Inputs) -> None:
    predict, clip = (ESC, "predict", "--model", "general"), sound_files(inputs.esc50())[0]
    measure(*predict, clip)  # converts it, the first time
    one, new_words = median_of(5, *predict, clip), measure(*predict, clip, "--classes", f"a drone,{uuid4().hex[:4]}")
    hour, street = (measure(*predict, file, "--format", "csv") for file in (inputs.recording(1), inputs.street()))
    tower, events = in_own_process(tower_speed), f"Classifier('general').events({str(inputs.street())!r})"
    api = measure(sys.executable, "-c", f"from esc_cli import Classifier; list({events})")
    with TemporaryDirectory() as scratch:
        data = shutil.copytree(inputs.prepared(inputs.esc50()), Path(scratch, "data"), ignore=lambda *_: ["cache"])
        trained = measure(ESC, "train", "--recipe", "pretrained", "--data", data, "--out", Path(scratch, "run"))
    rows = [
        row("one clip", one, 5 / one.seconds, "real time"),
        row("one clip, with new words", new_words, 5 / new_words.seconds, "real time"),
        row("1 hour", hour, 3600 / hour.seconds, "real time"),
        row("1 hour of street sound", street, 3600 / street.seconds, "real time"),
        row("1 hour of street sound through the Python API", api, 3600 / api.seconds, "real time"),
        row("1 hour by transformers' tower", hour, tower, "real time") | {"seconds": 3600 / tower, "megabytes": ""},
        row("pretrained on ESC-50", trained, 10_000 / trained.seconds, "real time"),
    ]
    record("general_speed", rows)
