"""Convolution in which every clip has kernels of its own."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

_VECTOR_CHANNELS = 16  # floats in an AVX-512 register
_LARGE_MAP = 1024  # positions


def convolve_per_clip(maps: Tensor, blends: list[tuple[Tensor, Tensor]]) -> Tensor:
    """Convolve [clips, inputs, bands, frames] at each scale, and join the results by channel.

    A scale is each clip's weights [clips, bases], and the bases [bases, outputs, size, size, inputs] that they blend.
    """
    if len(maps) == 1:
        return torch.cat([_convolve_one(maps, *blend) for blend in blends], 1)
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


def _blend(weights: Tensor, bases: Tensor) -> Tensor:
    """Eq. 6 and 12 on kernels instead of maps."""
    return (weights @ bases.flatten(1)).view(len(weights), *bases.shape[1:])


def _convolve_one(maps: Tensor, weights: Tensor, bases: Tensor) -> Tensor:
    """The form that is exported: a convolution along time for each of the kernel's rows, shifted and added.

    For a kernel that is not constant, onnxruntime copies out every patch. This way they are one row high.
    """
    outputs, size = bases.shape[1:3]
    rows = _blend(weights, bases.permute(0, 2, 1, 4, 3).flatten(1, 2)[:, :, :, None]).squeeze(0)
    parts = functional.conv2d(maps, rows, padding=size // 2).split(outputs, 1)
    shifted: list[Tensor] = [part[:, :, row : row + maps.shape[2]] for row, part in enumerate(parts)]
    return reduce(torch.add, shifted)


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
