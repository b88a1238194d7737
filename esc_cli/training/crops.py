"""Random crops of cached features, stretched in time."""

import torch
from torch import Tensor

from esc_cli.audio.windows import Fill
from esc_cli.training.augment import uniform
from esc_cli.training.features import Features

_LOOPED_SHARE = 0.5  # of short clips under `fill: loop`; the rest stand alone, as events do in a recording


class Cropper:
    def __init__(self, features: Features, frames: int, stretch: float, fill: Fill, device: torch.device) -> None:
        self.stretch, self.fill = stretch, fill
        self.source = features.frames.squeeze(1)  # one band reads much faster as a vector
        self.starts, self.lengths = features.starts.to(device), features.lengths.to(device)
        self.steps = torch.arange(frames, device=device).float()

    def __call__(self, segments: Tensor) -> Tensor:
        """[segments, frames, bands]"""
        positions = self._positions(self.lengths[segments, None, None].float())
        below = positions.floor()
        rows = below.long().add_(self.starts[segments, None])
        if self.source.ndim == 2:
            return self._read(rows)  # interpolating spectra would blur clicks
        first = self._read(rows)
        second = self._read(rows.add_(1).clamp_(max=len(self.source) - 1))
        return first.lerp_(second, positions.sub_(below)[..., None])

    def _positions(self, lengths: Tensor) -> Tensor:
        speed = self.stretch ** uniform(lengths, -1, 1)
        where, span = uniform(lengths, 0, 1), speed * len(self.steps)
        if self.fill == "loop":
            looped = (uniform(lengths, 0, 1) < _LOOPED_SHARE) & (lengths < span)
            positions = where * torch.where(looped, lengths, lengths - span) + speed * self.steps
            positions = torch.where(looped, positions % lengths, positions)
        else:
            positions = torch.addcmul(where * lengths - span / 2, speed, self.steps)
        # Whatever lies outside a segment reads the frame of zeros beside it.
        return positions.clamp_(min=-1).clamp_(max=lengths)[:, 0]

    def _read(self, rows: Tensor) -> Tensor:
        return self.source.index_select(0, rows.flatten().to(self.source.device)).view(*rows.shape, -1).to(rows.device)
