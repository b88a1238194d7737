"""Optimisers and their schedules."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from esc_cli.models.body import Body
from esc_cli.recipe.schema import Train
from esc_cli.training.hardware import has_native_bf16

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


class Muon(torch.optim.Muon):
    """torch's own orthogonalises in bf16 even where that is emulated, and reads its rate back from a GPU."""

    bf16 = False

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            rate, momentum = group["lr"], group["momentum"]
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state = self.state[weight]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(weight.grad)
                nesterov = weight.grad.lerp(state["momentum_buffer"].lerp_(weight.grad, 1 - momentum), momentum)
                nesterov = nesterov.bfloat16() if self.bf16 else nesterov
                update = _newton_schulz(nesterov, group["ns_coefficients"], group["ns_steps"], group["eps"])
                scale = math.sqrt(max(1, weight.shape[0] / weight.shape[1]))
                weight.mul_(1 - rate * group["weight_decay"]).sub_(update.float() * rate, alpha=scale)


def _newton_schulz(matrix: Tensor, coefficients: tuple[float, float, float], steps: int, eps: float) -> Tensor:
    """Moves every singular value towards 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _newton_schulz(matrix.T, coefficients, steps, eps).T  # for the smaller Gram matrix
    linear, cubic, quintic = coefficients
    matrix = matrix / matrix.norm().clamp(min=eps)
    for _ in range(steps):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Optimizer:
    """SGD, AdamW, or Muon for hidden matrices and kernels with AdamW for the rest."""

    def __init__(self, body: Body, config: Train, is_recorded: bool = False) -> None:
        """Steps that a CUDA graph records need their rates on the card, where it sees them change."""
        self.config, self._body = config, body
        self._muon: list[tuple[nn.Parameter, Tensor]] = []
        self._parts: list[tuple[torch.optim.Optimizer, float]] = []
        rest, rate, decay = list(body.parameters()), config.learning_rate, config.weight_decay
        if config.optimizer == "muon":
            # Muon takes only matrices, so it is given a flat view of each kernel's own memory.
            self._muon = [(weight, _flat(weight.detach(), weight)) for weight in rest if _suits_muon(weight, body)]
            rest = [weight for weight in rest if not _suits_muon(weight, body)]
        device = body.classifier.weight.device

        def held(value: float) -> Any:
            return torch.tensor(value, device=device) if is_recorded else value

        if self._muon:
            muon = Muon([view for _, view in self._muon], held(config.muon_rate), weight_decay=decay)
            muon.bf16 = has_native_bf16(device)
            self._parts.append((muon, config.muon_rate))
        if config.optimizer == "sgd":
            sgd = torch.optim.SGD(rest, held(rate), 0.9, weight_decay=decay, nesterov=True, fused=True)
            self._parts.append((sgd, rate))
        else:
            groups = [
                {"params": [weight for weight in rest if weight.ndim > 1], "weight_decay": decay},
                {"params": [weight for weight in rest if weight.ndim <= 1], "weight_decay": 0},
            ]
            self._parts.append((torch.optim.AdamW(groups, held(rate), fused=True, capturable=is_recorded), rate))

    def schedule(self, progress: float) -> None:
        """Set the rates for a step `progress` of the way through training."""
        for optimizer, rate in self._parts:
            for group in optimizer.param_groups:
                if isinstance(group["lr"], Tensor):
                    group["lr"].fill_(rate * rate_factor(self.config, progress))
                else:
                    group["lr"] = rate * rate_factor(self.config, progress)

    def step(self) -> None:
        for weight, view in self._muon:
            view.grad = None if weight.grad is None else _flat(weight.grad, weight)
        for optimizer, _ in self._parts:
            optimizer.step()
        self._body.zero_grad()

    def state(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer, _ in self._parts]

    def restore(self, states: list[dict[str, Any]]) -> None:
        for (optimizer, _), state in zip(self._parts, states, strict=True):
            # The settings stay this device's, as the checkpoint may come from another.
            optimizer.load_state_dict(state | {"param_groups": optimizer.state_dict()["param_groups"]})


def _suits_muon(weight: nn.Parameter, body: Body) -> bool:
    is_hidden = weight.ndim in (2, 4) and weight is not body.classifier.weight and weight.shape[1] > 1
    return is_hidden and min(len(weight), weight[0].numel()) >= _SMALLEST_MUON_SIDE


def _flat(values: Tensor, weight: Tensor) -> Tensor:
    """[outputs, everything else], in the order that `weight` lies in memory."""
    return (values if weight.is_contiguous() else values.permute(0, 2, 3, 1)).flatten(1)
