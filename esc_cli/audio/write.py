"""Saving sound."""

from pathlib import Path

import numpy as np
import soundfile

from esc_cli.audio.samples import Samples
from esc_cli.files import atomic


def write_wav(target: Path, samples: Samples, rate: int) -> None:
    """Write 24-bit WAV, or float where the samples pass full scale, so that nothing clips."""
    subtype = "FLOAT" if np.abs(samples).max(initial=0) > 1 else "PCM_24"
    with atomic(target) as draft, draft.open("wb") as file:
        soundfile.write(file, samples, rate, subtype, format="WAV")
