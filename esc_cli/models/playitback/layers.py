"""PlayItBack's encoders, which read one playback, and the decoder whose latents gather all of them."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from esc_cli.models.body import import_timm, log_level
from esc_cli.models.cnn import MelStem, blocks_of, embedding_layer
from esc_cli.recipe import schema
from esc_cli.recipe.schema import Playback

_PATCH_STRIDE = 4
_HEAD_WIDTH = 64
_FREQUENCIES = 6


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

    def __init__(self, config: schema.Network, bands: int, playbacks: int) -> None:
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


class _Attention(nn.Module):
    """Pre-norm residual attention, to the latents themselves or to other tokens, and a gated feed-forward."""

    def __init__(self, width: int, heads: int, token_width: int | None = None) -> None:
        super().__init__()
        self.heads, inner = heads, heads * _HEAD_WIDTH
        self.norm = nn.LayerNorm(width)
        self.token_norm = nn.LayerNorm(token_width) if token_width else None
        self.query = nn.Linear(width, inner, bias=False)
        self.key_value = nn.Linear(token_width or width, 2 * inner, bias=False)
        self.out = nn.Linear(inner, width)
        self.widen = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 8 * width))
        self.narrow = nn.Linear(4 * width, width)

    def forward(self, latents: Tensor, tokens: Tensor | None = None) -> Tensor:
        normed = self.norm(latents)
        parts = self.query(normed), *self.key_value(self.token_norm(tokens) if self.token_norm else normed).chunk(2, 2)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(query, key, value)
        latents = latents + self.out(attended.transpose(1, 2).flatten(2))
        content, gate = self.widen(latents).chunk(2, 2)
        out: Tensor = latents + self.narrow(content * functional.gelu(gate))
        return out


class Decoder(nn.Module):
    def __init__(self, channels: int, config: Playback) -> None:
        super().__init__()
        heads = max(1, config.width // _HEAD_WIDTH)
        self.start = nn.Parameter(0.02 * torch.randn(1, config.latents, config.width))
        self.playbacks = nn.Parameter(0.02 * torch.randn(config.replays + 1, 1, channels))
        self.cross = _Attention(config.width, heads, channels + 2 * (2 * _FREQUENCIES + 1))
        self.blocks = nn.Sequential(*(_Attention(config.width, heads) for _ in range(config.depth)))
        self.norm = nn.LayerNorm(config.width)

    def forward(self, latents: Tensor, maps: Tensor, playback: int) -> Tensor:
        """[clips, latents, width] after hearing maps [clips, channels, rows, steps]."""
        clips, _, rows, steps = maps.shape
        places = _encoding(rows, maps)[:, None], _encoding(steps, maps)[None]
        parts = maps.permute(0, 2, 3, 1) + self.playbacks[playback], *(p.expand(clips, rows, steps, -1) for p in places)
        out: Tensor = self.blocks(self.cross(latents, torch.cat(parts, 3).flatten(1, 2)))
        return out

    def pooled(self, latents: Tensor) -> Tensor:
        embedding: Tensor = self.norm(latents.mean(1))
        return embedding


def _encoding(size: int, like: Tensor) -> Tensor:
    """[size, 13]: each position from −1 to 1, with its sines and cosines."""
    position = torch.linspace(-1, 1, size, device=like.device)[:, None]
    angles = math.pi * position * torch.linspace(1, 5, _FREQUENCIES, device=like.device)
    return torch.cat([position, angles.sin(), angles.cos()], 1)
