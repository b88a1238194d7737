"""A model as the encoder of an index, and the compact form in which its windows are stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from esc_cli.audio.band import BandMeter
from esc_cli.audio.envelope import CELLS, cell_powers
from esc_cli.audio.samples import Samples, is_silent, resample
from esc_cli.audio.source import Source
from esc_cli.clap.checkpoint import GENERAL
from esc_cli.inference.classifier import open_model
from esc_cli.inference.scorer import Window
from esc_cli.runtime import EMBEDDING, FRAME_EMBEDDINGS
from esc_cli.tasks import Scores

Records = NDArray[Any]

_TERMS = 7  # of 16. Smoothed frames change slowly, so these hold 97% of their variance
_STEPS_A_DECIBEL = 3


@dataclass(frozen=True)
class Layout:
    """A window's smoothed frames are stored as the first terms of their cosine transform over time, in 8 bits.

    The first term is their mean. It lies in a file of its own, which is all that a search reads in full.
    """

    dimensions: int
    shared: int  # how many of the last dimensions match text. They have a scale of their own
    frames: int

    @property
    def parts(self) -> list[slice]:
        edge = self.dimensions - self.shared
        return [slice(0, edge), slice(edge, self.dimensions)][: 2 if self.shared else 1]

    @cached_property
    def basis(self) -> Scores:
        """[frames, terms]"""
        turns = np.outer(np.arange(self.frames) + 0.5, np.arange(min(_TERMS, self.frames))) / self.frames
        return np.asarray(np.cos(np.pi * turns), np.float32)

    @cached_property
    def means(self) -> np.dtype[Any]:
        return np.dtype(self._terms(1))

    @cached_property
    def details(self) -> np.dtype[Any]:
        own = [("start", "<i8"), ("length", "<i4"), ("envelope", "u1", CELLS)]
        return np.dtype([*own, *self._terms(self.basis.shape[1] - 1)])

    @cached_property
    def window(self) -> np.dtype[Any]:
        return np.dtype([("means", self.means), ("details", self.details)])

    def _terms(self, count: int) -> list[Any]:
        return [("scales", "<f4", (count, len(self.parts))), ("values", "i1", (count, self.dimensions))]

    @cached_property
    def _transform(self) -> Scores:
        from esc_cli.inference.head import smoothing  # it imports onnx, which a search by words does without

        return np.asarray(np.linalg.pinv(self.basis) @ smoothing(self.frames), np.float32)

    def terms(self, frame_embeddings: Scores) -> Scores:
        return np.asarray(self._transform @ frame_embeddings)

    def pack(self, window: Window) -> bytes:
        record, terms = np.zeros((), self.window), self.terms(window.frame_embeddings)
        for name, own in (("means", terms[:1]), ("details", terms[1:])):
            for number, part in enumerate(self.parts):
                scales = np.abs(own[:, part]).max(1).clip(1e-20) / 127
                record[name]["scales"][:, number] = scales
                record[name]["values"][:, part] = np.rint(own[:, part] / scales[:, None])
        details, power = record["details"], cell_powers(window.samples).clip(1e-30)
        details["start"], details["length"] = window.start, len(window.samples)
        details["envelope"] = np.rint(10 * _STEPS_A_DECIBEL * np.log10(power.max() / power)).clip(max=255)
        return record.tobytes()

    def unpack(self, records: Records) -> Scores:
        """[windows, terms, dimensions], of means or of details."""
        terms = records["values"].astype(np.float32)
        for number, part in enumerate(self.parts):
            terms[..., part] *= records["scales"][..., number, None]
        return terms

    def project(self, records: Records, direction: Scores) -> Scores:
        """`unpack(records) @ direction`, in under half the time."""
        found = np.zeros(records["scales"].shape[:2], np.float32)
        for number, part in enumerate(self.parts):
            if direction[part].any():
                values = records["values"][..., part].astype(np.float32)
                products = values.reshape(-1, values.shape[2]) @ direction[part]
                found += products.reshape(found.shape) * records["scales"][..., number]
        return found


def stand_in(details: Records) -> Samples:
    """Clicks with a stored window's envelope, by which the event finder sharpens edges as it would by the sound."""
    samples = np.zeros(details["length"], np.float32)
    if (cell := len(samples) // CELLS) > 2:
        samples[1 : cell * CELLS : cell] = 10 ** (details["envelope"] / (-20 * _STEPS_A_DECIBEL))
    else:
        samples[:] = 1
    return samples


class Encoder:
    def __init__(self, model: str | Path | None = None) -> None:
        self.scorer = scorer = open_model(model or GENERAL)
        self.info, self.checkpoint = scorer.info, scorer.checkpoint
        self.name = self.checkpoint.name if self.checkpoint else self.info.name
        # Every head on one checkpoint shares its index.
        self.key = f"{self.checkpoint.digest}-{self.info.bandwidth_hz}" if self.checkpoint else scorer.digest()
        self.vocabulary = self.checkpoint.embed_vocabulary() if self.checkpoint else None
        shapes = scorer.head.inputs if scorer.is_head_alone else scorer.head.outputs
        frames = shapes[FRAME_EMBEDDINGS][1] if FRAME_EMBEDDINGS in shapes else 1
        self.layout = Layout(shapes[EMBEDDING][-1], 0 if self.vocabulary is None else self.vocabulary.shape[1], frames)

    @property
    def deaf_note(self) -> str:
        return f"nearly all its energy lies above {self.info.bandwidth_hz / 1000:g} kHz, which the model does not hear"

    def windows(self, source: Source) -> Iterator[Window | None]:
        """Those that `esc predict` would score. None stands for one whose sound lies above the model's band."""
        rate, top_hz = self.info.sample_rate, self.info.bandwidth_hz
        meter = BandMeter(source.rate) if source.rate > 2 * top_hz else None
        blocks = meter.watch(source.blocks()) if meter else source.blocks()
        for window in self.scorer.score(resample(blocks, source.rate, rate, top_hz), separates=False):
            if meter and meter.lies_above(window.samples, window.start, rate):
                yield None
            elif not is_silent(window.samples):
                yield window

    def frames(self, window: Samples) -> Scores:
        """[frames, dimensions] of one window's samples, smoothed as the index has them."""
        found = self.scorer.outputs(window)
        return np.asarray(self.layout.basis @ self.layout.terms(found.get(FRAME_EMBEDDINGS, found[EMBEDDING][None])))
