"""Saving sound."""

import io
from pathlib import Path

import numpy as np
import soundfile

from esc_cli.audio.samples import Samples
from esc_cli.files import write_bytes


def write_wav(target: Path, samples: Samples, rate: int, comment: str = "") -> None:
    """Write 24-bit WAV, or float where the samples pass full scale, so that nothing clips."""
    subtype = "FLOAT" if np.abs(samples).max(initial=0) > 1 else "PCM_24"
    # In memory first: soundfile cannot pass on a failed write, such as a full disk's.
    channels = samples.shape[1] if samples.ndim == 2 else 1
    with soundfile.SoundFile(buffer := io.BytesIO(), "w", rate, channels, subtype, format="WAV") as file:
        if comment:
            file.comment = comment
        file.write(samples)
    write_bytes(target, buffer.getvalue())
