"""A clip with some context, as sound and as a spectrogram, for the page."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from matplotlib.image import imsave

from esc_cli.audio.clock import clock_time, start_time
from esc_cli.audio.samples import Samples, join, resample
from esc_cli.audio.spectrum import power_frames
from esc_cli.review.folder import Clip
from esc_cli.search.stretch import read_stretch

LONGEST_SECONDS = 20  # of a longer event, its beginning

_SHOWN_SECONDS, _LEAST_CONTEXT = 6.0, 1.0
_AUDIBLE_HZ, _SHOWN_HZ = 20_000, 16_000
_SLOWING = 10
_PLAYED_RATES = (8000, 48_000)
_COLUMNS, _ROWS, _FRAME = 900, 320, 1024
_RANGE_DB = (30, 70)


def clip_media(clip: Clip, path: Path, is_damaged: bool) -> dict[str, Any]:
    length = min(LONGEST_SECONDS, np.inf if clip.end is None else clip.end - clip.start)
    context = max(_LEAST_CONTEXT, (_SHOWN_SECONDS - length) / 2)
    begins = max(0.0, clip.start - context)
    samples, rate = read_stretch(path.absolute(), begins, clip.start + length + context, is_damaged)
    seconds, slowing = len(samples) / rate, _SLOWING if _is_ultrasound(samples, rate) else 1
    played = int(np.clip(rate // slowing, *_PLAYED_RATES))
    # Field recordings are often faint, so each clip is played at the same peak.
    sound = join(resample([samples], rate // slowing, played))
    soundfile.write(wav := io.BytesIO(), sound * (0.7 / np.abs(sound).max(initial=1e-4)), played, format="WAV")
    top_hz = rate // 2 if slowing > 1 else min(rate // 2, _SHOWN_HZ)
    return {
        "sound": base64.b64encode(wav.getvalue()).decode(),
        "picture": base64.b64encode(_spectrogram(join(resample([samples], rate, 2 * top_hz)))).decode(),
        "begins": begins,
        "seconds": seconds,
        "top_hz": top_hz,
        "slowing": slowing,
        "clock_time": clock_time(start_time(path), clip.start),
    }


def _is_ultrasound(samples: Samples, rate: int) -> bool:
    """Whether what stands out from the steady sound lies above hearing."""
    if rate < 4 * _AUDIBLE_HZ:
        return False
    power, edge = power_frames(samples, _FRAME, _FRAME), _AUDIBLE_HZ * _FRAME // rate
    rises = power.max(0) - np.median(power, 0)
    return bool(rises[edge:].sum() > rises[:edge].sum())


def _spectrogram(samples: Samples) -> bytes:
    """A PNG whose height goes by the square root of frequency, which leaves room for low sounds and for birds."""
    hop = int(np.clip(len(samples) // _COLUMNS, 1, _FRAME // 2))
    power = power_frames(np.pad(samples, _FRAME // 2), _FRAME, hop)
    power = np.maximum.reduceat(power, np.arange(0, len(power), max(1, len(power) // _COLUMNS)))
    bins = (np.arange(_ROWS) / _ROWS) ** 2 * (_FRAME // 2)
    decibels = 10 * np.log10(np.maximum.reduceat(power, bins.astype(int), 1).T.clip(1e-20))
    top = float(decibels.max())
    floor = top - float(np.clip(top - np.quantile(decibels, 0.3), *_RANGE_DB))
    options = {"compress_level": 1}
    imsave(png := io.BytesIO(), decibels, floor, top, "magma", "png", origin="lower", pil_kwargs=options)
    return png.getvalue()
