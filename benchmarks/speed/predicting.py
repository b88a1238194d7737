"""`esc predict` with the bundled model, as whole processes: start-up, long recordings, many files."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import ESC, Measured, measure, median_of, record
from benchmarks.peer_accuracy import run_peer
from benchmarks.speed.inputs import Inputs
from esc_cli.audio.find import sound_files
from esc_cli.data.store import Store
from esc_cli.export.deploy import quantise
from esc_cli.inference.model_file import BUNDLED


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
    for job, path, seconds in (("1 hour", hour, 3600), ("10 hours", night, 36_000), ("2000 files", files, 10_000)):
        run = median_of(3 if path == hour else 1, ESC, "predict", path, "--format", "csv")
        rows.append(row(job, run, seconds / run.seconds, "real time"))
    with TemporaryDirectory() as scratch:
        int8, data = Path(scratch, "int8.onnx"), inputs.prepared(inputs.esc50())
        quantise(BUNDLED, int8, store := Store.open(data), store.segments)
        run = median_of(3, ESC, "predict", hour, "--format", "csv", "--model", int8)
    rows.append(row("1 hour, quantised", run, 3600 / run.seconds, "real time"))
    api = measure(sys.executable, "-c", f"import esc_cli; list(esc_cli.Classifier().events({str(hour)!r}))")
    rows.append(row("1 hour through the Python API", api, 3600 / api.seconds, "real time"))
    if peer := os.environ.get("PEER_PYTHON"):
        seconds = run_peer(peer, "predict", hour)["seconds"]
        rows.append(
            row("1 hour by OpenSoundscape", api, 3600 / seconds, "real time") | {"seconds": seconds, "megabytes": ""}
        )
    record("predict_speed", rows)
