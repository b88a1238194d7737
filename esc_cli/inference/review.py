"""Pictures and cut-out clips of what was found, for a person to check."""

import hashlib
import re
from pathlib import Path

import numpy as np

from esc_cli.audio.decode import Recording
from esc_cli.audio.samples import cut_spans, resample
from esc_cli.files import safe_name
from esc_cli.inference.classifier import Classifier, Prediction
from esc_cli.inference.scorer import Window

_MARGIN_SECONDS = 0.5
_LONGEST_CLIP_SECONDS = 60  # of a longer event, its beginning


class BestWindows:
    """For each class, the window so far in which it is most probable."""

    def __init__(self, classes: int) -> None:
        self.of_class: dict[int, Window] = {}
        self._highest = np.full(classes, -1, np.float32)

    def offer(self, window: Window) -> None:
        self.of_class |= dict.fromkeys(np.flatnonzero(window.scores > self._highest).tolist(), window)
        self._highest = np.maximum(self._highest, window.scores)


def output_stem(file: str) -> str:
    """Recorders on one schedule give the same names, so a tag of the whole path keeps their clips apart."""
    tag = hashlib.sha256(bytes(Path(file).resolve())).hexdigest()[:6]
    return f"{safe_name(Path(file).stem)}-{tag}"


def plot_path(file: str, target: Path) -> Path:
    return target if target.suffix.lower() == ".png" else target / f"{output_stem(file)}.png"


def explanation_path(file: str, folder: Path) -> Path:
    """Of the picture, which is written after the sounds beside it."""
    return folder / output_stem(file) / "playbacks.png"


def is_clip(path: Path) -> bool:
    """Whether `--clips` or `--explain` wrote it."""
    return bool(re.search(r"s_p\d\.\d\d\.wav$|^playback\d\.wav$", path.name))


def save_clips(file: str, found: Prediction, folder: Path, classifier: Classifier) -> None:
    """A WAV for each event, at the file's own rate, in a folder for each class."""
    from esc_cli.audio.write import write_wav

    with Recording(Path(file), classifier.options.channel) as recording:
        spans = [
            (
                max(0, event.start - _MARGIN_SECONDS),
                min(event.end, event.start + _LONGEST_CLIP_SECONDS) + _MARGIN_SECONDS,
            )
            for event in found.events
        ]
        frames = [(round(start * recording.rate), round(end * recording.rate)) for start, end in spans]
        for event, samples in zip(found.events, cut_spans(recording.blocks(), frames), strict=True):
            name = f"{output_stem(file)}_{event.start:.3f}s_p{event.probability:.2f}.wav"
            write_wav(folder / safe_name(event.label) / name, samples, recording.rate)


def save_plot(file: str, found: Prediction, target: Path, classifier: Classifier) -> None:
    from esc_cli.audio.spectrum import overview
    from esc_cli.plots.timeline import draw_timeline

    info = classifier.info
    with Recording(Path(file), classifier.options.channel) as recording:
        blocks = resample(recording.blocks(), recording.rate, 2 * info.bandwidth_hz)
        power = overview(blocks, round(found.duration * 2 * info.bandwidth_hz))
    events = [(event.start, event.end, event.label, event.probability) for event in found.events]
    draw_timeline(plot_path(file, target), file, power, found.duration, info.bandwidth_hz, events)
