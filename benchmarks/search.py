"""How well `esc search` and `esc review` find events laid over background, and how fast they are.

Usage: python -m benchmarks.search DATA_FOLDER WORK_FOLDER (hits | answers | predict)...

DATA_FOLDER holds esc50/, urbansound8k/, office/ and ambience/. The scenes and their indexes are kept in WORK_FOLDER.
`tune-hits` and `tune-answers` print the same figures for scenes of fold 1 alone, on which all constants were chosen.
`speed` and `keys` are parts of `benchmarks.speed`.
"""

import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from benchmarks import scenes
from benchmarks.common import ESC, Measured, measure, median_of, record
from esc_cli.audio.find import sound_files
from esc_cli.labels.read import read_label_file
from esc_cli.progress import Meter
from esc_cli.review.folder import DETECTIONS, ReviewFolder
from esc_cli.review.learning import ArchiveReview
from esc_cli.search.archive import Archive
from esc_cli.search.index import Index

DECIBELS, EVENT_SECONDS, SLOT_SECONDS = 10, 3.0, 9
MEASURED, TUNED = ["office", "urban"], ["tune-esc50", "tune-urban"]
STOPS = [10, 20, 40, 60, 100, 200]  # answers
URBAN_BACKGROUNDS = ["air_conditioner", "engine_idling"]
MORE_BACKGROUNDS = [
    "thunderstorm",
    "washing_machine",
    "helicopter",
    "pouring_water",
    "clock_tick",
    "church_bells",
    "hen",
]
# Ambiences whose titles say that they hold one of the classes, so that a right hit would count as a wrong one.
HOLDS_A_CLASS = {
    "office": "keyboard typewriter paper office library cafe restaurant crowded-bar crowd supermarket",
    "urban": "dog-barking ambulance-siren construction-site busy-street traffic carousel night-village crowd",
}


def sources(data: Path, name: str) -> tuple[pd.DataFrame, list[np.ndarray], int]:
    """A scene's clips, its backgrounds, and how many events it has of each class."""
    esc50, urban = scenes.clip_table(data / "esc50"), scenes.unheard_clips(data / "urbansound8k", data / "esc50")
    is_event = ~urban.label.isin(URBAN_BACKGROUNDS)
    if name in HOLDS_A_CLASS:
        files = [path for path in sound_files(data / "ambience") if path.stem not in HOLDS_A_CLASS[name].split()]
        beds = [scenes.as_background(scenes.read(file)) for file in files]
        if name == "office":
            return scenes.clip_table(data / "office").assign(group=lambda clips: clips.file), beds, 15
        return urban[is_event & (urban.fold != 1)], beds, 40
    first = pd.concat([esc50, urban]).query("fold == 1")
    steady = first[first.label.isin(scenes.STEADY + MORE_BACKGROUNDS)].groupby(["label", "group"]).head(1)
    beds = [scenes.as_background(scenes.read(file), 27) for file in steady.file]
    if name == "tune-esc50":
        return esc50[(esc50.fold == 1) & esc50.label.isin(scenes.BRIEF)], beds, 15
    return urban[is_event & (urban.fold == 1)], beds, 30


