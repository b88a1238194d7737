"""Levels and surveys: how true the meter is, what is missed, and what it costs.

python -m benchmarks.survey meter AMBIENCE_FOLDER
python -m benchmarks.survey tune URBANSOUND8K_FOLDER
python -m benchmarks.survey loud URBANSOUND8K_FOLDER AMBIENCE_FOLDER
python -m benchmarks.survey week URBANSOUND8K_FOLDER AMBIENCE_FOLDER SCRATCH_FOLDER [FILES_TO_SCORE]
python -m benchmarks.survey opening SCRATCH_FOLDER/week.html

`speed` is a part of `benchmarks.speed`.
"""

import json
import re
import subprocess
import sys
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import openpyxl
import soundfile
import soxr

from benchmarks.common import ESC, measure, record
from benchmarks.scenes import RATE, as_background, clip_table, lay, loudest_part, read
from esc_cli import Classifier, Options
from esc_cli.audio.find import sound_files
from esc_cli.audio.levels import LevelMeter
from esc_cli.inference import loud as detector
from esc_cli.inference.journal import open_journal, stamp
from esc_cli.labels.record import UNIDENTIFIED

# IEC 61672-1's A-weighting at the third-octave frequencies from 31.5 Hz to 12.5 kHz.
TABLE = (
    "-39.4 -34.6 -30.2 -26.2 -22.5 -19.1 -16.1 -13.4 -10.9 -8.6 -6.6 -4.8 -3.2 -1.9 -0.8 0 0.6 1 1.2 1.3 1.2 1 "
    "0.5 -0.1 -1.1 -2.5 -4.3"
)
A_WEIGHTING = dict(zip(1000 * 10 ** (np.arange(-15, 12) / 10), map(float, TABLE.split()), strict=True))
SCENE_SECONDS, LAID_AT = 60, (4, 18, 32, 46)
WEEK_FILES = 7 * 24 * 60


def report(rows: dict[str, float]) -> None:
    record("survey", [{"figure": name, "value": value} for name, value in rows.items()])


def levels_of(samples: np.ndarray, rate: int):
    meter = LevelMeter(rate)
    meter.add(samples.astype(np.float32)[:, None])
    meter.finish()
    return meter.levels(None)


def meter(ambience: str) -> None:
    rows = {}
    for rate in (44_100, 48_000, 96_000):
        seconds = np.arange(4 * rate) / rate
        errors = [levels_of(np.sin(2 * np.pi * hz * seconds), rate).leq - db for hz, db in A_WEIGHTING.items()]
        tone = np.sin(2 * np.pi * 4000 * seconds)
        burst = levels_of(tone * (np.abs(seconds - 1.1013) < 0.1), rate).max - levels_of(tone, rate).max
        rows[f"worst tone error at {rate} Hz (dB)"] = float(np.abs(errors).max())
        rows[f"200 ms burst at {rate} Hz (dB)"] = burst
    street = np.concatenate([read(file) for file in sound_files(Path(ambience, "urban"))]) / 2
    began, piece = datetime(2025, 6, 2, 6, 57, 13), len(street) // 10 // RATE
    with TemporaryDirectory() as scratch:
        hours = []
        for count in (1, 10):
            (folder := Path(scratch, str(count))).mkdir()
            for number, part in enumerate(np.split(street[: 10 * piece * RATE], count)):
                soundfile.write(folder / f"{began + timedelta(seconds=number * piece):%Y%m%d_%H%M%S}.wav", part, RATE)
            measure(ESC, "predict", folder, "--out", out := folder.with_suffix(".xlsx"))
            hours.append([row[5] for row in list(openpyxl.load_workbook(out)["Hours"].values)[1:]])
    assert len(hours[0]) == 2
    report(rows | {"hourly Leq, ten files against one (dB)": float(np.abs(np.subtract(*hours)).max())})


