"""Starting from a trained model. Its ONNX file holds every weight under torch's name, so one copy serves both."""

from pathlib import Path

import onnx
import torch
from torch import Tensor

from esc_cli.inference.model_file import ModelInfo
from esc_cli.models.body import Body
from esc_cli.training.plan import Plan


def read_weights(model: onnx.ModelProto) -> dict[str, Tensor]:
    return {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in model.graph.initializer
    }


def start_from_model(body: Body, path: Path, plan: Plan) -> None:
    """Take over every weight that fits. With other classes than before, the classifier starts anew."""
    model = onnx.load_model_from_string(path.read_bytes())
    info = ModelInfo.from_metadata({entry.key: entry.value for entry in model.metadata_props}, path)
    own = body.state_dict()
    for name, weight in read_weights(model).items():
        if name not in own:
            continue
        if not name.startswith("classifier."):
            if weight.shape == own[name].shape:
                own[name].copy_(weight)
        elif (info.classes, info.task) == (plan.store.classes, plan.task.name) and weight.shape[1:] == own[
            name
        ].shape[1:]:
            rows = min(len(weight), len(own[name]))  # background's row comes last, and may be new
            own[name][:rows] = weight[:rows]
        else:
            own[name].zero_()
