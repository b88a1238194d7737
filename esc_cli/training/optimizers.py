"""Optimisers and their schedules."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from esc_cli.models.body import Body
from esc_cli.recipe.schema import Train

_STEP_DOWN_AT = (0.3, 0.6, 0.9)  # the paper's epochs 600, 1,200 and 1,800 of 2,000
_SMALLEST_MUON_SIDE = 16


def rate_factor(config: Train, progress: float) -> float:
    """The share of the full learning rate, `progress` of the way through training."""
    if config.schedule == "steps":
        return 0.1 ** (sum(progress >= point for point in _STEP_DOWN_AT) + (progress < config.warmup))
    if progress < config.warmup:
        return progress / config.warmup
    left = (1 - progress) / (1 - config.warmup)
    return left if config.schedule == "linear" else (1 - math.cos(math.pi * left)) / 2


class Optimizer:
    """SGD, AdamW, or Muon for hidden matrices and kernels with AdamW for the rest."""

    def __init__(self, body: Body, config: Train) -> None:
        self.config, self._body = config, body
        self._muon: list[tuple[nn.Parameter, Tensor]] = []
        self._parts: list[tuple[torch.optim.Optimizer, float]] = []
        rest, rate, decay = list(body.parameters()), config.learning_rate, config.weight_decay
        if config.optimizer == "muon":
            # Muon takes only matrices, so it is given a flat view of each kernel's own memory.
            self._muon = [(weight, _flat(weight.detach(), weight)) for weight in rest if _suits_muon(weight, body)]
            rest = [weight for weight in rest if not _suits_muon(weight, body)]
        if self._muon:
            views = [view for _, view in self._muon]
            self._parts.append((torch.optim.Muon(views, config.muon_rate, weight_decay=decay), config.muon_rate))
        if config.optimizer == "sgd":
            self._parts.append((torch.optim.SGD(rest, rate, 0.9, weight_decay=decay, nesterov=True, fused=True), rate))
        else:
            groups = [
                {"params": [weight for weight in rest if weight.ndim > 1], "weight_decay": decay},
                {"params": [weight for weight in rest if weight.ndim <= 1], "weight_decay": 0},
            ]
            self._parts.append((torch.optim.AdamW(groups, rate, fused=True), rate))

    def step(self, progress: float) -> None:
        for weight, view in self._muon:
            view.grad = None if weight.grad is None else _flat(weight.grad, weight)
        for optimizer, rate in self._parts:
            for group in optimizer.param_groups:
                group["lr"] = rate * rate_factor(self.config, progress)
            optimizer.step()
        self._body.zero_grad()

    def state(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer, _ in self._parts]

    def restore(self, states: list[dict[str, Any]]) -> None:
        for (optimizer, _), state in zip(self._parts, states, strict=True):
            optimizer.load_state_dict(state)


def _suits_muon(weight: nn.Parameter, body: Body) -> bool:
    is_hidden = weight.ndim in (2, 4) and weight is not body.classifier.weight and weight.shape[1] > 1
    return is_hidden and min(len(weight), weight[0].numel()) >= _SMALLEST_MUON_SIDE


def _flat(values: Tensor, weight: Tensor) -> Tensor:
    """[outputs, everything else], in the order that `weight` lies in memory."""
    return (values if weight.is_contiguous() else values.permute(0, 2, 3, 1)).flatten(1)
