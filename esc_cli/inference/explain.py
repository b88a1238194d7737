"""What a PlayItBack model listened to: a picture of each playback, and its sound."""

from operator import itemgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from esc_cli.audio.samples import Samples, join
from esc_cli.audio.tempo import slowed
from esc_cli.audio.write import write_wav
from esc_cli.inference.classifier import Classifier, Prediction
from esc_cli.inference.excerpts import BestWindows, explanation_path
from esc_cli.plots.sounds import PlaybackRow, draw_playbacks
from esc_cli.runtime import PLAYBACK_OUTPUTS

_FADE_SECONDS = 0.002  # so that a cut does not click


def save_explanation(
    file: str, found: Prediction, windows: BestWindows, folder: Path, classifier: Classifier, mark: str
) -> None:
    """Of the window in which the file's first class is most probable."""
    info, label = classifier.info, found.top[0].label
    index, rate = info.classes.index(label), info.sample_rate
    window = windows.of_class[index]
    outputs = itemgetter(*PLAYBACK_OUTPUTS)(classifier.scorer.outputs(window.filled))
    picture, playbacks = explanation_path(file, folder), []
    for number, (probabilities, power, times, saliency) in enumerate(zip(*outputs, strict=True)):
        spans = segments_of(times) if number else [(0, info.window)]
        sound = join(_faded(window.filled[start:end], rate) for start, end in spans)
        sound = slowed(sound, rate, info.window / len(sound))
        write_wav(picture.with_name(f"playback{number + 1}.wav"), sound, rate, mark)
        best = int(probabilities.argmax())
        playbacks.append(
            PlaybackRow(
                power,
                saliency,
                [(start / rate, end / rate) for start, end in spans],
                float(probabilities[index]),
                None if best == index else (info.classes[best], float(probabilities[best])),
            )
        )
    title = f"{file}: {info.window / rate:.1f} s from {window.start / rate:.1f} s"
    draw_playbacks(picture, title, label, info.window / rate, playbacks)


def segments_of(times: NDArray[np.float32]) -> list[tuple[int, int]]:
    """The unbroken runs, in samples, of a playback whose frames lie at `times`."""
    step = float(np.median(np.diff(times)))
    runs = np.split(times, np.flatnonzero(np.diff(times) > 2 * step + 1) + 1)
    return [(max(0, int(run[0] - step / 2)), int(run[-1] + step / 2) + 1) for run in runs]


def _faded(samples: Samples, rate: int) -> Samples:
    from_edge = np.minimum(np.arange(len(samples)), np.arange(len(samples))[::-1]) + 1
    return np.asarray(samples * np.minimum(1, from_edge / (_FADE_SECONDS * rate)), np.float32)
