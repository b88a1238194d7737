"""Between-class mixing (Eq. 16–17), a batch at a time."""

import math
from functools import cache

import torch
from torch import Tensor

_FLOOR_DB = -80
_FRAME_SECONDS = 0.1  # to the nearest power of two: 2,048 samples at 16 and 20 kHz, 4,096 at 44.1 kHz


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
