"""The decoder: latents that query each playback in turn, and so carry what earlier ones held."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from esc_cli.recipe.schema import Playback

_HEAD_WIDTH = 64
_FREQUENCIES = 6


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
