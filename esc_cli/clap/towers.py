"""CLAP's two towers as ONNX graphs, from a checkpoint's weights.

The audio tower is a Swin transformer. It folds 10 s of log-mel into an image of four stacked strips. Two strips hear
5 s for half of the work, and are as accurate, so the number of strips is a parameter here.
"""

import math
from collections.abc import Callable

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from transformers import ClapAudioConfig, ClapFeatureExtractor, ClapTextConfig

from esc_cli.audio.fourier import aliases_of, mel_stages
from esc_cli.graph import Graph

SAMPLE_RATE = 32_000  # CLAP's own is 48 kHz, but its bands end at 14 kHz, so the same frames cost less here
PEAK = 0.5  # of every window, as CLAP is not deaf to level

_MOST_PHASES = 32
_NOISE_FLOOR = 2.0**-30 / 12  # the power of 16-bit rounding, so that empty bands read alike however they came about

Array = NDArray[np.float32]


class _Tower(Graph):
    def __init__(self, name: str, weight: Callable[[str], Array], epsilon: float) -> None:
        super().__init__(name)
        self._weight, self.epsilon, self.parameters = weight, epsilon, 0

    def weight(self, name: str) -> Array:
        values = self._weight(name)
        self.parameters += values.size
        return values

    def linear(self, x: str, name: str, scale: float = 1.0) -> str:
        weight, bias = (scale * self.weight(f"{name}.{part}") for part in ("weight", "bias"))
        return self.Add(self.MatMul(x, weight.T), bias)

    def norm(self, x: str, name: str) -> str:
        return self.LayerNormalization(
            x, self.weight(f"{name}.weight"), self.weight(f"{name}.bias"), epsilon=self.epsilon
        )

    def attention(self, x: str, layer: str, heads: int, bias: Array | None = None) -> str:
        """Within each group of [groups, tokens, channels]."""
        name = f"{layer}.attention.self"
        size = len(self._weight(f"{name}.query.bias")) // heads
        query, key, value = (
            self.Transpose(self.Reshape(self.linear(x, f"{name}.{part}", scale), [0, 0, heads, size]), perm=order)
            for part, scale, order in (
                ("query", size**-0.5, [0, 2, 1, 3]),
                ("key", 1.0, [0, 2, 3, 1]),
                ("value", 1.0, [0, 2, 1, 3]),
            )
        )
        logits = self.MatMul(query, key)
        mixed = self.MatMul(self.Softmax(logits if bias is None else self.Add(logits, bias)), value)
        joined = self.Reshape(self.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, heads * size])
        return self.linear(joined, f"{layer}.attention.output.dense")

    def feed_forward(self, x: str, layer: str) -> str:
        return self.linear(self.Gelu(self.linear(x, f"{layer}.intermediate.dense")), f"{layer}.output.dense")

    def project(self, x: str, name: str) -> str:
        """Into the space that sound and text share, at unit length."""
        return self.LpNormalization(self.linear(self.Relu(self.linear(x, f"{name}.linear1")), f"{name}.linear2"))


def text_tower(weight: Callable[[str], Array], config: ClapTextConfig) -> onnx.ModelProto:
    """RoBERTa: `tokens` [1, length] to `embedding` [1, projection]."""
    tower, name = _Tower("text", weight, config.layer_norm_eps), "text_model.embeddings"
    tokens = tower.input("tokens", [1, "length"], onnx.TensorProto.INT64)
    first = (config.pad_token_id or 0) + 1
    positions = weight(f"{name}.position_embeddings.weight")[first:] + weight(f"{name}.token_type_embeddings.weight")[0]
    words = tower.Gather(weight(f"{name}.word_embeddings.weight"), tokens)
    x = tower.norm(tower.Add(words, tower.Slice(positions, [0], tower.Shape(tokens, start=1))), f"{name}.LayerNorm")
    for layer in (f"text_model.encoder.layer.{index}" for index in range(config.num_hidden_layers)):
        attended = tower.attention(x, layer, config.num_attention_heads)
        x = tower.norm(tower.Add(x, attended), f"{layer}.attention.output.LayerNorm")
        x = tower.norm(tower.Add(x, tower.feed_forward(x, layer)), f"{layer}.output.LayerNorm")
    pooled = tower.Tanh(tower.linear(tower.Gather(x, 0, axis=1), "text_model.pooler.dense"))
    tower.output("embedding", tower.project(pooled, "text_projection"), [1, config.projection_dim])
    return tower.model()


