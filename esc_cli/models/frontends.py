"""Front ends: fixed maps from [clips, samples] to features [clips, frames, bands]. Training caches their output."""

import math
import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional

from esc_cli.errors import EscError
from esc_cli.recipe import schema

_LOWEST_BAND = 30 / 16_000  # as a share of the sample rate


class Waveform(nn.Module):
    """The samples themselves, as frames of one band."""

    bands = frame = hop = 1

    def forward(self, samples: Tensor) -> Tensor:
        return samples[..., None]


class MelPower(nn.Module):
    """Mel power spectrogram of whole frames. The DFT is a matrix product, which onnxruntime runs fast and exactly."""

    basis: Tensor
    filters: Tensor

    def __init__(self, config: schema.Frontend, sample_rate: int, bandwidth_hz: int) -> None:
        super().__init__()
        self.bands, self.frame, self.hop = config.bands, config.frame, config.hop
        bins = self.frame // 2 + 1
        filters = _mel_filters(bins, self.bands, sample_rate, bandwidth_hz)
        used = filters.any(1)
        angles = torch.outer(torch.arange(bins)[used].double(), torch.arange(self.frame)) * (2 * math.pi / self.frame)
        basis = torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(self.frame, dtype=torch.float64)
        basis -= basis.mean(1, keepdim=True)  # deaf to a constant offset
        self.register_buffer("basis", basis.float()[:, None], persistent=False)
        self.register_buffer("filters", filters[used], persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        parts = functional.conv1d(samples[:, None], self.basis, stride=self.hop)
        real, imaginary = (parts * parts).chunk(2, 1)
        return (real + imaginary).mT @ self.filters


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
