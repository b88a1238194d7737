"""What every learned body shares."""

import math

from torch import Tensor, nn

from esc_cli.tasks import Task

FLOOR = 1e-9  # 90 dB below the window's loudest frame


class Body(nn.Module):
    """Features [clips, frames, bands] to an embedding, and that to a logit for each output."""

    class_layers: tuple[str, ...] = ("classifier.",)  # those whose shape and meaning follow from the classes
    batches_a_step = 1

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
        """The embedding, and what else the model file should offer, by name."""
        return self.embed(features), {}

    def loss(self, features: Tensor, shares: Tensor, task: Task) -> Tensor:
        return task.loss(self(features).float(), shares)


def loudest_frame(power: Tensor) -> Tensor:
    """[clips, frames, bands] to [clips, 1, 1], never zero."""
    return power.sum(2, keepdim=True).amax(1, keepdim=True).clamp(min=1e-20)


def log_level(power: Tensor) -> Tensor:
    """Mel power to an image [clips, 1, bands, frames] of about unit size, whatever the recording's level."""
    # Not `+ FLOOR`: the ONNX optimiser takes so small a constant for zero, and drops it.
    levels = ((power / (loudest_frame(power) * FLOOR) + 1).log() + (9 + math.log(FLOOR))) / 4
    return levels.mT.contiguous()[..., None].permute(0, 3, 1, 2)