def scenes(clips: list[Path], backgrounds: list[np.ndarray]):
    for number, first in enumerate(range(0, len(clips), len(LAID_AT))):
        scene = as_background(backgrounds[number % len(backgrounds)], SCENE_SECONDS)
        own = zip(clips[first : first + len(LAID_AT)], LAID_AT, strict=False)
        yield scene, [lay(scene, loudest_part(read(clip), 4), at, 20) for clip, at in own]


def covered(events, start: float, end: float) -> bool:
    """Rows must hold half of the clip's length."""
    times = np.linspace(start, end, 200)
    inside = sum((event.start <= times) & (times <= event.end) for event in events)
    return bool(np.mean(np.asarray(inside) > 0) >= 0.5)


def found_in(laid, backgrounds: list[np.ndarray]) -> dict[str, float]:
    classifier, outcomes = Classifier(options=Options(levels=True), threads=1), []
    for scene, spans in laid:
        events = classifier.classify(scene, RATE).events
        named = [event for event in events if event.label != UNIDENTIFIED]
        for start, end in spans:
            # The background may have a class too, and its row then covers the clip by chance.
            own = [event for event in events if event.end - event.start < end - start + 10]
            outcomes.append([covered(rows, start, end) for rows in (events, own, named)])
    alone = [classifier.classify(as_background(own[: SCENE_SECONDS * RATE]), RATE) for own in backgrounds]
    counts = [sum(event.label == UNIDENTIFIED for event in found.events) for found in alone]
    names = ("in a row", "in a row at most 10 s longer than they are", "in a row with a class")
    return {
        "clips": len(outcomes),
        **{f"clips {name}": float(share) for name, share in zip(names, np.mean(outcomes, 0), strict=True)},
        "unidentified events a minute of background alone": 60 * sum(counts) / sum(found.duration for found in alone),
        "backgrounds alone with no unidentified event": float(np.mean(np.equal(counts, 0))),
    }


def tune(urban: str) -> None:
    """Fold 1 alone: each background is one recording's clips, joined."""
    table = clip_table(Path(urban)).query("fold == 1")
    steady = table[table.label.isin(["air_conditioner", "engine_idling", "children_playing", "street_music"])]
    backgrounds = [np.concatenate(list(map(read, own.file[:4]))) for _, own in steady.groupby("group")]
    laid = list(scenes(list(table.file.sample(240, random_state=0)), backgrounds))
    for detector.MARGIN_DB in (10, 12, 15):
        print(detector.MARGIN_DB, found_in(laid, backgrounds), flush=True)


def loud(urban: str, ambience: str) -> None:
    clips = list(clip_table(Path(urban)).query("fold == 10").file.sample(frac=1, random_state=0))
    backgrounds = [read(file)[: SCENE_SECONDS * RATE].copy() for file in sound_files(Path(ambience))]
    report(found_in(scenes(clips, backgrounds), backgrounds))


def cpu_seconds(*words: object) -> float:
    done = measure(ESC, "predict", *words)
    return done.seconds * done.cores_busy


def speed(ambience: Path, scratch: Path) -> None:
    """CPU time of the whole command on 20 minutes of sound, the best of three."""
    street = np.resize(np.concatenate([read(file) for file in sound_files(Path(ambience, "urban"))]), 1200 * RATE) / 2
    file, rows = Path(scratch, "long.wav"), {}
    for rate, channels in ((16_000, 1), (48_000, 1), (48_000, 2), (96_000, 1), (96_000, 2)):
        samples = soxr.resample(street, RATE, rate)
        soundfile.write(file, np.stack([np.roll(samples, 99 * at) for at in range(channels)], 1), rate)
        runs = [[cpu_seconds(file, "--format", "csv", *more) for more in ([], ["--levels"])] for _ in range(3)]
        without, with_levels = np.min(runs, 0)
        rows[f"time with levels over time without, {rate} Hz, {channels} channel(s)"] = float(with_levels / without)
    file.unlink()
    report(rows)


