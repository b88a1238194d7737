"""Choosing segments by two-slot attention, and replaying them at a size that never depends on the data.

A slot is a curve over time. The two compete for the encoder's channels, each of which is such a curve too.
A playback is known by its `times` [clips, frames]: where in the front end's frames each of its own lies.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_SLIGHT = 0.1
_FLAT = 1e-4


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


def stretched(curve: Tensor, length: int) -> Tensor:
    """[clips, rows, steps] to [clips, rows, length]."""
    return functional.interpolate(curve, length, mode="linear")


def kept_frames(saliency: Tensor, fewest: int = 1) -> Tensor:
    """Ones where a curve [clips, frames] is above its mean or among its `fewest` highest; all ones where it is flat."""
    highest = saliency.topk(fewest).values
    is_flat = highest[:, :1] - saliency.amin(1, keepdim=True) < _FLAT
    return ((saliency > saliency.mean(1, keepdim=True)) | (saliency >= highest[:, -1:]) | is_flat).float()


def replay(times: Tensor, step: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """Join the kept frames in order, and spread them over as many frames as before.

    `step` [clips, 1] is the time from one frame to the next. Returns the new times and step.
    """
    # Kept frames move to the front, and the others to the back.
    places = torch.where(kept > 0, kept.cumsum(1) - 1, kept.shape[1] - (1 - kept).cumsum(1))
    joined = times.scatter(1, places.long(), times)
    share = kept.mean(1, keepdim=True)
    wanted = (torch.arange(kept.shape[1], device=kept.device) + 0.5) * share  # counted in kept frames
    return joined.gather(1, wanted.long()) + (wanted - wanted.floor() - 0.5) * step, step * share


def listen(power: Tensor, times: Tensor, hop: float) -> Tensor:
    """The frames at `times` of the analysis whose hop is `hop` times that of `power` [clips, frames, bands]."""
    clips, frames, bands = power.shape
    at = ((times / hop).round() * hop).clamp(0, frames - 1)
    below = at.floor().clamp(max=frames - 2)
    rows = (below.long() + frames * torch.arange(clips, device=power.device)[:, None]).flatten()
    first, second = (power.flatten(0, 1).index_select(0, row).view(clips, -1, bands) for row in (rows, rows + 1))
    weight = (at - below)[..., None]
    # Not `lerp`, whose difference can round a faint band beside a loud one below zero.
    return first * (1 - weight) + second * weight
