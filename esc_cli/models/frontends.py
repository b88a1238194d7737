"""Front ends: fixed maps from [clips, samples] to features [clips, frames, bands]. Training caches their output."""

import math
import warnings

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from esc_cli.audio.fourier import aliases_of, mel_stages
from esc_cli.errors import EscError, UsageError
from esc_cli.recipe import schema

_LOWEST_BAND = 30 / 16_000  # as a share of the sample rate
_MOST_PHASES = 16


class Waveform(nn.Module):
    """The samples themselves, as frames of one band."""

    bands = frame = hop = 1

    def forward(self, samples: Tensor) -> Tensor:
        return samples[..., None]


class MelPower(nn.Module):
    """Mel power spectrogram of whole frames."""

    first: Tensor
    second: Tensor
    filters: Tensor

    def __init__(self, config: schema.Frontend, sample_rate: int, bandwidth_hz: int) -> None:
        super().__init__()
        self.bands, self.frame, self.hop = config.bands, config.frame, config.hop
        self.phases = math.gcd(self.frame, self.hop, _MOST_PHASES)
        filters = _mel_filters(self.frame // 2 + 1, self.bands, sample_rate, bandwidth_hz).numpy()
        if not filters.any():
            raise UsageError(
                f"A frame of {self.frame} samples hears nothing under {bandwidth_hz:,} Hz. Raise frontend.frame."
            )
        bins, turns = np.flatnonzero(filters.any(1)), 2 * np.pi * np.arange(self.frame) / self.frame
        basis = np.stack([np.cos(np.outer(bins, turns)), np.sin(np.outer(bins, turns))], 1) * np.sin(turns / 2) ** 2
        basis -= basis.mean(2, keepdims=True)  # deaf to a constant offset, which a Hann window leaks into bins 0 and 1
        aliases = np.where(bins > 1, aliases_of(bins / self.frame, self.phases), -1 - bins)
        stages = mel_stages(basis, filters[bins], aliases, self.phases)
        for name, values in stages._asdict().items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        by_phase = samples[:, : samples.shape[1] // self.phases * self.phases].unflatten(1, (-1, self.phases)).mT
        aliased = functional.conv1d(by_phase, self.first, stride=self.hop // self.phases, groups=self.phases)
        parts = self.second @ aliased.unflatten(1, (self.phases, -1, 2)).transpose(1, 2).flatten(2, 3)
        real, imaginary = (parts * parts).chunk(2, 2)
        power: Tensor = (real + imaginary).flatten(1, 2).mT
        return power @ self.filters


Frontend = Waveform | MelPower


def build_frontend(config: schema.Frontend, sample_rate: int, bandwidth_hz: int) -> Frontend:
    return MelPower(config, sample_rate, bandwidth_hz) if config.kind == "mel" else Waveform()


def frame_count(frontend: Frontend, samples: int) -> int:
    return (samples - frontend.frame) // frontend.hop + 1


def _mel_filters(bins: int, bands: int, sample_rate: int, bandwidth_hz: int) -> Tensor:
    try:
        from torchaudio.functional import melscale_fbanks
    except OSError as error:
        raise EscError(
            f"torchaudio does not load beside torch {torch.__version__} ({error}). Install both from one index:\n"
            "  pip install --force-reinstall torch torchaudio\n"
            "or, for a CPU-only build, add --index-url https://download.pytorch.org/whl/cpu\n"
            "To stay on torch 2.11: pip install torchaudio==2.11.0"
        ) from None
    with warnings.catch_warnings(action="ignore"):  # a band narrower than one bin stays empty, harmlessly
        filters: Tensor = melscale_fbanks(bins, _LOWEST_BAND * sample_rate, bandwidth_hz, bands, sample_rate)
    return filters
