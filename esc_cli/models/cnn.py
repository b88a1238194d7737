"""The convolutional body: PTFMSAN, CNN8 and the log-mel networks are all this one network.

    stem     learned from the waveform (TFC), or a strided convolution over log-mel
    blocks   a first layer (PTFMSA, another dynamic layer, or a 3×3), a 3×3 and a 2×2 pool
    tail     ACDNet's, or a wide embedding, as its mean plus its peak over time

Maps are [clips, channels, bands, frames], channels last in memory. Pooling comes before ReLU, with
which it commutes, so that ReLU sees a quarter of the values.
"""

import math

import torch
from torch import Tensor, nn

from esc_cli.models.body import Body, log_level
from esc_cli.models.dynamic import GatedLinearUnit, dynamic_layer
from esc_cli.recipe import schema
from esc_cli.runtime import FRAME_EMBEDDINGS
from esc_cli.tasks import Task

TFC_BANDS = 64
MEL_STRIDE = (3, 4)  # bands, frames

_NEIGHBOURS = 9
_ALIKE = (0.6, 0.85)  # the cosines between which two frames go from unrelated to one sound


def _conv(inputs: int, outputs: int, size: tuple[int, int] = (3, 3), stride: int = 1, pad: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, size, stride, pad, bias=False)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return conv


def _norm_relu(channels: int, pool: tuple[int, int] | None = None) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm2d(channels), *([nn.MaxPool2d(pool)] if pool else []), nn.ReLU(inplace=True))


