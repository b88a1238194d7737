"""Can events be trusted? Street clips, false events on ambiences, scenes, pairs of sounds, and the delay of an alarm.

Usage: python -m benchmarks.soundscape DATA_FOLDER BUNDLED_RUN [PART...]
Needs `pip install sed_eval "setuptools<81"`. DATA_FOLDER holds esc50/, urbansound8k/ and ambience/.

The bundled model has heard all of ESC-50. Where a part uses those clips they are from fold 2, and the run's model of
that fold listens, with the final model's calibration and in 8 bits.
"""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import pandas as pd
from sed_eval.sound_event import EventBasedMetrics, SegmentBasedMetrics

from benchmarks.common import ESC, record
from benchmarks.scenes import (
    BRIEF,
    RATE,
    URBAN_IN_ESC50,
    as_background,
    clip_table,
    lay,
    loudest_part,
    read,
    scene_of,
    unheard_clips,
)
from esc_cli import Classifier, Options
from esc_cli.evaluation.scoring import training_data
from esc_cli.export.deploy import quantise
from esc_cli.inference.model_file import INFO_KEY
from esc_cli.parallel import ordered_map
from esc_cli.runs import Run

FOLD = 2
COLLAR, EVENT_SECONDS, PAIRS = 0.4, 1.5, 300
ALARMS = ("glass_breaking", "crying_baby")
# Those whose titles name none of ESC-50's classes.
AMBIENCES = [
    "horse-gallop", "whale", "seagulls", "river", "waterfall", "carousel", "church", "library", "office", "supermarket",
    "temple", "morse-code", "singing-bowl", "wind-chimes", "tuning-radio", "boiling-water", "crowd",
]  # fmt: skip
BACKGROUNDS = ("river", "waterfall", "library", "office", "supermarket", "crowd")

Event = tuple[str, np.ndarray]
Placed = tuple[str, float, float]


def fold_model(run: Run, fold: int, target: Path) -> Path:
    final, own = Classifier(run.folder).info, Classifier(run.model(fold)).info
    model = onnx.load(run.model(fold))
    sharpness = next(tensor for tensor in model.graph.initializer if tensor.name == "sharpness")
    sharpness.CopyFrom(onnx.numpy_helper.from_array(np.array(final.inverse_temperature, np.float32), "sharpness"))
    info = replace(own, thresholds=final.thresholds)
    next(entry for entry in model.metadata_props if entry.key == INFO_KEY).value = info.to_json()
    onnx.save(model, floats := target.with_stem("float"))
    quantise(floats, target, store := training_data(run), [s for s in store.segments if s.fold != fold])
    return target


def street(classifier: Classifier, clips: pd.DataFrame) -> Iterator[tuple[str, float, int]]:
    found = list(ordered_map(classifier.classify, clips.file))
    clips = clips.assign(said=[one.label for one in found], first=[one.top[0].label for one in found])
    known, other = clips[clips.label.isin(URBAN_IN_ESC50)], clips[~clips.label.isin(URBAN_IN_ESC50)]
    wanted = known.label.map(URBAN_IN_ESC50)
    yield "known classes named", (known.said == wanted).mean(), len(known)
    yield "known classes ranked first", (known["first"] == wanted).mean(), len(known)
    yield "other classes labelled", other.said.notna().mean(), len(other)
    for label, own in known.groupby("label"):
        yield f"{label} named", (own.said == URBAN_IN_ESC50[label]).mean(), len(own)
    for label, own in other.groupby("label"):
        yield f"{label} labelled", own.said.notna().mean(), len(own)


def false_events(classifier: Classifier, files: list[Path]) -> Iterator[tuple[str, float, int]]:
    for way, listen in (("files", classifier.classify), ("live", lambda file: classifier.follow(file, lambda _: None))):
        found = list(ordered_map(listen, files))
        count = sum(len(one.events) for one in found)
        yield f"events an hour, {way}", count * 3600 / sum(one.duration for one in found), count


def score(metrics: EventBasedMetrics | SegmentBasedMetrics, placed: Iterable[Placed], found: list) -> dict:
    def rows(events: Iterable[Placed]) -> list[dict]:
        return [{"event_label": label, "onset": start, "offset": end} for label, start, end in events]

    metrics.evaluate(rows(placed), rows((event.label, event.start, event.end) for event in found))
    return metrics.results_overall_metrics()["f_measure"]


def by_event(classes: list[str]) -> EventBasedMetrics:
    return EventBasedMetrics(classes, t_collar=COLLAR, percentage_of_length=0.0)


def scenes(classifier: Classifier, events: list[Event], backgrounds: list[np.ndarray]) -> Iterator[tuple]:
    classes = classifier.info.classes
    for level in (20, 10, 0):
        measures = {"event": by_event(classes), "segment": SegmentBasedMetrics(classes, time_resolution=1.0)}
        for index, background in enumerate(backgrounds):
            scene, placed = scene_of(events[index :: len(backgrounds)], background, level)
            found = classifier.classify(scene, RATE).events
            totals = {name: score(metrics, placed, found) for name, metrics in measures.items()}
        for name, total in totals.items():
            yield from ((f"+{level} dB, {name}-based {key}", value, len(events)) for key, value in total.items())


