"""`esc predict` with the bundled model, as whole processes: start-up, long recordings, many files."""

import os
import sys

from benchmarks.common import ESC, Measured, measure, median_of, record
from benchmarks.peer_accuracy import run_peer
from benchmarks.speed.inputs import Inputs
from esc_cli.audio.find import sound_files
from esc_cli.inference.model_file import BUNDLED_FLOAT


def row(job: str, run: Measured, ratio: float, of: str) -> dict:
    return {"job": job, "seconds": run.seconds, "megabytes": round(run.megabytes), "ratio": ratio, "of": of}


def main(inputs: Inputs) -> None:
    files, hour, night = inputs.esc50(), inputs.recording(1), inputs.recording(10)
    torch = median_of(3, sys.executable, "-c", "import torch, torchaudio")
    starts = {
        "import torch and torchaudio": torch,
        "esc --help": median_of(9, ESC, "--help"),
        "one clip": median_of(9, ESC, "predict", sound_files(files)[0]),
    }
    rows = [row(job, run, run.seconds / torch.seconds, "the import's time") for job, run in starts.items()]
    hours = ("1 hour", hour, 3600), ("1 hour of street sound", inputs.street(), 3600)
    for job, path, seconds in (*hours, ("10 hours", night, 36_000), ("2000 files", files, 10_000)):
        run = median_of(3 if seconds == 3600 else 1, ESC, "predict", path, "--format", "csv")
        rows.append(row(job, run, seconds / run.seconds, "real time"))
    run = median_of(3, ESC, "predict", hour, "--format", "csv", "--model", BUNDLED_FLOAT)
    rows.append(row("1 hour, not quantised", run, 3600 / run.seconds, "real time"))
    api = measure(sys.executable, "-c", f"import esc_cli; list(esc_cli.Classifier().events({str(hour)!r}))")
    rows.append(row("1 hour through the Python API", api, 3600 / api.seconds, "real time"))
    if peer := os.environ.get("PEER_PYTHON"):
        seconds = run_peer(peer, "predict", hour)["seconds"]
        rows.append(
            row("1 hour by OpenSoundscape", api, 3600 / seconds, "real time") | {"seconds": seconds, "megabytes": ""}
        )
    record("predict_speed", rows)