def audio_tower(
    weight: Callable[[str], Array], config: ClapAudioConfig, extractor: ClapFeatureExtractor, strips: int
) -> onnx.ModelProto:
    """`waveform` [1, samples] to `embedding` [1, dimensions] and `frame_embeddings` [1, frames, dimensions].

    An embedding is the tower's pooled output, followed by its projection into the space that text shares.
    """
    tower, name = _Tower("audio", weight, config.layer_norm_eps), "audio_model.audio_encoder"
    side, bands, patch = config.spec_size, config.num_mel_bins, config.patch_size
    samples = extractor.max_length_s * SAMPLE_RATE * strips * bands // side
    levels = _log_mel(tower, tower.input("waveform", [1, samples]), samples, strips * side, extractor)
    statistics = (
        tower.weight(f"{name}.batch_norm.{part}") for part in ("weight", "bias", "running_mean", "running_var")
    )
    folded = tower.Reshape(tower.BatchNormalization(levels, *statistics), [bands, strips, side])
    image = tower.Reshape(tower.Transpose(folded, perm=[1, 0, 2]), [1, 1, strips * bands, side])
    kernel, bias = (tower.weight(f"{name}.patch_embed.proj.{part}") for part in ("weight", "bias"))
    patches = tower.Reshape(tower.Conv(image, kernel, bias, strides=[patch, patch]), [len(bias), -1])
    x = tower.norm(tower.Transpose(patches), f"{name}.patch_embed.norm")

    # Tokens stay a flat list. `rows` says where in it each place of the image lies, so a new grouping is one Gather.
    rows: NDArray[np.int64] = np.arange(strips * bands * side // patch**2).reshape(-1, side // patch)
    channels = len(bias)
    for stage, (depth, heads) in enumerate(zip(config.depths, config.num_attention_heads, strict=True)):
        for block in range(depth):
            layer = f"{name}.layers.{stage}.blocks.{block}"
            shift = config.window_size // 2 if block % 2 and rows.shape[1] > config.window_size else 0
            table = tower.weight(f"{layer}.attention.self.relative_position_bias_table")
            places, bias = _attention_windows(rows.shape, config.window_size, shift, table)
            x = tower.Gather(tower.Reshape(x, [-1, channels]), rows.ravel()[places])
            rows = places.ravel().argsort().reshape(rows.shape)
            x = tower.Add(x, tower.attention(tower.norm(x, f"{layer}.layernorm_before"), layer, heads, bias))
            x = tower.Add(x, tower.feed_forward(tower.norm(x, f"{layer}.layernorm_after"), layer))
        x = tower.Reshape(x, [-1, channels])
        if stage < len(config.depths) - 1:
            fours = np.stack([rows[down::2, across::2] for across in (0, 1) for down in (0, 1)], -1)
            merged = tower.Reshape(tower.Gather(x, fours), [-1, 4 * channels])
            layer = f"{name}.layers.{stage}.downsample"
            x = tower.MatMul(tower.norm(merged, f"{layer}.norm"), tower.weight(f"{layer}.reduction.weight").T)
            rows, channels = np.arange(rows.size // 4).reshape(fours.shape[:2]), 2 * channels

    by_time = rows.reshape(strips, -1, rows.shape[1]).transpose(0, 2, 1).reshape(strips * rows.shape[1], -1)
    frames = tower.ReduceMean(tower.Gather(tower.norm(x, f"{name}.norm"), by_time), [1], keepdims=0)
    pooled = tower.Concat(tower.ReduceMean(frames, [0]), frames, axis=0)
    both = tower.Concat(pooled, tower.project(pooled, "audio_projection"), axis=1)
    size = channels + config.projection_dim
    tower.output("embedding", tower.Gather(both, [0]), [1, size])
    tower.output("frame_embeddings", tower.Gather(both, [np.arange(len(by_time)) + 1]), [1, len(by_time), size])
    facts = {"sample_rate": SAMPLE_RATE, "bandwidth_hz": SAMPLE_RATE // 2, "parameters": tower.parameters}
    return tower.model({key: str(value) for key, value in facts.items()})


def _log_mel(graph: Graph, waveform: str, samples: int, width: int, extractor: ClapFeatureExtractor) -> str:
    """[1, bands, width] in decibels: CLAP's frames and frequencies, taken from sound at SAMPLE_RATE."""
    filters = extractor.mel_filters if extractor.truncation == "fusion" else extractor.mel_filters_slaney
    ratio = extractor.sampling_rate / SAMPLE_RATE
    bins, frame = np.flatnonzero(filters.any(1)), extractor.fft_window_size / ratio
    hop, half = round(extractor.hop_length / ratio), int(frame / 2)
    turns = np.arange(-half, half + 1) / frame
    hann, angles = np.cos(np.pi * turns) ** 2, 2 * np.pi * np.outer(bins, turns)
    basis, phases = np.stack([np.cos(angles), np.sin(angles)], 1) * hann * ratio, math.gcd(hop, _MOST_PHASES)
    stages, count = mel_stages(basis, filters[bins], aliases_of(bins / frame, phases), phases), samples // hop + 1

    peak = graph.Max(graph.ReduceMax(graph.Abs(waveform)), 1e-9)
    after = stages.first.shape[2] * phases - half - samples % hop
    padded = graph.Pad(graph.Mul(waveform, graph.Div(PEAK, peak)), [0, half, 0, after], mode="reflect")
    by_phase = graph.Transpose(graph.Reshape(padded, [1, -1, phases]), perm=[0, 2, 1])
    aliased = graph.Conv(by_phase, stages.first, group=phases, strides=[hop // phases])
    aliased = graph.Reshape(aliased, [phases, -1, 2 * count])
    parts = graph.MatMul(
        stages.second, graph.Reshape(graph.Transpose(aliased, perm=[1, 0, 2]), [-1, 2 * phases, count])
    )
    squares = graph.Reshape(graph.Mul(parts, parts), [len(stages.second), 2, -1])
    power = graph.MatMul(stages.filters.T, graph.Reshape(graph.ReduceSum(squares, [1]), [1, -1, count]))
    floor = _NOISE_FLOOR * ratio * (hann**2).sum() * filters.sum(0)[:, None]
    frames = torch.eye(count)[None, None]
    resize = torch.nn.functional.interpolate(frames, (frames.shape[2], width), mode="bicubic", align_corners=True)
    return graph.MatMul(graph.Log(graph.Max(power, floor.clip(1e-10))), resize[0, 0].numpy() * 10 / np.log(10))


def _attention_windows(shape: tuple[int, ...], side: int, shift: int, table: Array) -> tuple[NDArray[np.int64], Array]:
    """The image's places by window [windows, tokens], and a bias [windows or 1, heads, tokens, tokens] among them."""
    height = min(side, shape[0])
    rolled = np.roll(np.arange(np.prod(shape)).reshape(shape), -shift, (0, 1))
    places = rolled.reshape(-1, height, shape[1] // side, side).transpose(0, 2, 1, 3).reshape(-1, height * side)
    down, across = (at[:, :, None] - at[:, None] for at in np.divmod(places if shift else places[:1], shape[1]))
    # Places that only the roll brought together are no neighbours.
    wrapped_down, wrapped_across = (at < shift for at in np.divmod(places if shift else places[:1], shape[1]))
    region = 2 * wrapped_down + wrapped_across
    bias = table[((down + side - 1) * (2 * side - 1) + across + side - 1) % len(table)]
    return places, np.where((region[:, :, None] == region[:, None])[..., None], bias, -100).transpose(0, 3, 1, 2)
