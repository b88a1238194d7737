"""`esc predict` with the bundled model, as whole processes: start-up, long recordings, many files.

Usage: python -m benchmarks.predict_speed ESC50_FOLDER [PEER_PYTHON]
Writes 4 GB of WAV to a temporary folder.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile

from benchmarks.common import ESC, Measured, measure, median_of, record
from benchmarks.peer_accuracy import run_peer
from esc_cli.audio.decode import Recording
from esc_cli.audio.find import sound_files
from esc_cli.audio.samples import join, resample

RATE = 44_100
CLIPS_AN_HOUR = 720


def write_inputs(source: Path, folder: Path) -> None:
    (folder / "files").mkdir()
    clips = []
    for path in sound_files(source)[:CLIPS_AN_HOUR]:
        with Recording(path) as recording:
            samples = np.resize(join(resample(recording.blocks(), recording.rate, RATE)), 5 * RATE)
        clips.append((samples.clip(-1, 1) * 32767).astype(np.int16))
    for index in range(2000):
        soundfile.write(folder / f"files/{index}.wav", clips[index % len(clips)], RATE)
    for hours in (1, 10):
        with soundfile.SoundFile(folder / f"{hours}h.wav", "w", RATE, 1) as file:
            for clip in clips * hours:
                file.write(clip)
    os.sync()


def main(source: Path, peer: str | None) -> None:
    def row(job: str, run: Measured, ratio: float, of: str) -> dict:
        return {"job": job, "seconds": run.seconds, "megabytes": round(run.megabytes), "ratio": ratio, "of": of}

    with TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(source, folder)
        torch = median_of(5, sys.executable, "-c", "import torch, torchaudio")
        starts = {
            "import torch and torchaudio": torch,
            "esc --help": median_of(9, ESC, "--help"),
            "one clip": median_of(9, ESC, "predict", folder / "files/0.wav"),
        }
        rows = [row(job, run, run.seconds / torch.seconds, "the import's time") for job, run in starts.items()]
        for job, path, seconds in (
            ("1 hour", "1h.wav", 3600),
            ("10 hours", "10h.wav", 36_000),
            ("2000 files", "files", 10_000),
        ):
            run = median_of(3 if job == "1 hour" else 1, ESC, "predict", folder / path, "--format", "csv")
            rows.append(row(job, run, seconds / run.seconds, "real time"))
        api = measure(sys.executable, "-c", f"import esc_cli; list(esc_cli.Classifier().events('{folder}/1h.wav'))")
        rows.append(row("1 hour through the Python API", api, 3600 / api.seconds, "real time"))
        if peer:
            seconds = run_peer(peer, "predict", folder / "1h.wav")["seconds"]
            rows.append(
                {
                    **row("1 hour by OpenSoundscape", api, 3600 / seconds, "real time"),
                    "seconds": seconds,
                    "megabytes": "",
                }
            )
    record("predict_speed", rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [*sys.argv, None][2]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