def make_scene(data: Path, folder: Path) -> dict:
    """Writes the recordings. Returns each class's events, and its examples, which come from other recordings."""
    if (kept := folder / "truth.json").exists():
        return json.loads(kept.read_text())
    (clips, beds, count), random = sources(data, folder.name), np.random.default_rng(0)
    slots = [(bed, at) for bed in range(len(beds)) for at in range(int(len(beds[bed]) / scenes.RATE / SLOT_SECONDS))]
    slots, truth = iter(random.permutation(slots).tolist()), {}
    for label, own in clips.groupby("label"):
        own = own.sample(frac=1, random_state=0)
        groups = own.group.unique()
        examples = own[own.group.isin(groups[: min(5, len(groups) // 2)])]
        placed = own[~own.group.isin(examples.group)]
        # One clip of each recording comes before a second of any.
        examples, placed = (
            part.iloc[part.groupby("group").cumcount().argsort(kind="stable")].file for part in (examples, placed)
        )
        truth[label] = {"examples": list(map(str, examples[:5])), "events": []}
        for file in np.resize(placed, count):
            (bed, slot), event = next(slots), scenes.loudest_part(scenes.read(file), EVENT_SECONDS)
            span = scenes.lay(beds[bed], event, slot * SLOT_SECONDS + random.uniform(1, 4), DECIBELS)
            truth[label]["events"].append([f"{bed}.flac", *span])
    (folder / "recordings").mkdir(parents=True, exist_ok=True)
    for number, bed in enumerate(beds):
        soundfile.write(folder / "recordings" / f"{number}.flac", bed * 0.9 / np.abs(bed).max(), scenes.RATE)
    kept.write_text(json.dumps(truth))
    return truth


def matches(found: list[tuple[str, float, float]], events: list[list]) -> list[int | None]:
    """The event that each overlaps, if any. Only the first to find an event has it."""
    taken: list[int | None] = []
    for file, start, end in found:
        own = (
            at for at, event in enumerate(events) if event[0] == Path(file).name and start < event[2] and event[1] < end
        )
        taken.append(next((at for at in own if at not in taken), None))
    return taken


def precision_and_recall(found: list[tuple[str, float, float]], events: list[list]) -> tuple[float, float]:
    """A second detection of one event is neither right nor wrong."""
    right = sum(at is not None for at in matches(found, events))
    wrong = sum(matches([each], events) == [None] for each in found)
    return right / max(1, right + wrong), right / len(events)


def first_ten(archive: Archive, truth: dict) -> list[dict]:
    rows = []
    for label, own in truth.items():
        triples = list(combinations(own["examples"], 3))[::4]
        for query, given in [("words", {"text": label}), *(("three examples", {"like": like}) for like in triples)]:
            hits = [(hit.file, hit.start, hit.end) for hit in archive.search(**given, top=10)]
            pairs = [
                (hit, own["events"][at])
                for hit, at in zip(hits, matches(hits, own["events"]), strict=True)
                if at is not None
            ]
            errors = [abs(hit[side] - event[side]) for hit, event in pairs for side in (1, 2)]
            rows.append(
                {
                    "query": query,
                    "label": label,
                    "precision": len(pairs) / 10,
                    "edge_seconds": np.median(errors or np.nan),
                }
            )
    return rows


def review(archive: Archive, label: str, own: dict, out: Path, stops: list[int]) -> Iterator[dict]:
    """Answers from the truth, and yields the figures at each stop."""
    shutil.rmtree(out, ignore_errors=True)
    session = ArchiveReview(archive, label, None, own["examples"][:3], ReviewFolder(out, label, Meter()))
    refits = [0.0]
    for count in range(1, stops[-1] + 1):
        clip = session.queue[0]
        session.answer(clip.id, matches([(clip.file, clip.start, clip.end)], own["events"]) != [None])
        if session.wants_more:
            began = time.process_time()
            session.refill()
            refits.append(time.process_time() - began)
        if count in stops:
            session.finish()
            table = [(each.file, each.start, each.end) for each in read_label_file(out / DETECTIONS).annotations]
            spans = session.detector.detections(archive.windows, Meter())
            alone = [(archive.windows.names[span.file], span.start, span.end) for span in spans]
            figures = (*precision_and_recall(table, own["events"]), *precision_and_recall(alone, own["events"]))
            names = ("precision", "recall", "model_precision", "model_recall")
            yield {
                "answers": count,
                "label": label,
                **dict(zip(names, figures, strict=True)),
                "refit_seconds": max(refits),
            }


def curves(archive: Archive, truth: dict) -> Iterator[dict]:
    for label, own in truth.items():
        yield from review(archive, label, own, archive.folder.with_name("reviews") / label, STOPS)


def accuracy(data: Path, work: Path, figures: Callable, names: list[str], results: str | None = None) -> None:
    """The mean over classes, of `first_ten` or of `curves`."""
    for name in names:
        truth = {label: own for label, own in make_scene(data, work / name).items() if len(own["examples"]) >= 3}
        table = pd.DataFrame(figures(Archive(work / name / "recordings", index=work / name / "index"), truth))
        key = table.columns[0]
        means = table.groupby(key).mean(numeric_only=True).reset_index()
        print(name, table.pivot_table("precision", "label", key).round(2).to_string(), sep="\n")
        if results:
            record(results, [{"events": name, **row} for row in means.to_dict("records")], keys=2)
        else:
            print(means.round(3).to_string())


def synthetic_archive(real: Archive, folder: Path, hours: int) -> None:
    """One-minute files, all links to one. The index holds the real one's vectors, each with its values rotated."""
    index, random = Index.for_encoder(real.encoder, folder / "index"), np.random.default_rng(0)
    if index.files():
        return
    (folder / "recordings").mkdir()
    minute = np.resize(scenes.read(real.windows.path(0)), 60 * scenes.RATE)
    soundfile.write(original := folder / "minute.wav", minute, scenes.RATE)
    _, means, details = real.index.snapshot()
    starts = np.minimum(np.arange(16) * 120_000, len(minute) - 160_000)

    def hour() -> dict[str, np.ndarray]:
        rows = random.integers(len(real.windows), size=60 * len(starts))
        block = {"means": means[rows], "details": details[rows]}
        block["details"]["start"] = np.tile(starts, 60)
        for records in block.values():
            records["values"] = np.roll(records["values"], random.integers(100), -1)
        return block

    # In one piece, as 60,000 commits would take minutes.
    index._write(0, 0, (hour() for _ in range(hours)))
    with index._transaction() as (database, _):
        for number in range(60 * hours):
            (path := folder.resolve() / "recordings" / f"{number}.wav").hardlink_to(original)
            stamp, entry = (path.stat().st_size, path.stat().st_mtime_ns), (number * len(starts), len(starts), 60)
            database.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?)", (bytes(path), *stamp, *[f"{number:032}"] * 2))
            database.execute("INSERT INTO recordings VALUES (?, ?, ?, ?, NULL, NULL)", (f"{number:032}", *entry))
        database.execute("UPDATE about SET value = ? WHERE key = 'rows'", (60 * hours * len(starts),))


def speed(data: Path, work: Path) -> None:
    like = [f"--like={file}" for file in make_scene(data, work / "urban")["dog_bark"]["examples"][:3]]
    real, rows = Archive(work / "urban" / "recordings", index=work / "urban" / "index"), []

    def note(job: str, took: Measured) -> None:
        cpu_seconds = took.seconds * took.cores_busy
        rows.append({"job": job, "seconds": took.seconds, "cpu_seconds": cpu_seconds, "megabytes": took.megabytes})

    for hours in (100, 1000):
        synthetic_archive(real, folder := work / f"{hours}-hours", hours)
        command = [ESC, "search", folder / "recordings", "--index", folder / "index"]
        note(f"{hours} hours, words", median_of(3, *command, "--text", "a dog barking"))
        note(f"{hours} hours, three examples", median_of(3, *command, *like))
    record("search_speed", rows)


def against_predict(data: Path, work: Path) -> None:
    """The time to index, and a review's detections, beside `esc predict` with the model that the review wrote."""
    own, folder = make_scene(data, work / "urban")["dog_bark"], work / "urban" / "recordings"
    with tempfile.TemporaryDirectory() as scratch:
        index, out = Path(scratch, "index"), Path(scratch, "review")
        indexing = measure(ESC, "search", folder, "--index", index, "--index-only")
        archive = Archive(folder, index=index)
        list(review(archive, "dog_bark", own, out, [60]))
        predicting = measure(ESC, "predict", folder, "--model", out, "--out", events := Path(scratch, "events.csv"))
        table, predicted = (
            [(Path(each.file).name, each.start, each.end) for each in read_label_file(path).annotations if each.label]
            for path in (out / DETECTIONS, events)
        )
        summary = archive.index.summary()
    pairs = [(own, predicted[at]) for own, at in zip(table, matches(table, predicted), strict=True) if at is not None]
    row = {
        "events": "urban",
        "index_megabytes_an_hour": summary.size / 1e6 / (summary.seconds / 3600),
        "index_cpu_seconds": indexing.seconds * indexing.cores_busy,
        "predict_cpu_seconds": predicting.seconds * predicting.cores_busy,
        "in_table": len(table),
        "predicted": len(predicted),
        "in_both": len(pairs),
        "edges_within_0.1_s": int(sum(np.allclose(own[1:], other[1:], atol=0.1) for own, other in pairs)),
    }
    record("search_against_predict", [row])


def keys(data: Path, work: Path) -> None:
    """From a key press until the next clip plays, for a listener who answers every 0.7 s."""
    from tests.review_page import Browser, serving

    like = [f"--like={file}" for file in make_scene(data, work / "urban")["dog_bark"]["examples"][:3]]
    words = [work / "urban" / "recordings", "--index", work / "urban" / "index", "--name", "dog", *like]
    with tempfile.TemporaryDirectory() as out, serving(*words, "--out", out) as (_, address), Browser() as browser:
        browser.get(address)
        browser.ready()
        browser.press(" ")
        browser.execute_script("""
            let pressed; window.waits = [];
            document.addEventListener("keydown", (event) => (pressed = event.timeStamp));
            document.addEventListener("playing", () => pressed && waits.push(performance.now() - pressed));""")
        for number in range(40):
            time.sleep(0.7)
            browser.answer("y" if number < 10 else "n")
        waits = np.array(browser.execute_script("return waits")) / 1000
    record(
        "review_speed", [{"answers": len(waits), "median_seconds": np.median(waits), "longest_seconds": waits.max()}]
    )


JOBS = {
    "hits": partial(accuracy, figures=first_ten, names=MEASURED, results="search"),
    "answers": partial(accuracy, figures=curves, names=MEASURED, results="review"),
    "tune-hits": partial(accuracy, figures=first_ten, names=TUNED),
    "tune-answers": partial(accuracy, figures=curves, names=TUNED),
    "predict": against_predict,
}

if __name__ == "__main__":
    if len(sys.argv) < 4 or not set(sys.argv[3:]) <= set(JOBS):
        sys.exit(__doc__)
    for job in sys.argv[3:]:
        JOBS[job](Path(sys.argv[1]), Path(sys.argv[2]))
