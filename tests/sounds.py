"""Generated sound with three plainly different classes."""

import numpy as np
import soundfile

RATE = 16_000
CLASSES = ("beep", "knock", "sweep")


def make(label, seed=0, seconds=1.0, rate=RATE):
    random = np.random.default_rng([seed, CLASSES.index(label)])
    time = np.arange(round(seconds * rate)) / rate
    if label == "beep":
        sound = np.sin(2 * np.pi * random.uniform(2500, 3000) * time) * (time * random.uniform(4, 6) % 1 < 0.6)
    elif label == "knock":
        sound = random.normal(size=len(time)) * np.exp(-12 * (time * random.uniform(5, 8) % 1)) / 2
    else:
        pitch = random.uniform(300, 400) + 900 * (time * random.uniform(2, 4) % 1)
        sound = np.sin(2 * np.pi * np.cumsum(pitch) / rate)
    return (0.4 * sound + random.normal(0, 0.003, len(time))).astype(np.float32)


def hiss(seconds, seed=0, rate=RATE, level=0.003):
    return np.random.default_rng(seed).normal(0, level, round(seconds * rate)).astype(np.float32)


def scene(seconds, *events, rate=RATE):
    """Hiss with each (start, label, seconds) laid over it."""
    sound = hiss(seconds, rate=rate)
    for start, label, length in events:
        part = make(label, 99, length, rate)
        sound[round(start * rate) :][: len(part)] += part
    return sound


def save(path, samples, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def class_folders(root, clips=6, rate=RATE, first_seed=0):
    for label in CLASSES:
        for seed in range(first_seed, first_seed + clips):
            save(root / label / f"{label}{seed}.wav", make(label, seed, rate=rate), rate)
    return root
