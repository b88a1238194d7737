"""Augmentation of a batch: other microphones, rooms and codecs, as arithmetic on mel power [clips, frames, bands];
and between-class mixing (Eq. 16–17).
"""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from esc_cli.models.body import FLOOR, loudest_frame
from esc_cli.recipe.schema import Augment

_EQUALISER_KNOTS = 5
_REVERB_SECONDS = (0.1, 1.0)  # to decay by 60 dB
_REVERB_DB = (-17, 3)  # the tail against the direct sound
_LOWPASS_FROM = 0.7  # of the bands: about 3.4 kHz of 8
_FLOOR_DB = -80
_FRAME_SECONDS = 0.1  # to the nearest power of two: 2,048 samples at 16 and 20 kHz, 4,096 at 44.1 kHz


def uniform(like: Tensor, low: float, high: float) -> Tensor:
    """A random value for each clip, as [clips, 1, 1]."""
    return like.new_empty(len(like), 1, 1).uniform_(low, high)


def vary_gain(waves: Tensor, most_db: float) -> Tensor:
    """The one change made to waveforms; bodies that read mel power are invariant to level."""
    return waves.mul_(10 ** (uniform(waves, -most_db, most_db) / 20))


def recolour(power: Tensor, config: Augment) -> Tensor:
    """Stretch the frequency axis and apply a smooth random equaliser, as one matrix per clip."""
    bands = torch.arange(power.shape[2], device=power.device)
    sources = (bands * config.warp ** uniform(power, -1, 1)).clamp(max=len(bands) - 1)
    knots = torch.randn(len(power), 1, _EQUALISER_KNOTS, device=power.device) * config.equaliser_db
    gains = 10 ** (functional.interpolate(knots, len(bands), mode="linear", align_corners=True) / 10)
    return power @ ((1 - (bands[:, None] - sources).abs()).clamp(min=0) * gains)


def reverberate(power: Tensor, frame_seconds: float) -> Tensor:
    times = torch.arange(power.shape[1], device=power.device) * frame_seconds
    delays = times[:, None] - times
    # The floor keeps the tail clear of denormal numbers, which are very slow.
    tails = (-13.8 * delays.abs() / uniform(power, *_REVERB_SECONDS)).clamp(min=-28).exp() * (delays > 0)
    level = 10 ** (uniform(power, *_REVERB_DB) / 10)
    return power + tails @ power * (level / tails[:, :, :1].sum(1, keepdim=True))


def add_noise(power: Tensor, noise: Tensor, range_db: tuple[float, float]) -> Tensor:
    level = 10 ** (uniform(power, *sorted(range_db)) / 10)
    return power + noise * (level * loudest_frame(power) / loudest_frame(noise))


def lowpass(power: Tensor) -> Tensor:
    """Lose the top bands, as a codec or a low sample rate does."""
    position = torch.linspace(0, 1, power.shape[2], device=power.device)
    lost = ((position - uniform(power, _LOWPASS_FROM, 1)) * 20).clamp(0, 1)
    return power * 10 ** (-6 * lost)


def mask(power: Tensor, widest: float) -> Tensor:
    """Flatten a random stretch of frames, and one of bands, to the clip's mean level."""

    def stretch(size: int) -> Tensor:
        width = uniform(power, 0, widest)
        start = uniform(power, 0, 1) * (1 - width)
        position = torch.arange(size, device=power.device) / size
        return (position >= start) & (position < start + width)

    mean = (power + loudest_frame(power) * FLOOR).log().mean((1, 2), keepdim=True).exp()
    return torch.where(stretch(power.shape[1]).mT | stretch(power.shape[2]), mean, power)


def vary_contrast(power: Tensor, spread: float) -> Tensor:
    """Compress or expand the dynamic range, as automatic gain control and mastering do."""
    return (power / loudest_frame(power)).clamp(min=1e-12) ** uniform(power, 1 - spread, 1 + spread)


def a_weighting_db(hz: Tensor) -> Tensor:
    squared = hz.double().clamp(min=1) ** 2
    poles = (squared + 12194**2) * (squared + 20.6**2) * ((squared + 107.7**2) * (squared + 737.9**2)).sqrt()
    return (2 + 20 * (12194**2 * squared**2 / poles).log10()).clamp(min=_FLOOR_DB).float()


def peak_gain_db(waves: Tensor, rate: int) -> Tensor:
    """G of Eq. 17 for each of [clips, samples]: the A-weighted energy of its loudest frame."""
    frame = min(2 ** round(math.log2(_FRAME_SECONDS * rate)), waves.shape[1])
    window, weights = _analysis(frame, rate, waves.device)
    spectra = torch.fft.rfft(waves.unfold(1, frame, frame // 2) * window)
    energy = torch.view_as_real(spectra).flatten(2).square_() @ weights
    return (10 * energy.amax(1).log10()).clamp(min=_FLOOR_DB)


@cache
def _analysis(frame: int, rate: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The window, and a weight for each bin's real and imaginary part. Kept, as a copy to a GPU would stall it."""
    weights = 10 ** (a_weighting_db(torch.fft.rfftfreq(frame, 1 / rate)) / 10)
    return torch.hann_window(frame, device=device), weights.repeat_interleave(2).to(device)


def amplitude_share(ratio: Tensor, first_db: Tensor, second_db: Tensor) -> Tensor:
    """p of Eq. 17, multiplied through by r so that r = 0 is no special case."""
    return ratio / (ratio + 10 ** ((first_db - second_db) / 20) * (1 - ratio))


def mix_waves(first: Tensor, second: Tensor, ratio: Tensor, rate: int) -> Tensor:
    """Eq. 16 on [clips, samples], so that the two are heard in the ratio r : 1 − r."""
    share = amplitude_share(ratio, peak_gain_db(first, rate), peak_gain_db(second, rate))[:, None]
    return torch.lerp(second, first, share) / (share**2 + (1 - share) ** 2).sqrt()


def mix_powers(first: Tensor, second: Tensor, ratio: Tensor) -> Tensor:
    """Eq. 16 on mel power [clips, frames, bands] of equal level: unrelated sounds add in power."""
    return torch.lerp(second, first, (ratio**2 / (ratio**2 + (1 - ratio) ** 2))[:, None, None])
