"""`esc prepare` of ESC-50 against one ffmpeg process a file; of ten times as many clips; and after a correction."""

import os
import shutil
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import ESC, measure, record
from benchmarks.speed.inputs import Inputs
from esc_cli.audio.find import sound_files
from esc_cli.parallel import ordered_map

FFMPEG_FILES = 100


def main(inputs: Inputs) -> None:
    sources = {"ESC-50": inputs.esc50()} | {f"{n} clips at 16 kHz": inputs.class_folders(n) for n in (2000, 20_000)}
    rows = []
    for job, source in sources.items():
        with TemporaryDirectory(dir=inputs.work) as folder:
            run = measure(ESC, "prepare", source, "--out", Path(folder, "out"))
        rows.append({"job": job, "seconds": run.seconds, "megabytes": round(run.megabytes), "ratio": ""})
    with TemporaryDirectory(dir=inputs.work) as folder:
        source = shutil.copytree(inputs.class_folders(2000), Path(folder, "clips"), copy_function=os.link)
        measure(*(command := (ESC, "prepare", source, "--out", Path(folder, "out"))))
        first, *_, last = sound_files(source)
        first.rename(last.with_name(first.name))
        run = measure(*command)
    job = "2000 clips again, with one label corrected"
    rows.append({"job": job, "seconds": run.seconds, "megabytes": round(run.megabytes), "ratio": ""})
    files = sound_files(inputs.esc50())
    for job, workers in (("one at a time", 1), ("on every core", None)):
        seconds = ffmpeg_seconds(files[:FFMPEG_FILES], workers) * len(files) / FFMPEG_FILES
        job = f"ESC-50 by ffmpeg, {job}; scaled from {FFMPEG_FILES} files"
        rows.append({"job": job, "seconds": seconds, "megabytes": "", "ratio": seconds / rows[0]["seconds"]})
    record("prepare_speed", rows)


def ffmpeg_seconds(paths: list[Path], workers: int | None) -> float:
    with TemporaryDirectory() as folder:
        began = time.perf_counter()
        commands = (["ffmpeg", "-nostdin", "-v", "error", "-i", p, "-ar", "20000", Path(folder, p.name)] for p in paths)
        list(ordered_map(subprocess.check_call, commands, workers))
        return time.perf_counter() - began
