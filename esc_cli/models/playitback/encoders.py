"""One encoder hears every playback: mel power [clips, frames, bands] to maps [clips, channels, rows, steps]."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from esc_cli.models.backbone import import_timm
from esc_cli.models.body import log_level
from esc_cli.models.cnn import MelStem, blocks_of, embedding_layer
from esc_cli.recipe import schema

_PATCH_STRIDE = 4


class _NormPerPlayback(nn.Module):
    """Slowed sound has other statistics, which one BatchNorm would learn apart but remember as one."""

    def __init__(self, channels: int, playbacks: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for _ in range(playbacks))
        self.playback = 0

    def forward(self, maps: Tensor) -> Tensor:
        normed: Tensor = self.norms[self.playback](maps)
        return normed


class ConvEncoder(nn.Module):
    """The log-mel network of `quick`, up to its pooling."""

    def __init__(self, config: schema.Model, bands: int, playbacks: int) -> None:
        super().__init__()
        self.channels = config.embedding or config.widths[-1]
        stem = MelStem(config.stem, bands, is_local=True)  # or every moment would know the class, and none stand out
        self.layers = nn.Sequential(
            stem, blocks_of(config, stem.bands), embedding_layer(config.widths[-1], self.channels)
        )
        for parent in list(self.modules()):
            for name, child in parent.named_children():
                if isinstance(child, nn.BatchNorm2d):
                    setattr(parent, name, _NormPerPlayback(child.num_features, playbacks))
        self._norms = [module for module in self.modules() if isinstance(module, _NormPerPlayback)]

    def forward(self, power: Tensor, playback: int) -> Tensor:
        for norm in self._norms:
            norm.playback = playback
        maps: Tensor = self.layers(power)
        return maps


class MViTEncoder(nn.Module):
    """MViTv2 with an encoding for each patch's time and frequency, in place of its square relative ones."""

    def __init__(self, name: str, bands: int, frames: int) -> None:
        super().__init__()
        mvit = import_timm().models.mvitv2
        self.network = mvit.MultiScaleVit(
            replace(mvit.model_cfgs[name], rel_pos_type=""),
            img_size=(bands, frames),
            in_chans=1,
            num_classes=0,
            drop_path_rate=0.3 if name == "mvitv2_base" else 0.1,
        )
        self.channels, width = self.network.num_features, self.network.patch_embed.proj.out_channels
        rows, steps = (math.ceil(size / _PATCH_STRIDE) for size in (bands, frames))
        self.frequency = nn.Parameter(0.02 * torch.randn(rows, 1, width))
        self.time = nn.Parameter(0.02 * torch.randn(1, steps, width))

    def forward(self, power: Tensor, playback: int) -> Tensor:
        tokens, size = self.network.patch_embed(log_level(power))
        tokens = tokens + (self.frequency + self.time[:, : size[1]]).flatten(0, 1)
        for stage in self.network.stages:
            tokens, size = stage(tokens, size)
        maps: Tensor = self.network.norm(tokens).mT.unflatten(2, size)
        return maps
