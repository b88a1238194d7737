"""PTFMSA and the paper's other dynamic layers, in folded form.

Eq. 6, 12 and 13 are linear in the kernels. So instead of convolving with every basis kernel of both
branches and summing the maps, each scale sums the kernels, weighted by attention and α, into one kernel per
clip and convolves once. `tests/literal.py` holds the equations as written; outputs and gradients agree.

Maps are [clips, channels, bands, frames].
"""

from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from esc_cli.models.attention import ATTENTIONS
from esc_cli.models.per_clip import convolve, convolve_per_clip, grown
from esc_cli.recipe.schema import Dynamic

BANDS, FRAMES = 2, 3
AXES = {
    "frequency": (BANDS,),
    "time": (FRAMES,),
    "parallel": (BANDS, FRAMES),
    "frequency_then_time": (BANDS, FRAMES),
    "time_then_frequency": (FRAMES, BANDS),
}


def _he_normal(*shape: int, fan_in: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * (2 / fan_in) ** 0.5)


class DynamicConv(nn.Module):
    """One FMSA or TMSA or, given both axes, the α-weighted sum of both and a 1×1 branch (Eq. 13)."""

    def __init__(self, inputs: int, outputs: int, axes: tuple[int, ...], config: Dynamic) -> None:
        super().__init__()
        self.axes, self.folds = axes, config.attention != "per_position"
        sizes, width = ((3, 5, 7), outputs // 4) if config.multi_scale else ((3,), outputs)
        attention = ATTENTIONS[config.attention]
        self.attentions = nn.ModuleList(attention(inputs, size, config.kernels) for size in sizes for _ in axes)
        # Per scale: [branches × kernels × width, size, size, inputs], the order that convolutions read fastest.
        self.bases = nn.ParameterList(
            _he_normal(len(axes) * config.kernels * width, size, size, inputs, fan_in=inputs * size**2)
            for size in sizes
        )
        # The smallest scale is a plain 1×1 in each branch.
        self.points = _he_normal(len(axes) * width, inputs, fan_in=inputs) if config.multi_scale else None
        self.shortcut = _he_normal(outputs, inputs, fan_in=inputs) if len(axes) == 2 else None
        self.alpha_logits = nn.Parameter(torch.zeros(3)) if len(axes) == 2 and config.learn_alpha else None

    def alpha(self) -> Tensor:
        if self.alpha_logits is not None:
            return self.alpha_logits.softmax(0)  # Eq. 14
        ones: Tensor = self.bases[0].new_ones(3)
        return ones / 3 if self.shortcut is not None else ones

    def forward(self, maps: Tensor) -> Tensor:
        alpha, branches = self.alpha(), len(self.axes)
        profiles = [_profile(maps, axis) for axis in self.axes]
        weights = [
            attention(profiles[index % branches]) * alpha[index % branches]
            for index, attention in enumerate(self.attentions)
        ]
        by_scale = [weights[first : first + branches] for first in range(0, len(weights), branches)]
        points = None
        if self.points is not None:
            points = (self.points.unflatten(0, (branches, -1)) * alpha[:branches, None, None]).sum(0)
        shortcut = None if self.shortcut is None else self.shortcut * alpha[2]
        if self.folds:
            return convolve_per_clip(maps, self._blends(by_scale, points, shortcut))
        scales = [self._per_position(maps, w, basis) for w, basis in zip(by_scale, self.bases, strict=True)]
        out = torch.cat(scales if points is None else [_pointwise(maps, points), *scales], 1)
        return out if shortcut is None else out + _pointwise(maps, shortcut)

    def _blends(
        self, by_scale: list[list[Tensor]], points: Tensor | None, shortcut: Tensor | None
    ) -> list[tuple[Tensor, Tensor]]:
        """Each scale's weights and bases. The 1×1 branch is one more basis, of weight 1, with only a centre tap."""
        shares = () if shortcut is None else shortcut.chunk(len(self.bases) + (points is not None))
        one, blends = by_scale[0][0].new_ones(len(by_scale[0][0]), 1), []
        if points is not None:
            blends.append((one, (points + shares[0] if shares else points)[None, :, None, None]))
        for scale, (weights, basis) in enumerate(zip(by_scale, self.bases, strict=True), -len(self.bases)):
            if shares:
                weights = [*weights, one]
                basis = torch.cat([basis, grown(shares[scale][:, None, None], basis.shape[1])])
            blends.append((joined := torch.cat(weights, 1), basis.unflatten(0, (joined.shape[1], -1))))
        return blends

    def _per_position(self, maps: Tensor, weights: list[Tensor], basis: Tensor) -> Tensor:
        """Weights that vary along an axis cannot fold into a kernel, so this sums maps."""
        every = convolve(maps, basis).permute(0, 2, 3, 1)
        kernels = weights[0].shape[1]
        width = len(basis) // len(weights) // kernels
        # Repeating the small weights, and summing by a matrix, keeps every pass over the maps in long runs.
        branches = [
            branch * weight.mT.repeat_interleave(width, 2).unsqueeze(_other(axis) - 1).to(every.dtype)
            for branch, weight, axis in zip(every.chunk(len(weights), 3), weights, self.axes, strict=True)
        ]
        summing = torch.eye(width, dtype=every.dtype, device=every.device).repeat(kernels, 1)
        return (reduce(torch.add, branches) @ summing).permute(0, 3, 1, 2)


def _profile(maps: Tensor, axis: int) -> Tensor:
    """Eq. 1 and 7: [clips, channels, positions]. Flattening keeps its gradient, like the maps', channels last."""
    total = maps.permute(0, 2, 3, 1).sum(_other(axis) - 1)
    return (total.flatten(1) / maps.shape[_other(axis)]).view_as(total).mT


def _other(axis: int) -> int:
    return BANDS + FRAMES - axis


def _pointwise(maps: Tensor, weight: Tensor) -> Tensor:
    return functional.conv2d(maps, weight[..., None, None])


def dynamic_layer(inputs: int, outputs: int, config: Dynamic) -> nn.Module:
    axes = AXES[config.branches]
    if "then" not in config.branches:
        return DynamicConv(inputs, outputs, axes, config)
    return nn.Sequential(
        DynamicConv(inputs, outputs, axes[:1], config), DynamicConv(outputs, outputs, axes[1:], config)
    )


class GatedLinearUnit(nn.Module):
    """(Wx + b) · sigmoid(x), which keeps the number of channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.linear = nn.Conv2d(channels, channels, 1)

    def forward(self, maps: Tensor) -> Tensor:
        gated: Tensor = self.linear(maps) * maps.sigmoid()
        return gated
