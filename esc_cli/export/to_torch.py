"""From a model file back to torch. The file holds every weight under torch's name, so one copy serves both."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import onnx
import torch
from torch import Tensor

from esc_cli.errors import UsageError
from esc_cli.export.to_onnx import WholeModel
from esc_cli.inference.model_file import RECIPE_KEY, Heard, ModelInfo
from esc_cli.inference.scorer import Scorer
from esc_cli.models.body import Body
from esc_cli.models.build import build_body
from esc_cli.models.familiarity import Familiarity
from esc_cli.models.frontends import build_frontend
from esc_cli.recipe.schema import NETWORK_SECTIONS, TrainRecipe


def describe_network(recipe: TrainRecipe, mel_top_hz: int) -> dict[str, object]:
    """What a model file needs to say for its network to be built again."""
    return recipe.model_dump(mode="json", include=set(NETWORK_SECTIONS)) | {"mel_top_hz": mel_top_hz}


@dataclass(frozen=True)
class TrainedModel:
    path: Path
    info: ModelInfo
    heard: Heard
    network: TrainRecipe  # only its NETWORK_SECTIONS mean anything
    mel_top_hz: int
    digest: str

    @classmethod
    def read(cls, path: Path) -> Self:
        scorer = Scorer(path, threads=1)
        if RECIPE_KEY not in scorer.metadata:
            raise UsageError(f"{path} is quantised, and good only for predicting. Use the run that it came from.")
        stored = json.loads(scorer.metadata[RECIPE_KEY])
        network = TrainRecipe.model_validate({key: stored[key] for key in NETWORK_SECTIONS} | {"from": str(path)})
        return cls(
            path, scorer.info, Heard.from_metadata(scorer.metadata), network, stored["mel_top_hz"], scorer.digest()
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
