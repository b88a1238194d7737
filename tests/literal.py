"""Eq. 1–14 of the PTFMSAN paper as written: every basis kernel makes its own map, and maps are summed.

This is the oracle for the folded layers, and the baseline in `benchmarks/`. It borrows the folded layer's
parameters, so that gradients can be compared, and none of its code.
"""

import torch
from torch import nn
from torch.nn import functional

from esc_cli.models.dynamic import ClassicAttention, DynamicConv, ImprovedAttention

FREQUENCY, TIME = 2, 3


def attention_weights(attention, maps, axis):
    """[clips, kernels, bands or 1, frames or 1]"""
    other = TIME if axis == FREQUENCY else FREQUENCY
    if isinstance(attention, ClassicAttention):
        return attention.dense(attention.reduce(maps.mean((2, 3))).relu()).softmax(1)[..., None, None]
    profile = maps.mean(other)  # Eq. 1, 7
    if isinstance(attention, ImprovedAttention):
        local = attention.norm(attention.reduce(attention.local(profile))).relu()  # Eq. 2, 8
        return attention.dense(local.mean(2)).softmax(1)[..., None, None]  # Eq. 3–4, 9–10
    scores = attention.dense(attention.norm(attention.local(profile)).relu())
    return (scores / 31).softmax(1).unsqueeze(other)


class LiteralConv(nn.Module):
    def __init__(self, folded):
        super().__init__()
        self.layer = folded

    def branch(self, maps, index):
        """FMSA or TMSA."""
        layer, branches = self.layer, len(self.layer.axes)
        scales = []
        if layer.points is not None:
            scales.append(functional.conv2d(maps, layer.points.chunk(branches)[index][..., None, None]))
        for scale, basis in enumerate(layer.bases):
            weights = attention_weights(layer.attentions[scale * branches + index], maps, layer.axes[index])
            kernels = basis.chunk(branches)[index].permute(0, 3, 1, 2).contiguous()
            every = functional.conv2d(maps, kernels, padding="same")  # Eq. 5, 11
            scales.append((every.unflatten(1, (weights.shape[1], -1)) * weights[:, :, None]).sum(1))  # Eq. 6, 12
        return torch.cat(scales, 1)

    def forward(self, maps):
        layer = self.layer
        if len(layer.axes) == 1:
            return self.branch(maps, 0)
        alpha = [1 / 3] * 3 if layer.alpha_logits is None else layer.alpha_logits.softmax(0)  # Eq. 14
        shortcut = functional.conv2d(maps, layer.shortcut[..., None, None])
        return alpha[0] * self.branch(maps, 0) + alpha[1] * self.branch(maps, 1) + alpha[2] * shortcut  # Eq. 13


def make_literal(network):
    """Swap every folded layer for its literal form, in place, in torch's default memory layout."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, DynamicConv):
                setattr(parent, name, LiteralConv(child))
    return network.to(memory_format=torch.contiguous_format)
