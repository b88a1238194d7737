"""The front end's output for every segment, computed once and kept beside the prepared data."""

import errno
import hashlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from esc_cli.audio.samples import Samples, join, resample
from esc_cli.data.steady import STEADY_CLIPS, steady_sounds
from esc_cli.data.store import Segment
from esc_cli.files import atomic, exclusive
from esc_cli.models.body import loudest_frame
from esc_cli.models.frontends import Frontend, Waveform
from esc_cli.parallel import ordered_map
from esc_cli.progress import Meter
from esc_cli.training.plan import Plan

_VERSION = 1  # raise whenever the same recipe would give other features


@dataclass(frozen=True)
class Features:
    """`lengths` and `starts` are of the store's segments, then the steady sounds. A frame of zeros lies around each."""

    frames: Tensor  # [frames, bands]; memory-mapped, unless it fits on a GPU
    lengths: Tensor
    starts: Tensor


def features_of_waves(waves: list[Samples]) -> Features:
    """Waveforms laid out as the cache lays them."""
    joined = np.concatenate([np.zeros(1, np.float32), *(np.pad(wave, (0, 1)) for wave in waves)])
    lengths = torch.tensor([len(wave) for wave in waves])
    return Features(torch.from_numpy(joined)[:, None], lengths, (lengths + 1).cumsum(0) - lengths)


def load_features(plan: Plan, fallback: Path, device: torch.device, meter: Meter) -> Features:
    """`fallback` holds the cache where the data's own folder cannot be written."""
    # Keyed and ordered by content, so that a corrected label computes nothing anew.
    frontend, by_sound = plan.frontend, dict(sorted({(s.digest, s.peak): s for s in plan.store.segments}.items()))
    sounds, segments = (plan.store.sample_rate, plan.store.bandwidth_hz, *by_sound), list(by_sound.values())
    settings = (_VERSION, sounds, plan.sample_rate, plan.bandwidth_hz, plan.frontend_bandwidth_hz)
    key = hashlib.sha256(repr((*settings, frontend.bands, frontend.frame, frontend.hop)).encode()).hexdigest()[:12]
    folder = plan.store.folder / "cache" / key
    try:
        _write_once(folder, plan, segments, meter)
    except OSError as error:
        if not isinstance(error, PermissionError) and error.errno != errno.EROFS:
            raise
        _write_once(folder := fallback / "cache" / key, plan, segments, meter)
    # Read-only, which torch warns of: Linux refuses a writable mapping that is larger than memory.
    with warnings.catch_warnings(action="ignore"):
        frames = torch.from_numpy(np.memmap(folder / "frames.f32", "<f4", mode="r").reshape(-1, frontend.bands))
    if device.type == "cuda" and frames.nbytes < torch.cuda.mem_get_info(device)[0] // 2:
        frames = frames.to(device)
    lengths, place = torch.from_numpy(np.load(folder / "lengths.npy")), dict(zip(by_sound, count()))
    order = torch.tensor([*(place[s.digest, s.peak] for s in plan.store.segments), *range(len(place), len(lengths))])
    return Features(frames, lengths[order], ((lengths + 1).cumsum(0) - lengths)[order])


def clip_features(frontend: Frontend, samples: Samples) -> Tensor:
    """[frames, bands] of one clip. Mel power is scaled so that its loudest frame is 1."""
    padded = np.pad(samples, (0, max(0, frontend.frame - len(samples))))
    features: Tensor = frontend(torch.from_numpy(padded)[None])
    return features[0] if isinstance(frontend, Waveform) else (features / loudest_frame(features))[0]


def _write_once(folder: Path, plan: Plan, segments: list[Segment], meter: Meter) -> None:
    if folder.exists():
        return
    with exclusive(folder, wait=True):
        if folder.exists():
            return
        meter.start("Computing features", len(segments) + STEADY_CLIPS)
        gap, lengths = bytes(4 * plan.frontend.bands), []
        with atomic(folder) as draft:
            draft.mkdir()
            with (draft / "frames.f32").open("wb") as file:
                file.write(gap)
                for samples in _all_samples(plan, segments):
                    frames = clip_features(plan.frontend, samples).contiguous().numpy()
                    file.writelines([frames.data, gap])
                    lengths.append(len(frames))
                    meter.advance()
            np.save(draft / "lengths.npy", np.array(lengths, np.int64))


def _all_samples(plan: Plan, segments: list[Segment]) -> Iterator[Samples]:
    store, rate = plan.store, plan.sample_rate
    recorded = ordered_map(lambda segment: store.samples(segment, rate, plan.bandwidth_hz), segments)
    return chain(recorded, (join(resample([sound], rate, rate, plan.bandwidth_hz)) for sound in steady_sounds(rate)))
