"""`esc prepare` on 2,000 and 20,000 distinct five-second WAV clips, against one ffmpeg process a file.

Usage: python -m benchmarks.prepare_speed PREPARED_ESC50
Writes 7 GB to a temporary folder.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile

from benchmarks.common import ESC, measure, record
from esc_cli.data.store import Store
from esc_cli.parallel import ordered_map

RATE = 16_000
FFMPEG_FILES = 100


def main(data: Path) -> None:
    store, random, rows = Store.open(data), np.random.default_rng(0), []
    clips = [(s.labels[0], np.resize(store.samples(s, RATE), 5 * RATE).clip(-1, 1)) for s in store.segments]
    for count in (2000, 20_000):
        with TemporaryDirectory() as folder:
            for index in range(count):
                label, samples = clips[index % len(clips)]
                path = Path(folder, "sounds", label, f"{index}.wav")
                path.parent.mkdir(parents=True, exist_ok=True)
                soundfile.write(path, (np.roll(samples, random.integers(5 * RATE)) * 32767).astype(np.int16), RATE)
            os.sync()
            run = measure(ESC, "prepare", Path(folder, "sounds"), "--out", Path(folder, "out"), "--sample-rate", 20_000)
            figures = {"seconds": run.seconds, "megabytes": round(run.megabytes), "cores_busy": run.cores_busy}
            rows.append({"job": f"{count} clips", **figures})
            if count == 2000:
                seconds = ffmpeg_seconds(sorted(Path(folder).glob("sounds/*/*"))[:FFMPEG_FILES]) * count / FFMPEG_FILES
                job = f"ffmpeg on every core, {FFMPEG_FILES} clips scaled to {count}"
                rows.append(dict.fromkeys(rows[0], "") | {"job": job, "seconds": seconds})
    record("prepare_speed", rows)


def ffmpeg_seconds(paths: list[Path]) -> float:
    began = time.perf_counter()
    commands = (
        ["ffmpeg", "-nostdin", "-v", "error", "-i", p, "-ar", "20000", p.with_suffix(".out.wav")] for p in paths
    )
    list(ordered_map(subprocess.check_call, commands))
    return time.perf_counter() - began


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