def pairs(
    classifier: Classifier, events: list[Event], backgrounds: list[np.ndarray], level: float, count: int = PAIRS
) -> Iterator[tuple[str, float, int]]:
    """Two events of different classes, a second apart. A pair counts if each is named when alone in that place."""

    def trial(seed: int) -> tuple[bool, bool] | None:
        random = np.random.default_rng(seed)
        first = events[random.integers(len(events))]
        second = (others := [event for event in events if event[0] != first[0]])[random.integers(len(others))]
        background = backgrounds[seed % len(backgrounds)]
        quiet = as_background(np.roll(background, random.integers(len(background))), 16)
        starts = np.cumsum([random.uniform(4, 8), len(first[1]) / RATE + 1])
        alone, placed = [quiet.copy(), quiet.copy()], []
        for scene, start, (label, samples) in zip(alone, starts, (first, second), strict=True):
            placed.append((label, *lay(scene, samples, start, level)))
            if not is_named(placed[-1], classifier.classify(scene, RATE).events):
                return None
        found = classifier.classify(alone[0] + alone[1] - quiet, RATE).events
        is_timed = bool(found) and score(by_event(classifier.info.classes), placed, found)["recall"] == 1
        return all(is_named(one, found) for one in placed), is_timed

    named, timed = zip(*filter(None, ordered_map(trial, range(count))), strict=True)
    yield "both named", np.mean(named), len(named)
    yield "both named and timed", np.mean(timed), len(timed)


def is_named(placed: Placed, found: list) -> bool:
    label, start, end = placed
    return any(event.label == label and event.start < end and event.end > start for event in found)


def alarms(model: Path, events: list[Event], background: np.ndarray) -> Iterator[tuple[str, float, int]]:
    """From each onset to its `started` line, by the clock, with the sound fed to `esc predict -` as it would arrive."""
    scene, placed = scene_of(events, background, 20)
    feed = ["ffmpeg", "-v", "error", "-f", "f32le", "-ar", str(RATE), "-i", "-", "-f", "wav", "-"]
    wav = subprocess.run(feed, input=(scene / np.abs(scene).max()).astype("<f4").tobytes(), capture_output=True).stdout
    command = [ESC, "predict", "-", "--model", model, "--format", "jsonl"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        began, chunk = time.monotonic() + 2, 2 * RATE // 20

        def play() -> None:
            for at in range(0, len(wav), chunk):
                time.sleep(max(0, began + (at + chunk) / 2 / RATE - time.monotonic()))
                process.stdin.write(wav[at : at + chunk])
            process.stdin.close()

        threading.Thread(target=play).start()
        lines = [(time.monotonic() - began, json.loads(line).get("started")) for line in process.stdout]
    for alarm in ALARMS:
        own = [(start, end) for label, start, end in placed if label == alarm]
        told = [at for at, started in lines if started and started["label"] == alarm]
        delays = [min(heard) - start for start, end in own if (heard := [at for at in told if start < at < end + 3])]
        yield f"{alarm}: announced", len(delays) / len(own), len(own)
        yield f"{alarm}: median seconds", np.median(delays), len(delays)
        yield f"{alarm}: most seconds", max(delays), len(delays)


def events_of(clips: pd.DataFrame, seconds: float = EVENT_SECONDS) -> list[Event]:
    return [(clip.label, loudest_part(read(clip.file), seconds)) for clip in clips.itertuples()]


def in_words(events: list[Event]) -> tuple[Classifier, list[Event]]:
    """The general model, listening for these events' classes."""
    events = [(label.replace("_", " "), samples) for label, samples in events]
    return Classifier("general", Options(classes=sorted({label for label, _ in events})), threads=1), events


def main(data: Path, run: Run, wanted: list[str], scratch: Path) -> None:
    clips = clip_table(data / "esc50").query(f"fold == {FOLD}")
    events = events_of(clips[clips.label.isin(BRIEF)])
    ambiences = {name: next((data / "ambience").rglob(f"{name}.*")) for name in AMBIENCES}
    real = [read(ambiences[name]) for name in BACKGROUNDS]
    hiss = [np.random.default_rng(0).normal(size=16 * RATE).astype(np.float32)]
    model = fold_model(run, FOLD, scratch / "int8.onnx")
    bundled, held_out = Classifier(threads=1), Classifier(model, threads=1)
    parts = {
        "street": lambda: street(bundled, unheard_clips(data / "urbansound8k", data / "esc50").query("fold == 10")),
        "ambiences": lambda: false_events(bundled, list(ambiences.values())),
        "scenes": lambda: scenes(held_out, events, real),
        "pairs-quiet": lambda: pairs(held_out, events, hiss, 40),
        "pairs-ambience": lambda: pairs(held_out, events, real, 20),
        "general-pairs-quiet": lambda: pairs(*in_words(events), hiss, 40, PAIRS // 2),
        "general-pairs-ambience": lambda: pairs(*in_words(events), real, 20, PAIRS // 2),
        "alarms": lambda: alarms(model, events_of(clips[clips.label.isin(ALARMS)], 4), real[2]),
    }
    for part in wanted or parts:
        rows = [{"part": part, "what": what, "value": float(value), "of": of} for what, value, of in parts[part]()]
        record("soundscape", rows, keys=2)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    with TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Run(Path(sys.argv[2])), sys.argv[3:], Path(folder))
