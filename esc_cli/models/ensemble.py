"""Several networks that learn apart, from batches of their own, and answer by the mean of their logits.

On a few thousand clips, one network stops gaining from a longer schedule. Several short-lived ones still gain.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from esc_cli.models.body import Body
from esc_cli.tasks import Task


class Ensemble(Body):
    def __init__(self, members: list[Body], outputs: int) -> None:
        super().__init__(sum(member.classifier.in_features for member in members), outputs)
        # Their classifiers become the column blocks of one.
        self.classifier.weight.detach().copy_(torch.cat([member.classifier.weight.detach() for member in members], 1))
        for member in members:
            del member.classifier
        self.members, self.batches_a_step = nn.ModuleList(members), len(members)
        self._members = members

    def embed(self, features: Tensor) -> Tensor:
        return torch.cat([member.embed(features) for member in self._members], 1) / len(self._members)

    def loss(self, features: Tensor, shares: Tensor, task: Task) -> Tensor:
        count = len(self._members)
        losses = []
        for index, (member, weight) in enumerate(
            zip(self._members, self.classifier.weight.chunk(count, 1), strict=True)
        ):
            logits = functional.linear(member.embed(features[index::count]), weight, self.classifier.bias)
            losses.append(task.loss(logits.float(), shares[index::count]))
        return torch.stack(losses).mean()
