"""A trained network as one ONNX file, and back. The file holds every weight under torch's name, so it serves both."""

import json
import logging
import warnings
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from esc_cli.errors import EscError, UsageError
from esc_cli.export.joined import is_joined
from esc_cli.files import atomic
from esc_cli.inference.model_file import HEARD_KEY, INFO_KEY, RECIPE_KEY, ModelInfo, TrainingClips
from esc_cli.inference.scorer import Scorer
from esc_cli.models.body import Body
from esc_cli.models.build import build_body
from esc_cli.models.familiarity import Familiarity
from esc_cli.models.frontends import Frontend, build_frontend
from esc_cli.recipe.schema import NETWORK_SECTIONS, TrainRecipe
from esc_cli.runtime import EMBEDDING, FRAME_ACTIVITY, FRAME_EMBEDDINGS, FRAME_PROBABILITIES, INPUT, PROBABILITIES

_OPSET = 18
_TOLERANCE = 2e-3  # in probability

_graphs: dict[str, bytes] = {}  # tracing takes seconds, and every fold of a run has the same graph


class WholeModel(nn.Module):
    """Waveform [clips, samples] to calibrated probabilities, an embedding, and whatever the body explains."""

    def __init__(
        self,
        frontend: Frontend,
        body: Body,
        info: ModelInfo,
        familiarity: Familiarity | None = None,
        was_taught_frames: bool = False,
    ) -> None:
        super().__init__()
        self.was_taught_frames = was_taught_frames
        self.frontend, self.body, self.info, self.familiarity = frontend, body, info, familiarity
        self.sharpness = nn.Buffer(torch.tensor(info.inverse_temperature))  # the weight's stored name

    def forward(self, waveform: Tensor) -> dict[str, Tensor]:
        embedding, extras = self.body.explain(self.frontend(waveform))
        logits = self.body.classifier(embedding)
        if self.familiarity:
            logits = self.familiarity(logits, embedding)
        for name in [name for name in extras if name.endswith("_logits")]:
            extras[name.replace("_logits", "_probabilities")] = self._activate(extras.pop(name)[0])[None]
        if FRAME_EMBEDDINGS in extras:
            extras |= self._over_time(extras[FRAME_EMBEDDINGS][0])
        return {PROBABILITIES: self._activate(logits), EMBEDDING: embedding, **extras}

    def _over_time(self, frames: Tensor) -> dict[str, Tensor]:
        logits = self.body.classifier(frames)
        if self.was_taught_frames:
            logits = self.familiarity(logits, frames) if self.familiarity else logits
            return {FRAME_PROBABILITIES: self._activate(logits)[None]}
        # Frames that were never taught can say when a class is heard, but only the window can say whether.
        evidence = self._activate(logits).clamp(min=1e-12).sqrt()
        return {FRAME_ACTIVITY: (evidence / evidence.amax(0))[None]}

    def _activate(self, logits: Tensor) -> Tensor:
        return self.info.new_task().activate(logits * self.sharpness)[:, : len(self.info.classes)]


class _WeightsAsInputs(nn.Module):
    """Keeps the exporter from folding weights together, so that they stay fit for fine-tuning."""

    def __init__(self, whole: WholeModel, names: list[str]) -> None:
        super().__init__()
        self.names, self.call = names, partial(torch.func.functional_call, whole)

    def forward(self, waveform: Tensor, weights: list[Tensor]) -> list[Tensor]:
        return list(self.call(dict(zip(self.names, weights, strict=True)), (waveform,)).values())


def export_model(target: Path, whole: WholeModel, network: dict[str, object], clips: TrainingClips) -> None:
    """`network` is what rebuilds the body. The file appears only once it agrees with torch."""
    info = whole.eval().info
    weights = {name: value.contiguous() for name, value in whole.state_dict().items() if value.is_floating_point()}
    outputs = info.task, info.classes, whole.body.classifier, whole.was_taught_frames
    key = repr([network, info.sample_rate, outputs, list(weights)])
    if key not in _graphs:
        _graphs[key] = _trace(whole, weights, info.window)
    model = onnx.load_model_from_string(_graphs[key])
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value.numpy(), name.removeprefix("body.")) for name, value in weights.items()
    )
    metadata = {INFO_KEY: info.to_json(), RECIPE_KEY: json.dumps(network), HEARD_KEY: json.dumps(asdict(clips))}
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


def describe_network(recipe: TrainRecipe, mel_top_hz: int) -> dict[str, object]:
    """What a model file needs to say for its network to be built again."""
    return recipe.model_dump(mode="json", include=set(NETWORK_SECTIONS)) | {"mel_top_hz": mel_top_hz}


@dataclass(frozen=True)
class TrainedModel:
    path: Path
    info: ModelInfo
    clips: TrainingClips
    network: TrainRecipe  # only its NETWORK_SECTIONS mean anything
    mel_top_hz: int
    digest: str

    @classmethod
    def read(cls, path: Path) -> Self:
        scorer = Scorer(path, threads=1)
        if scorer.checkpoint:
            raise UsageError(f"{path} has a frozen pretrained encoder. Use --recipe pretrained, without --from.")
        if RECIPE_KEY not in scorer.metadata:
            if is_joined(path):
                raise UsageError(f"{path} is a review's detector. To fine-tune or quantise, use its encoder's run.")
            raise UsageError(f"{path} is quantised, and good only for predicting. Use the run that it came from.")
        stored = json.loads(scorer.metadata[RECIPE_KEY])
        network = TrainRecipe.model_validate({key: stored[key] for key in NETWORK_SECTIONS} | {"from": str(path)})
        return cls(
            path,
            scorer.info,
            TrainingClips.from_metadata(scorer.metadata),
            network,
            stored["mel_top_hz"],
            scorer.digest(),
        )

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        graph = onnx.load_model_from_string(self.path.read_bytes()).graph
        return {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}

    def pass_on(self, body: Body, keep_classifier: bool) -> None:
        """Copy the weights into a body of the same network, whose classifier may have other outputs."""
        weights = self.weights
        for name, own in body.state_dict().items():
            if not own.is_floating_point():
                continue
            if name.startswith(body.class_layers) and not keep_classifier:
                continue
            # Background's output comes last, and only one of the two may have it.
            shared = tuple(slice(min(sizes)) for sizes in zip(own.shape, weights[name].shape, strict=True))
            own[shared] = weights[name][shared]


def load_whole_model(path: Path) -> WholeModel:
    model = TrainedModel.read(path)
    weights = model.weights
    body = build_body(model.network, model.info.sample_rate, len(weights["classifier.bias"]))
    model.pass_on(body, keep_classifier=True)
    familiarity = None
    if "familiarity.limit" in weights:
        familiarity = Familiarity(*weights["familiarity.directions"].shape)
        familiarity.load_state_dict({name: weights[f"familiarity.{name}"] for name in familiarity.state_dict()})
    frontend = build_frontend(model.network.analysis, model.info.sample_rate, model.mel_top_hz)
    return WholeModel(frontend, body, model.info, familiarity).eval()
