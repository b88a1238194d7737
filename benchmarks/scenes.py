"""Public clips, and scenes made by laying them over background."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from esc_cli.audio.decode import Recording
from esc_cli.audio.find import sound_files
from esc_cli.audio.samples import join, resample, sounding_span

RATE = 32_000
BACKGROUND_RMS = 0.003
# Classes of ESC-50 and UrbanSound8K that make events, and that make backgrounds.
BRIEF = [
    "dog", "door_wood_knock", "coughing", "sneezing", "glass_breaking", "can_opening", "keyboard_typing", "laughing",
    "mouse_click", "car_horn", "rooster", "cat", "door_wood_creaks", "clock_alarm", "footsteps", "crow",
]  # fmt: skip
STEADY = [
    "rain", "wind", "sea_waves", "crickets", "chirping_birds", "crackling_fire", "train", "airplane", "insects", "frog",
    "air_conditioner", "engine_idling",
]  # fmt: skip
URBAN_IN_ESC50 = {"dog_bark": "dog", "siren": "siren", "car_horn": "car_horn", "engine_idling": "engine"}

_CELL = RATE // 50


def clip_table(folder: Path) -> pd.DataFrame:
    """Of ESC-50, UrbanSound8K or a folder for each class. Columns: file, label, fold, group."""
    files = {path.stem: path.resolve() for path in sound_files(folder)}
    if not (found := list(folder.glob("meta*/*.csv"))):
        return pd.DataFrame({"file": path, "label": path.parent.name} for path in files.values())
    names = {"category": "label", "class": "label", "fsID": "group", "src_file": "group", "slice_file_name": "filename"}
    table = pd.read_csv(found[0]).rename(columns=names)
    return table.assign(file=[files[Path(name).stem] for name in table.filename])[["file", "label", "fold", "group"]]


def unheard_clips(urban: Path, esc50: Path) -> pd.DataFrame:
    """UrbanSound8K's clips, less those that share a Freesound recording with ESC-50."""
    table = clip_table(urban)
    return table[~table.group.isin(clip_table(esc50).group)]


def read(file: Path, bandwidth_hz: int | None = None) -> np.ndarray:
    with Recording(file) as recording:
        samples = join(resample(recording.blocks(), recording.rate, RATE, bandwidth_hz))
    return samples[sounding_span(samples)]


def loudest_part(samples: np.ndarray, seconds: float) -> np.ndarray:
    """Its loudest stretch of at most this length, cut to where it is within 25 dB of its peak."""
    power = np.square(samples[: len(samples) // _CELL * _CELL].reshape(-1, _CELL)).mean(1)
    cells = min(len(power), round(seconds * RATE / _CELL))
    first = np.convolve(power, np.ones(cells), "valid").argmax()
    loud = first + np.flatnonzero(power[first : first + cells] > power[first : first + cells].max() * 10**-2.5)
    return samples[loud[0] * _CELL : (loud[-1] + 1) * _CELL]


def as_background(samples: np.ndarray, seconds: float | None = None) -> np.ndarray:
    samples = samples if seconds is None else np.resize(samples, round(seconds * RATE))
    return samples * (BACKGROUND_RMS / samples.std())


def lay(scene: np.ndarray, event: np.ndarray, seconds: float, decibels: float) -> tuple[float, float]:
    """Add the event, this far above the mean level of the five seconds around it. Returns its start and end."""
    start = round(seconds * RATE)
    around = scene[max(0, start - 2 * RATE) : start + 3 * RATE].std()
    scene[start : start + len(event)] += event * (around * 10 ** (decibels / 20) / event.std())
    return seconds, seconds + len(event) / RATE


def scene_of(events: list[tuple[str, np.ndarray]], background: np.ndarray, decibels: float, slot: float = 9):
    """A scene with each (label, samples) at a random time in a slot of its own, and each (label, start, end)."""
    random = np.random.default_rng(0)
    scene, placed = as_background(background, slot * (len(events) + 1)), []
    for index, chosen in enumerate(random.permutation(len(events))):
        label, samples = events[chosen]
        placed.append((label, *lay(scene, samples, slot * index + random.uniform(1, 3), decibels)))
    return scene, placed


def count_hits(found: list, placed: list[tuple[str, float, float]]) -> np.ndarray:
    """Hits, found and placed. A placed event is hit once at most, by an event of its class that overlaps it."""
    overlaps = [[e.label == label and e.start < end and e.end > start for label, start, end in placed] for e in found]
    matched = maximum_bipartite_matching(csr_array(np.array(overlaps, bool).reshape(len(found), len(placed))))
    return np.array([(matched >= 0).sum(), len(found), len(placed)])
