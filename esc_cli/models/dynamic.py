"""PTFMSA and the paper's other dynamic layers, in folded form.

Eq. 6, 12 and 13 are linear in the kernels. So instead of convolving with every basis kernel of both
branches and summing the maps, each scale sums the kernels, weighted by attention and α, into one kernel per
clip and convolves once, except when compiled for a GPU. `tests/literal.py` holds the equations as written;
outputs and gradients agree.

Maps are [clips, channels, bands, frames]. An attention reads a profile [clips, channels, positions]: the mean
of its input over one axis.
"""

from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from esc_cli.recipe.schema import Dynamic

# The published per-position layers soften their softmax by this, and never anneal it.
PER_POSITION_TEMPERATURE = 31
BANDS, FRAMES = 2, 3
AXES = {
    "frequency": (BANDS,),
    "time": (FRAMES,),
    "parallel": (BANDS, FRAMES),
    "frequency_then_time": (BANDS, FRAMES),
    "time_then_frequency": (FRAMES, BANDS),
}
_VECTOR_CHANNELS = 16  # floats in an AVX-512 register
_LARGE_MAP = 1024  # positions


def _hidden(channels: int) -> int:
    return max(channels // 4, 4)


class ImprovedAttention(nn.Module):
    """Improved FDC and TDC: local convolution, then a global dense layer. Gives [clips, kernels]."""

    def __init__(self, channels: int, size: int, kernels: int) -> None:
        super().__init__()
        self.local = nn.Conv1d(channels, channels, size, padding=size // 2, bias=False)
        self.reduce = nn.Conv1d(channels, _hidden(channels), 1, bias=False)
        self.norm = nn.BatchNorm1d(_hidden(channels))
        self.dense = nn.Linear(_hidden(channels), kernels)

    def forward(self, profile: Tensor) -> Tensor:
        # Nothing lies between the two convolutions, so they are one, at a quarter of the cost.
        kernel = (self.reduce.weight[..., 0] @ self.local.weight.flatten(1)).view(-1, *self.local.weight.shape[1:])
        local = self.norm(nn.functional.conv1d(profile, kernel, padding=kernel.shape[2] // 2)).relu()  # Eq. 2, 8
        scores: Tensor = self.dense(local.mean(2))  # Eq. 3, 9
        return scores.softmax(1)  # Eq. 4, 10


class ClassicAttention(nn.Module):
    """Classic dynamic convolution (DC): dense layers on the global mean. Gives [clips, kernels]."""

    def __init__(self, channels: int, size: int, kernels: int) -> None:
        super().__init__()
        self.reduce = nn.Linear(channels, _hidden(channels))
        self.dense = nn.Linear(_hidden(channels), kernels)

    def forward(self, profile: Tensor) -> Tensor:
        scores: Tensor = self.dense(self.reduce(profile.mean(2)).relu())
        return scores.softmax(1)


class PerPositionAttention(nn.Module):
    """Plain FDC and TDC: each band or frame has weights of its own. Gives [clips, kernels, positions]."""

    def __init__(self, channels: int, size: int, kernels: int) -> None:
        super().__init__()
        self.local = nn.Conv1d(channels, _hidden(channels), size, padding=size // 2, bias=False)
        self.norm = nn.BatchNorm1d(_hidden(channels))
        self.dense = nn.Conv1d(_hidden(channels), kernels, 1)

    def forward(self, profile: Tensor) -> Tensor:
        scores: Tensor = self.dense(self.norm(self.local(profile)).relu())
        return (scores / PER_POSITION_TEMPERATURE).softmax(1)


ATTENTIONS = {"improved": ImprovedAttention, "classic": ClassicAttention, "per_position": PerPositionAttention}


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
        shortcuts = () if shortcut is None else shortcut.chunk(len(self.bases) + (points is not None))
        one, blends = by_scale[0][0].new_ones(len(by_scale[0][0]), 1), []
        if points is not None:
            blends.append((one, (points + shortcuts[0] if shortcuts else points)[None, :, None, None]))
        for scale, (weights, basis) in enumerate(zip(by_scale, self.bases, strict=True), -len(self.bases)):
            if shortcuts:
                weights = [*weights, one]
                basis = torch.cat([basis, grown(shortcuts[scale][:, None, None], basis.shape[1])])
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


def convolve_per_clip(maps: Tensor, blends: list[tuple[Tensor, Tensor]]) -> Tensor:
    """Convolve [clips, inputs, bands, frames] at each scale, and join the results by channel.

    A scale is each clip's weights [clips, bases], and the bases [bases, outputs, size, size, inputs] that they blend.
    """
    if len(maps) == 1:
        return torch.cat([_convolve_one(maps, *blend) for blend in blends], 1)
    if maps.is_cuda and torch.compiler.is_compiling():
        return convolve_with_every_basis(maps, blends)
    kernels = [_blend(*blend) for blend in blends]
    if kernels[0].shape[1] < _VECTOR_CHANNELS and len(kernels) % 2 == 0:
        # So few outputs half fill a vector: two scales padded to one size cost no more than the larger alone.
        kernels = [_joined(small, large) for small, large in zip(kernels[::2], kernels[1::2], strict=True)]
    clips, channels, bands, frames = maps.shape
    if maps.is_cpu and bands * frames >= _LARGE_MAP:
        # One clip's map stays in cache, which is worth more than the calls cost.
        singles = maps.split(1)
        scales = [torch.cat([convolve(*pair) for pair in zip(singles, scale, strict=True)]) for scale in kernels]
        return torch.cat(scales, 1)
    # Clips become the groups of one convolution. Channels stay innermost throughout.
    grouped = maps.permute(2, 3, 0, 1).reshape(1, bands, frames, clips * channels).permute(0, 3, 1, 2)
    scales = [convolve(grouped, scale.flatten(0, 1), groups=clips) for scale in kernels]
    by_clip = [scale.permute(0, 2, 3, 1).reshape(bands, frames, clips, -1) for scale in scales]
    return torch.cat(by_clip, 3).permute(2, 0, 1, 3).contiguous().permute(0, 3, 1, 2)


def convolve_with_every_basis(maps: Tensor, blends: list[tuple[Tensor, Tensor]]) -> Tensor:
    """The same, unfolded. On a GPU, dense convolutions and a compiled sum outrun a convolution with a group a clip."""
    scales = []
    for weights, bases in blends:
        every = convolve(maps, bases.flatten(0, 1)).permute(0, 2, 3, 1).unflatten(3, bases.shape[:2])
        scales.append((every * weights[:, None, None, :, None].to(every.dtype)).sum(3, dtype=every.dtype))
    return torch.cat(scales, 3).permute(0, 3, 1, 2)


def _blend(weights: Tensor, bases: Tensor) -> Tensor:
    """Eq. 6 and 12 on kernels instead of maps."""
    return (weights @ bases.flatten(1)).view(len(weights), *bases.shape[1:])


def _convolve_one(maps: Tensor, weights: Tensor, bases: Tensor) -> Tensor:
    """The form that is exported: a convolution along time for each of the kernel's rows, shifted and added.

    For a kernel that is not constant, onnxruntime copies out every patch. This way they are one row high.
    """
    (outputs, size), bands = bases.shape[1:3], maps.shape[2]
    rows = _blend(weights, bases.transpose(3, 4).flatten(1, 2)[:, :, :, None]).squeeze(0)
    parts = functional.conv2d(maps, rows, padding=(0, size // 2)).reshape(1, outputs, size * bands, -1)
    # One product with a matrix of zeros and ones, which is faster than slices and sums.
    shifts = np.hstack([np.eye(bands, k=row - size // 2, dtype=np.float32) for row in range(size)])
    return parts.new_tensor(shifts) @ parts


def convolve(maps: Tensor, kernel: Tensor, groups: int = 1) -> Tensor:
    """With a kernel [outputs, size, size, inputs], keeping the maps' size."""
    reach = kernel.shape[1] // 2
    rows, columns = (min(reach, extent - 1) for extent in maps.shape[2:])
    if min(rows, columns) < reach:
        # Further taps meet only padding, and torch's bf16 convolution on a CPU leaves their gradients unwritten.
        kernel = kernel[:, reach - rows : reach + rows + 1, reach - columns : reach + columns + 1]
    return functional.conv2d(maps, kernel.permute(0, 3, 1, 2), padding=(rows, columns), groups=groups)


def _joined(small: Tensor, large: Tensor) -> Tensor:
    return torch.cat([grown(small, large.shape[2]), large], 1)


def grown(kernel: Tensor, size: int) -> Tensor:
    """[..., smaller, smaller, inputs] to the same kernel as [..., size, size, inputs]."""
    margin = (size - kernel.shape[-2]) // 2
    return functional.pad(kernel, (0, 0, margin, margin, margin, margin))