class TimeFrequencyConversion(nn.Module):
    """TFC: two 1-D convolutions whose 64 channels, pooled to 10 ms, become the frequency axis."""

    def __init__(self, width: int, sample_rate: int) -> None:
        super().__init__()
        self.bands = TFC_BANDS // 2
        self.filters = nn.Sequential(
            _conv(1, 8, (1, 9), stride=2, pad=0),
            _norm_relu(8),
            _conv(8, TFC_BANDS, (1, 5), stride=2, pad=0),
            _norm_relu(TFC_BANDS, pool=(1, sample_rate // 400)),
        )
        self.image = nn.Sequential(_conv(1, width), _norm_relu(width, pool=(2, 2)))

    def forward(self, features: Tensor) -> Tensor:
        bands = self.filters(features[:, None].permute(0, 3, 1, 2))
        maps: Tensor = self.image(bands.transpose(1, 2).contiguous())
        return maps


class MelStem(nn.Module):
    """A strided convolution over log-mel and three views of its contrast.

    Stride makes a fine spectrogram affordable. The views saturate, which keeps the faint flutter and tones
    that tell steady sounds apart, and that a linear stem would average away.
    """

    def __init__(self, width: int, bands: int, is_local: bool = False) -> None:
        """`is_local` contrasts each level with its frame's mean, not its band's, which the whole window decides."""
        super().__init__()
        self.is_local = is_local
        self.bands = math.ceil(bands / MEL_STRIDE[0])
        size = (2 * MEL_STRIDE[0] + 1, 2 * MEL_STRIDE[1] + 1)
        self.conv = nn.Conv2d(4, width, size, MEL_STRIDE, MEL_STRIDE, bias=False)
        # A sound shifted in frequency is another sound, so each band is told where it lies.
        self.position = nn.Parameter(torch.zeros(width, self.bands, 1))
        self.norm = _norm_relu(width)

    def forward(self, features: Tensor) -> Tensor:
        levels = log_level(features)
        with torch.autocast(levels.device.type, enabled=False):  # these are small differences of large values
            usual = levels.mean(2 if self.is_local else 3, keepdim=True)
            contrasts = (
                5 * (levels - usual),
                10 * (levels - _local_mean(levels, (_NEIGHBOURS, 1))),
                10 * (levels - _local_mean(levels, (1, _NEIGHBOURS))),
            )
        views = torch.cat([levels, *(contrast.clamp_(-2, 2) for contrast in contrasts)], 1)
        maps = self.conv(views.contiguous(memory_format=torch.channels_last))
        # Added in memory order, which is several times faster.
        placed = maps.permute(0, 2, 3, 1) + self.position.permute(1, 2, 0).to(maps.dtype).contiguous()
        normed: Tensor = self.norm(placed.permute(0, 3, 1, 2))
        return normed


def _local_mean(levels: Tensor, size: tuple[int, int]) -> Tensor:
    """Over neighbouring bands or frames. Clips stand in for channels, which pooling runs through fastest."""
    # Not `transpose`, which onnxruntime would carry out although one side is 1.
    swapped = levels.squeeze(1).unsqueeze(0).contiguous(memory_format=torch.channels_last)
    padding = (size[0] // 2, size[1] // 2)
    return nn.functional.avg_pool2d(swapped, size, 1, padding, count_include_pad=False).squeeze(0).unsqueeze(1)


class SqueezeExcite(nn.Module):
    """Scales each channel by what the whole window holds."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Conv2d(channels, channels // 4, 1), nn.ReLU(), nn.Conv2d(channels // 4, channels, 1), nn.Sigmoid()
        )

    def forward(self, maps: Tensor) -> Tensor:
        gate: Tensor = self.gate(maps.mean((2, 3), keepdim=True))
        return maps * gate


class Block(nn.Module):
    """The paper's HLFE block or, as `residual`, one that pools first and so costs far less."""

    def __init__(self, inputs: int, outputs: int, config: schema.Network, dynamic: bool, pool: tuple[int, int]) -> None:
        super().__init__()
        self.residual = config.block == "residual"
        self.first = dynamic_layer(inputs, outputs, config.dynamic) if dynamic else _conv(inputs, outputs)
        gated = dynamic and config.dynamic.activation == "glu"
        self.activate = nn.Sequential(
            nn.MaxPool2d(pool) if self.residual else nn.Identity(),
            nn.BatchNorm2d(outputs),
            GatedLinearUnit(outputs) if gated else nn.ReLU(inplace=True),
        )
        self.second = nn.Sequential(_conv(outputs, outputs), _norm_relu(outputs, None if self.residual else pool))
        self.excite = SqueezeExcite(outputs) if self.residual else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.activate(self.first(maps))
        out: Tensor = self.excite(maps + self.second(maps)) if self.residual else self.second(maps)
        return out


def blocks_of(config: schema.Network, bands: int) -> nn.Sequential:
    blocks, widths = nn.Sequential(), (config.stem, *config.widths)
    for number in range(1, len(widths)):
        pool = (min(2, bands), 2)
        blocks.append(Block(widths[number - 1], widths[number], config, number in config.dynamic_blocks, pool))
        bands //= pool[0]
    if config.block == "residual":
        # Under BatchNorm, smaller weights learn faster, which short schedules need.
        for module in blocks.modules():
            if isinstance(module, nn.Conv2d):
                module.reset_parameters()
    return blocks


def embedding_layer(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_conv(inputs, outputs, (1, 1), pad=0), _norm_relu(outputs))


class ConvNet(Body):
    is_small = True

    def __init__(self, recipe: schema.TrainRecipe, sample_rate: int, outputs: int) -> None:
        config, is_mel = recipe.network, recipe.frontend.kind == "mel"
        super().__init__(config.embedding or outputs, outputs)
        self.stem = (
            MelStem(config.stem, recipe.frontend.bands) if is_mel else TimeFrequencyConversion(config.stem, sample_rate)
        )
        self.blocks = blocks_of(config, self.stem.bands)
        self.pools_peak = config.embedding is not None
        dropout = nn.Dropout(config.dropout)
        if config.embedding:
            self.tail = embedding_layer(config.widths[-1], config.embedding)
            self.dropout: nn.Module = dropout
        else:
            self.tail = nn.Sequential(dropout, *embedding_layer(config.widths[-1], outputs))
            self.dropout = nn.Identity()
            self.class_layers = ("classifier.", "tail.")

    def embed(self, features: Tensor) -> Tensor:
        return self._pooled(self._frames(features))

    def explain(self, features: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        frames = self._frames(features)
        is_timed = self.pools_peak and isinstance(self.stem, MelStem)
        return self._pooled(frames), {FRAME_EMBEDDINGS: self.dropout(_pool_alike(frames.mT))} if is_timed else {}

    def loss(self, features: Tensor, soft_targets: Tensor, task: Task) -> Tensor:
        if soft_targets.ndim == 2:
            return super().loss(features, soft_targets, task)
        embedding, extras = self.explain(features)
        by_step = self.classifier(extras[FRAME_EMBEDDINGS]).flatten(0, 1).float()
        whole = task.loss(self.classifier(embedding).float(), soft_targets[:, 0])
        return whole + task.loss(by_step, soft_targets[:, 1:].flatten(0, 1))

    def _frames(self, features: Tensor) -> Tensor:
        """[clips, channels, steps]"""
        maps: Tensor = self.tail(self.blocks(self.stem(features)))
        return maps.mean(2)

    def _pooled(self, frames: Tensor) -> Tensor:
        embedding: Tensor = self.dropout(frames.mean(2) + frames.amax(2) if self.pools_peak else frames.mean(2))
        return embedding


def _pool_alike(frames: Tensor) -> Tensor:
    """Each of [clips, steps, channels] as the window's embedding would be of only the frames that resemble it.

    A steady sound then gathers the whole window's evidence, while a short event stays apart from its neighbours.
    """
    unit = nn.functional.normalize(frames, dim=2, eps=1e-6)
    alike = ((unit @ unit.mT - _ALIKE[0]) / (_ALIKE[1] - _ALIKE[0])).clamp(0, 1)
    mean = alike @ frames / alike.sum(2, keepdim=True).clamp(min=1)
    return mean + (alike[..., None] * frames[:, None]).amax(2)
