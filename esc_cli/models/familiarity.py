"""Open-set rejection of sound that is like none of the classes.

A softmax over a few classes gives one of them to anything. This moves probability to the background output when a
window's embedding points towards no class's mean.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_DOMINANT_SHARE = 0.8  # of a mixture, for it to count as an example of that class
_UNFAMILIAR_SHARE = 0.05  # of such examples
_STRICTEST = 0.6  # a cosine; tidy training clips must not make ordinary variety look strange
_STEEPNESS = 15


class Familiarity(nn.Module):
    def __init__(self, classes: int, embedding: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(embedding))
        self.directions = nn.Buffer(torch.zeros(classes, embedding))
        self.limit = nn.Buffer(torch.zeros(()))

    def fit(self, embeddings: Tensor, soft_targets: Tensor) -> None:
        """From training examples [examples, embedding], and their soft targets [examples, classes]."""
        self.centre.copy_(embeddings[soft_targets.any(1)].mean(0))
        self.directions.copy_(functional.normalize(soft_targets.square().T @ (embeddings - self.centre)))
        typical = self.similarity(embeddings[soft_targets.amax(1) > _DOMINANT_SHARE])
        self.limit.copy_(typical.quantile(_UNFAMILIAR_SHARE).clamp(max=_STRICTEST))

    def similarity(self, embeddings: Tensor) -> Tensor:
        return (functional.normalize(embeddings - self.centre) @ self.directions.T).amax(1, keepdim=True)

    def forward(self, logits: Tensor, embeddings: Tensor) -> Tensor:
        """Background's logit, the last, is raised to meet the best class's where similarity is at its limit."""
        classes, background = logits[:, :-1], logits[:, -1:]
        novelty = classes.amax(1, keepdim=True) + _STEEPNESS * (self.limit - self.similarity(embeddings))
        return torch.cat([classes, torch.maximum(background, novelty)], 1)
