"""PTFMSAN's predictions, against the literal network in eager torch on the same cores."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import ESC, measure, record
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.training import in_own_process, step_seconds

SECONDS = 600


def literal_rate(model: Path) -> float:
    """A clip's ten windows a call, ready cut."""
    import torch

    from esc_cli.export.network import load_whole_model
    from tests.literal import make_literal

    network, windows = make_literal(load_whole_model(model).body), 0.1 * torch.randn(10, 30_225, 1)
    with torch.inference_mode():
        return len(windows) / step_seconds(lambda: network(windows))


def esc_rate(model: Path, recording: Path) -> float:
    """Through the Python API, with resampling and windowing."""
    import soundfile

    from esc_cli import Classifier

    classifier, (samples, rate) = Classifier(model), soundfile.read(recording, SECONDS * 44_100, dtype="float32")
    began = time.perf_counter()
    return len(classifier.embed(samples, rate)) / (time.perf_counter() - began)


def main(inputs: Inputs) -> None:
    with TemporaryDirectory() as run:
        brief = ["--fold", 1, "--set", "train.epochs=1", "--set", "train.examples_per_epoch=8"]
        measure(ESC, "train", "--recipe", "ptfmsan", "--data", inputs.prepared(inputs.esc50()), "--out", run, *brief)
        model = Path(run, "fold1/model.onnx")
        literal, own = in_own_process(literal_rate, model), in_own_process(esc_rate, model, inputs.recording(1))
    rows = {"literal, eager torch": literal, "esc": own}
    record("ptfmsan_prediction", [{"form": k, "windows_per_second": v, "ratio": v / literal} for k, v in rows.items()])
