"""Pictures and cut-out clips of what was found, for a person to check. Each is marked with what made it."""

import hashlib
import json
import re
from pathlib import Path

import numpy as np

from esc_cli.audio.decode import Recording
from esc_cli.audio.find import sound_files
from esc_cli.audio.samples import cut_spans, resample
from esc_cli.errors import UsageError
from esc_cli.files import safe_name
from esc_cli.inference.classifier import Classifier, Prediction
from esc_cli.inference.scorer import Window
from esc_cli.labels.folders import recording_tag

_MARGIN_SECONDS = 0.5
_LONGEST_CLIP_SECONDS = 60  # of a longer event, its beginning
_CLIP_NAME, _PLAYBACK_NAME = re.compile(r"s_p\d\.\d\d\.wav$"), re.compile(r"^playback\d\.wav$")
_EXPLANATION = "playbacks.png"
_MARK = re.compile(rb"esc predict [0-9a-f]{16}")
_MARK_WITHIN_BYTES = 512


class BestWindows:
    """For each class, the window so far in which it is most probable."""

    def __init__(self, classes: int) -> None:
        self.of_class: dict[int, Window] = {}
        self._highest = np.full(classes, -1, np.float32)

    def offer(self, window: Window) -> None:
        self.of_class |= dict.fromkeys(np.flatnonzero(window.probabilities > self._highest).tolist(), window)
        self._highest = np.maximum(self._highest, window.probabilities)


def output_stem(file: str) -> str:
    return f"{safe_name(Path(file).stem)}-{recording_tag(Path(file))}"


def plot_path(file: str, target: Path) -> Path:
    return target if target.suffix.lower() == ".png" else target / f"{output_stem(file)}.png"


def explanation_path(file: str, folder: Path) -> Path:
    """Of the picture, which is written after the sounds beside it."""
    return folder / output_stem(file) / _EXPLANATION


def is_clip(path: Path) -> bool:
    """Whether `--clips` or `--explain` wrote it."""
    return bool(_CLIP_NAME.search(path.name) or _PLAYBACK_NAME.search(path.name))


def mark_for(*makers: object) -> str:
    """A comment for a WAV's or PNG's header, which stays with the file when it is moved."""
    return f"esc predict {hashlib.sha256(json.dumps(makers).encode()).hexdigest()[:16]}"


def mark_of(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        found = _MARK.search(file.read(_MARK_WITHIN_BYTES))
    return found[0].decode() if found else None


def claim_clips(folder: Path, mark: str, is_resumed: bool) -> None:
    """Clips may have been sorted by ear, so none is ever removed. 1.0 marked none; its journal vouches for them."""
    for path in sound_files(folder) if folder.is_dir() else []:
        if _CLIP_NAME.search(path.name) and (mark_of(path) or (is_resumed and mark)) != mark:
            raise UsageError(
                f"{folder} holds clips from another model or other settings, such as {path}. "
                "Choose another --clips, or move them away."
            )


def claim_plots(target: Path, files: list[str], mark: str, is_resumed: bool) -> None:
    if target.suffix.lower() != ".png":
        found = {path: path for path in target.glob("*-??????.png")}
        _replace_others(found, {plot_path(file, target) for file in files}, mark, f"--plot {target}")
    elif target.exists() and not (is_resumed or mark_of(target)):
        raise UsageError(f"{target} exists, and esc predict did not draw it. Choose another --plot, or delete it.")


def claim_explanations(folder: Path, files: list[str], mark: str) -> None:
    found = {path: path.with_name(_EXPLANATION) for path in folder.glob("*/playback?.wav")}
    _replace_others(found, {explanation_path(file, folder) for file in files}, mark, f"--explain {folder}")


def _replace_others(pictures: dict[Path, Path], redrawn: set[Path], mark: str, option: str) -> None:
    """Another model's pictures make way if all will be drawn again. `pictures` maps a marked file to its picture."""
    others = {path: picture for path, picture in pictures.items() if mark_of(path) not in (mark, None)}
    if kept := set(others.values()) - redrawn:
        raise UsageError(f"{option} holds another model's pictures, such as {min(kept)}. Choose another folder.")
    for path in (*others.values(), *others):
        path.unlink(missing_ok=True)


def save_clips(file: str, found: Prediction, folder: Path, classifier: Classifier, mark: str) -> None:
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
            write_wav(folder / safe_name(event.label) / name, samples, recording.rate, mark)


def save_plot(file: str, found: Prediction, target: Path, classifier: Classifier, mark: str) -> None:
    from esc_cli.audio.spectrum import overview
    from esc_cli.plots.sounds import draw_timeline

    info = classifier.info
    with Recording(Path(file), classifier.options.channel) as recording:
        blocks = resample(recording.blocks(), recording.rate, 2 * info.bandwidth_hz)
        power = overview(blocks, round(found.duration * 2 * info.bandwidth_hz))
    events = [(event.start, event.end, event.label, event.probability) for event in found.events]
    draw_timeline(plot_path(file, target), file, power, found.duration, info.bandwidth_hz, events, mark)
