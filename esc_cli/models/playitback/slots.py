"""Two-slot attention, which says where in time a playback is informative.

A slot is a curve over time. The two compete for the encoder's channels, each of which is such a curve too.
"""

import torch
from torch import Tensor, nn

_SLIGHT = 0.1


def _mlp(width: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))


class SlotAttention(nn.Module):
    def __init__(self, channels: int, positions: int, iterations: int) -> None:
        super().__init__()
        self.iterations = iterations
        # A start of its own is what makes the first slot the informative one.
        self.start = nn.Parameter(_SLIGHT * torch.randn(2, positions))
        self.query, self.key, self.value = _mlp(positions), _mlp(positions), _mlp(positions)
        self.update, self.refine = nn.GRUCell(positions, positions), _mlp(positions)
        # Which channel a curve is, so that a slot can claim it wherever in time it peaks.
        self.channels = nn.Parameter(torch.randn(channels, positions))
        for correction in (self.key[-1], self.value[-1], self.refine[-1]):
            for parameter in correction.parameters():
                parameter.detach().mul_(_SLIGHT)

    def forward(self, curves: Tensor) -> Tensor:
        """[clips, channels, positions] to the logarithm of the saliency [clips, positions]."""
        positions = self.start.shape[1]
        keys, values = self.key(curves) + self.channels, self.value(curves) + curves
        slots = self.start.expand(len(curves), -1, -1)
        for _ in range(self.iterations):
            claims = (self.query(slots) @ keys.mT / positions**0.5).softmax(1) + 1e-6
            gathered = claims / claims.sum(2, keepdim=True) @ values
            hidden = self.update(gathered.flatten(0, 1), slots.flatten(0, 1)).view_as(slots)
            # Dense layers know nothing of which position is which, so the gathered curves also pass straight on.
            slots = slots + self.refine(hidden) + gathered
        # The diagonal of the informative slot times the inverse of the other, both taken as logarithms.
        return (slots[:, 0] - slots[:, 1]).log_softmax(1)
