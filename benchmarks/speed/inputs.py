"""Real sound in the shapes that the timings need, each made once."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.common import ESC, measure
from esc_cli.audio.decode import Recording
from esc_cli.audio.find import sound_files
from esc_cli.audio.samples import join, resample
from esc_cli.parallel import ordered_map

RATE = 44_100


@dataclass(frozen=True)
class Inputs:
    data: Path  # holds esc50/ and urbansound8k/
    work: Path

    def esc50(self) -> Path:
        """In its official layout and format: 2,000 WAV files of 5 s at 44.1 kHz."""

        def make(folder: Path) -> None:
            shutil.copytree(self.data / "esc50/meta", folder / "meta", copy_function=shutil.copyfile)
            (folder / "audio").mkdir()
            paths = sound_files(self.data / "esc50")
            for path, samples in zip(paths, ordered_map(_clip, paths), strict=True):
                soundfile.write(folder / "audio" / f"{path.stem}.wav", samples, RATE)

        return self._once("esc50", make)

    def class_folders(self, count: int) -> Path:
        """That many distinct clips of its classes, at 16 kHz."""

        def make(folder: Path) -> None:
            random, paths = np.random.default_rng(0), sound_files(self.esc50())
            for first, path in enumerate(paths[:count]):
                samples, label = _clip(path, 16_000), path.stem.rpartition("-")[2]
                (folder / label).mkdir(parents=True, exist_ok=True)
                for index in range(first, count, len(paths)):
                    turned = np.roll(samples, random.integers(len(samples)))
                    soundfile.write(folder / label / f"{index}.wav", turned, 16_000)

        return self._once(f"clips{count}", make)

    def prepared(self, source: Path, folds: int | None = None) -> Path:
        name, options = f"{source.name}-prepared{folds or ''}", ("--folds", folds) if folds else ()
        return self._once(name, lambda out: measure(ESC, "prepare", source, "--out", out, *options))

    def recording(self, hours: int) -> Path:
        def make(path: Path) -> None:
            with soundfile.SoundFile(path, "w", RATE, 1, format="WAV") as file:
                for clip in sound_files(self.esc50())[: 3600 // 5] * hours:
                    file.write(soundfile.read(clip, dtype="int16")[0])

        return self._once(f"{hours}h.wav", make)

    def street(self) -> Path:
        """An hour of UrbanSound8K's clips, end to end in order of name, so that a recording's clips lie together."""

        def make(path: Path) -> None:
            with soundfile.SoundFile(path, "w", RATE, 1, format="WAV") as file:
                for samples in ordered_map(_clip, sound_files(self.data / "urbansound8k")[: 3600 // 4]):
                    file.write(samples[: 4 * RATE])

        return self._once("street.wav", make)

    def card(self, minutes: int) -> Path:
        """The street hour as a recorder's one-minute files."""

        def make(folder: Path) -> None:
            folder.mkdir()
            for minute, samples in enumerate(soundfile.blocks(self.street(), 60 * RATE, frames=minutes * 60 * RATE)):
                soundfile.write(folder / f"20250602_10{minute:02}00.wav", samples, RATE)

        return self._once(f"card{minutes}", make)

    def _once(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (self.work / name).exists():
            self.work.mkdir(parents=True, exist_ok=True)
            make(draft := self.work / f"draft-{os.getpid()}-{name}")
            draft.rename(self.work / name)
            os.sync()
        return self.work / name


def _clip(path: Path, rate: int = RATE) -> np.ndarray:
    with Recording(path) as recording:
        samples = np.resize(join(resample(recording.blocks(), recording.rate, rate)), 5 * rate)
    return (samples.clip(-1, 1) * 32767).astype(np.int16)
