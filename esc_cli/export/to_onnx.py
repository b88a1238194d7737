"""Writing a trained body, joined to its front end, as one ONNX file."""

import json
import logging
import warnings
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from esc_cli.errors import EscError
from esc_cli.files import atomic
from esc_cli.inference.model_file import HEARD_KEY, INFO_KEY, RECIPE_KEY, Heard, ModelInfo
from esc_cli.inference.scorer import Scorer
from esc_cli.models.body import Body
from esc_cli.models.familiarity import Familiarity
from esc_cli.models.frontends import Frontend
from esc_cli.runtime import EMBEDDING, INPUT, PROBABILITIES

_OPSET = 18
_TOLERANCE = 2e-3  # in probability

_graphs: dict[str, bytes] = {}  # tracing takes seconds, and every fold of a run has the same graph


class WholeModel(nn.Module):
    """Waveform [clips, samples] to calibrated probabilities, an embedding, and whatever the body explains."""

    def __init__(self, frontend: Frontend, body: Body, info: ModelInfo, familiarity: Familiarity | None = None) -> None:
        super().__init__()
        self.frontend, self.body, self.info, self.familiarity = frontend, body, info, familiarity
        self.sharpness = nn.Buffer(torch.tensor(info.sharpness))

    def forward(self, waveform: Tensor) -> dict[str, Tensor]:
        embedding, extras = self.body.explain(self.frontend(waveform))
        logits = self.body.classifier(embedding)
        if self.familiarity:
            logits = self.familiarity(logits, embedding)
        if extras:
            extras["playback_probabilities"] = self._activate(extras.pop("playback_logits")[0])[None]
            extras["playback_times"] = extras["playback_times"] * self.frontend.hop + self.frontend.frame / 2
        return {PROBABILITIES: self._activate(logits), EMBEDDING: embedding, **extras}

    def _activate(self, logits: Tensor) -> Tensor:
        return self.info.new_task().activate(logits * self.sharpness)[:, : len(self.info.classes)]


class _WeightsAsInputs(nn.Module):
    """Keeps the exporter from folding weights together, so that they stay fit for fine-tuning."""

    def __init__(self, whole: WholeModel, names: list[str]) -> None:
        super().__init__()
        self.names, self.call = names, partial(torch.func.functional_call, whole)

    def forward(self, waveform: Tensor, weights: list[Tensor]) -> list[Tensor]:
        return list(self.call(dict(zip(self.names, weights, strict=True)), (waveform,)).values())


def export_model(target: Path, whole: WholeModel, network: dict[str, object], heard: Heard) -> None:
    """`network` is what rebuilds the body. The file appears only once it agrees with torch."""
    info = whole.eval().info
    weights = {name: value.contiguous() for name, value in whole.state_dict().items() if value.is_floating_point()}
    key = repr([network, info.sample_rate, info.task, info.classes, whole.body.classifier, list(weights)])
    if key not in _graphs:
        _graphs[key] = _trace(whole, weights, info.window)
    model = onnx.load_model_from_string(_graphs[key])
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value.numpy(), name.removeprefix("body.")) for name, value in weights.items()
    )
    metadata = {INFO_KEY: info.to_json(), RECIPE_KEY: json.dumps(network), HEARD_KEY: json.dumps(asdict(heard))}
    onnx.helper.set_model_props(model, metadata)
    with atomic(target) as draft:
        draft.write_bytes(model.SerializeToString())
        check_against_torch(draft, whole)


def check_against_torch(path: Path, whole: WholeModel) -> float:
    """The largest difference in probability, on noise under a random envelope."""
    scorer, random = Scorer(path, threads=1), np.random.default_rng(0)
    envelope = np.repeat(random.random((2, 32)) ** 4, scorer.info.window // 32 + 1, axis=1)[:, : scorer.info.window]
    windows = (0.3 * envelope * random.normal(size=envelope.shape)).astype(np.float32)
    with torch.no_grad():
        expected = whole(torch.from_numpy(windows))[PROBABILITIES].numpy()
    difference = float(np.abs([scorer.outputs(window)[PROBABILITIES] for window in windows] - expected).max())
    if not difference <= _TOLERANCE:
        raise EscError(f"The ONNX model differs from torch by {difference:.2g}, so it was not written.")
    return difference


def _trace(whole: WholeModel, weights: dict[str, Tensor], window: int) -> bytes:
    """The graph without its weights, for one window at a time."""
    for logger in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            _WeightsAsInputs(whole, list(weights)).eval(),
            (torch.zeros(1, window), list(weights.values())),
            input_names=[INPUT, *(name.removeprefix("body.") for name in weights)],
            output_names=list(whole(torch.zeros(1, window))),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph = (model := program.model_proto).graph
    del graph.input[1:], graph.value_info[:]
    # The exporter's notes hold stack traces, with the paths of the machine that trained.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    return bytes(model.SerializeToString())