def week(urban: str, ambience: str, scratch: str, scored: str = str(WEEK_FILES)) -> None:
    """Hard links to 72 minutes of street. All but the last `scored` take their journal entries from those."""
    pool, street, random = Path(scratch, "pool"), Path(scratch, "street"), np.random.default_rng(0)
    clips = list(clip_table(Path(urban)).query("fold == 10").file)
    roads = [read(Path(ambience, "urban", f"{name}.opus")) for name in ("road", "highway", "busy-street")]
    for folder in (pool, street):
        folder.mkdir(parents=True)
    for number in range(72):
        busy = np.sin(np.pi * ((number // 3 - 3) % 24) / 24)
        scene = as_background(roads[number % 3], 60) * 10 ** (0.8 * (busy - 1))
        for at in random.choice(LAID_AT, random.binomial(4, 0.1 + 0.5 * busy), replace=False):
            lay(scene, loudest_part(read(random.choice(clips)), 4), at, random.uniform(8, 22))
        soundfile.write(pool / f"{number}.wav", scene, RATE)
    origins = {}
    for minute in range(WEEK_FILES):
        clock = datetime(2025, 6, 2, 10) + timedelta(minutes=minute + (200 if minute > 4000 else 0))
        file = street / f"{clock:%Y%m%d_%H%M%S}.wav"
        origins[str(file)] = (
            pool / f"{int(clock.hour + clock.minute / 60 + random.normal(0, 0.7)) % 24 * 3 + random.integers(3)}.wav"
        )
        file.hardlink_to(origins[str(file)])
    rows = {}
    for suffix, fresh in (("html", int(scored)), ("xlsx", 0)):
        small, out = Path(scratch, f"pool.{suffix}"), Path(scratch, f"week.{suffix}")
        measure(ESC, "predict", pool, "--calibration", 110, "--out", small)
        settings = json.loads(small.with_name(f".{small.name}.journal").read_text().splitlines()[0])["settings"]
        with (
            open_journal(small, settings, list(map(str, pool.iterdir()))) as known,
            open_journal(out, settings, []) as new,
        ):
            for file in list(origins)[: WEEK_FILES - fresh]:
                outcome = known.recall(str(origins[file]))
                new.record(
                    replace(outcome, file=file, prediction=replace(outcome.prediction, start_time=None)), stamp(file)
                )
        done = measure(ESC, "predict", street, "--calibration", 110, "--out", out)
        rows |= {
            f"week as {suffix}: files scored in the measured run": fresh,
            f"week as {suffix}: CPU seconds": done.seconds * done.cores_busy,
            f"week as {suffix}: peak memory (MB)": done.megabytes,
            f"week as {suffix}: size (MB)": out.stat().st_size / 1e6,
        }
    rows["week: journal (MB)"] = Path(scratch, ".week.html.journal").stat().st_size / 1e6
    report(rows)


def opening(page: str) -> None:
    """By the browser's own clock. A script is added to a copy, as the page allows none."""
    timer = "<script>onload = () => { document.body.offsetHeight; document.title = `ms ${performance.now()}` }</script>"
    with TemporaryDirectory() as scratch:
        text = Path(page).read_text().replace("default-src", "script-src 'unsafe-inline'; default-src")
        (copy := Path(scratch, "page.html")).write_text(text + timer)
        words = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={scratch}", "--dump-dom", copy.as_uri()]
        shown = [subprocess.run(words, check=True, capture_output=True, text=True).stdout for _ in range(3)]
    seconds = [float(re.search(r"<title>ms ([\d.]+)", dom)[1]) / 1000 for dom in shown]
    report({"week as html: seconds to load and lay out in Chromium": float(np.median(seconds))})


if __name__ == "__main__":
    {part.__name__: part for part in (meter, tune, loud, week, opening)}[sys.argv[1]](*sys.argv[2:])
