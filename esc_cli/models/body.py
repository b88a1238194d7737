"""What every learned body shares; and two that wrap other networks: an ensemble, and a timm backbone on log-mel."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from esc_cli.errors import EscError, UsageError
from esc_cli.hub import download
from esc_cli.tasks import Task

FLOOR = 1e-9  # 90 dB below the window's loudest frame

_TIMM_WEIGHTS = "model.safetensors"


class Body(nn.Module):
    """Features [clips, frames, bands] to an embedding, and that to a logit for each output."""

    class_layers: tuple[str, ...] = ("classifier.",)  # those whose shape and meaning follow from the classes
    batches_a_step = 1
    is_small = False  # so that it is worth a CUDA graph, and several fit in a CPU's memory at once
    most_at_once = 2**31  # examples in one forward pass; a larger batch accumulates its gradient in parts

    def __init__(self, embedding: int, outputs: int) -> None:
        super().__init__()
        self.classifier = nn.Linear(embedding, outputs)
        nn.init.kaiming_normal_(self.classifier.weight, nonlinearity="linear")
        nn.init.zeros_(self.classifier.bias)

    def embed(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.embed(features))
        return logits

    def explain(self, features: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The embedding, and what else the model file should offer, by name. It activates those named `*_logits`."""
        return self.embed(features), {}

    def loss(self, features: Tensor, soft_targets: Tensor, task: Task) -> Tensor:
        return task.loss(self(features).float(), soft_targets)


def loudest_frame(power: Tensor) -> Tensor:
    """[clips, frames, bands] to [clips, 1, 1], never zero."""
    return power.sum(2, keepdim=True).amax(1, keepdim=True).clamp(min=1e-20)


def log_level(power: Tensor) -> Tensor:
    """Mel power to an image [clips, 1, bands, frames] of about unit size, whatever the recording's level."""
    # Not `+ FLOOR`: the ONNX optimiser takes so small a constant for zero, and drops it.
    levels = ((power / (loudest_frame(power) * FLOOR) + 1).log() + (9 + math.log(FLOOR))) / 4
    return levels.mT.unsqueeze(1).clone(memory_format=torch.channels_last)


class Ensemble(Body):
    """Networks that train on separate batches and average their logits. On little data, that beats a longer run."""

    def __init__(self, members: list[Body], outputs: int) -> None:
        super().__init__(sum(member.classifier.in_features for member in members), outputs)
        # Their classifiers become the column blocks of one.
        self.classifier.weight.detach().copy_(torch.cat([member.classifier.weight.detach() for member in members], 1))
        for member in members:
            del member.classifier
        self.members, self.batches_a_step = nn.ModuleList(members), len(members)
        self._members, self.is_small = members, members[0].is_small

    def embed(self, features: Tensor) -> Tensor:
        return torch.cat([member.embed(features) for member in self._members], 1) / len(self._members)

    def explain(self, features: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        embeddings, extras = zip(*(member.explain(features) for member in self._members), strict=True)
        joined = {name: torch.cat([own[name] for own in extras], -1) / len(extras) for name in extras[0]}
        return torch.cat(embeddings, 1) / len(embeddings), joined

    def loss(self, features: Tensor, soft_targets: Tensor, task: Task) -> Tensor:
        count = len(self._members)
        losses = []
        for index, weight in enumerate(self.classifier.weight.chunk(count, 1)):
            logits = functional.linear(self._members[index].embed(features[index::count]), weight, self.classifier.bias)
            losses.append(task.loss(logits.float(), soft_targets[index::count]))
        return torch.stack(losses).mean()


class Backbone(Body):
    def __init__(self, name: str, pretrained: bool, outputs: int, dropout: float) -> None:
        network, self.image_size = _create_backbone(name, pretrained)
        super().__init__(getattr(network, "head_hidden_size", network.num_features), outputs)  # type: ignore[arg-type]
        self.network, self.dropout = network, nn.Dropout(dropout)

    def embed(self, features: Tensor) -> Tensor:
        image = log_level(features)
        if self.image_size:
            image = nn.functional.interpolate(image, self.image_size, mode="bilinear")
        embedding: Tensor = self.dropout(self.network(image))
        return embedding


def import_timm() -> Any:
    try:
        import timm
    except ImportError:
        raise UsageError("This recipe uses a network from timm. Install it with: pip install timm") from None
    return timm


def _create_backbone(name: str, pretrained: bool) -> tuple[nn.Module, tuple[int, int] | None]:
    """The network, and the size of image that it insists on, if it does."""
    timm = import_timm()
    if not timm.is_model(name):
        raise UsageError(f"model.backbone: timm has no model '{name}'. See https://huggingface.co/timm")
    try:
        weights = _fetched_weights(timm.get_pretrained_cfg(name)) if pretrained else None
        network = timm.create_model(name, pretrained, pretrained_cfg_overlay=weights, in_chans=1, num_classes=0)
    except (OSError, RuntimeError) as error:
        raise EscError(
            f"Cannot get the pretrained weights of '{name}': {str(error).splitlines()[0]}\n"
            "Check the name, and that this machine reaches huggingface.co."
        ) from None
    config = vars(network)["pretrained_cfg"]
    return network, config["input_size"][1:] if config.get("fixed_input_size") else None


def _fetched_weights(config: Any) -> dict[str, object] | None:
    """For timm's own repositories. Its loader would ask the hub at every build and, offline, keep trying."""
    if not config or not (config.hf_hub_id or "").startswith("timm/"):
        return None
    return {"file": str(download(config.hf_hub_id, [_TIMM_WEIGHTS]) / _TIMM_WEIGHTS), "custom_load": False}
