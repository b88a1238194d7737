"""Strong labels for weakly labelled clips: short events laid over background, and what each frame of a mixture holds.

Sound is mel power [clips, frames, bands], on the scale where its whole clip's loudest frame is 1.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from esc_cli.training.augment import uniform

_EVENT_SECONDS = (0.3, 2.5)
_EVENT_DB, _BACKGROUND_DB = (-10, 0), (-42, -6)
_FADE_FRAMES = 3
_ACTIVE_DB = (-25, -10)  # a sound counts down to halfway between its peak and its floor, within these bounds
_MASKED_DB = -6  # against the background
_RAMP_DB = 6


def cut_event(power: Tensor, place: Tensor, frame_seconds: float) -> Tensor:
    """A stretch of random length around the loudest frame, moved to `place`: a share of the way, as [clips, 1, 1]."""
    frames = power.shape[1]
    length = uniform(power, *(math.log(seconds / frame_seconds) for seconds in _EVENT_SECONDS)).exp()
    offsets = torch.arange(frames, device=power.device)[:, None] - (place * frames).floor()
    sources = power.sum(2, keepdim=True).argmax(1, keepdim=True) + offsets.long()
    before = length * uniform(power, 0.1, 0.5)
    fade = (torch.minimum(offsets + before, length - before - offsets) / _FADE_FRAMES).clamp(0, 1)
    gain = fade * (sources >= 0) * (sources < frames) * 10 ** (uniform(power, *_EVENT_DB) / 10)
    return power.gather(1, sources.clamp(0, frames - 1).expand_as(power)) * gain


def lay_scenes(
    background: Tensor, sounds: Sequence[tuple[Tensor, Tensor]], frame_seconds: float, steps: int
) -> tuple[Tensor, Tensor]:
    """Events cut from each (power, targets), over background. Returns the scenes, and targets as `timed` does."""
    background = background * 10 ** (uniform(background, *_BACKGROUND_DB) / 10)
    place, events = uniform(background, 0, 1), []
    for power, targets in sounds:
        events.append((cut_event(power, place, frame_seconds), targets))
        place = (place + uniform(background, 0.25, 0.75)) % 1
    by_step = frame_targets(events, steps, background)
    peaks = by_step.amax(1)
    return sum((power for power, _ in events), background), timed(peaks / peaks.sum(1, True).clamp(min=1), by_step)


def timed(soft_targets: Tensor, by_step: Tensor) -> Tensor:
    """[clips, 1 + steps, classes]: the whole window's targets, then each step's."""
    return torch.cat([soft_targets[:, None], by_step], 1)


def frame_targets(
    sounds: Sequence[tuple[Tensor, Tensor]], steps: int, background: Tensor | None = None, gains: Tensor | None = None
) -> Tensor:
    """[clips, steps, classes]. A step is shared, by amplitude, among the sounds that are active in it.

    `gains` [sounds, clips] are their amplitudes in the mixture.
    """
    levels = torch.stack([_decibels(power) for power, _ in sounds])  # [sounds, clips, frames]
    # A crop may have missed its clip's loud part.
    peak, floor = levels.amax(2, keepdim=True).clamp(min=-15), levels.quantile(0.1, 2, keepdim=True)
    limit = peak + ((floor - peak) / 2).clamp(*_ACTIVE_DB)
    if background is not None:
        limit = torch.maximum(limit, _decibels(background).median(1, keepdim=True).values + _MASKED_DB + _RAMP_DB)
    levels = functional.adaptive_max_pool1d(levels, steps)
    active = ((levels - limit) / _RAMP_DB + 1).clamp(0, 1)
    weights = active * 10 ** (levels / 20) * (1 if gains is None else gains[..., None])
    shares = weights / weights.sum(0).clamp(min=1e-12) * active.amax(0)
    return torch.einsum("scn,sck->cnk", shares, torch.stack([targets for _, targets in sounds]))


def _decibels(power: Tensor) -> Tensor:
    return 10 * (power.sum(2) + 1e-12).log10()
