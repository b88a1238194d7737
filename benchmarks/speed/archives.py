"""Levels, surveys, search and review on a recorder's card, small and ten times as large, as whole processes."""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import ESC, measure, median_of, record
from benchmarks.speed.inputs import Inputs
from esc_cli.audio.find import sound_files
from tests.review_page import serving

WORDS = "a dog barking"


def main(inputs: Inputs) -> None:
    rows, example = [], sound_files(inputs.esc50())[0]
    measure(ESC, "predict", example, "--model", "general", "--classes", WORDS)  # converts it, the first time

    def timed(job: str, *command: object, repeats: int = 1) -> None:
        run = median_of(repeats, *command)
        rows.append({"job": job, "minutes": minutes, "seconds": run.seconds, "megabytes": round(run.megabytes)})

    for minutes in (6, 60):
        card = inputs.card(minutes)
        with TemporaryDirectory(dir=inputs.work) as name:
            predict, index = (ESC, "predict", card), Path(name, "index")
            timed("predict", *predict, "--format", "csv")
            timed("predict --levels", *predict, "--format", "csv", "--levels")
            levels = "c = Classifier(options=Options(levels=True)); [c.classify(file) for file in card.iterdir()]"
            timed("levels, Python API", *python(card, levels))
            for survey in ("survey.html", "survey.xlsx"):
                timed(survey, *predict, "--out", Path(name, survey))
            search = (ESC, "search", card, "--index", index)
            timed("search --index-only", *search, "--index-only")
            timed("search --text", *search, "--text", WORDS, repeats=3)
            timed("search --like", *search, "--like", example, repeats=3)
            timed("search, Python API", *python(card, f"Archive(card, index={str(index)!r}).search({WORDS!r})"))
            began = time.perf_counter()
            with serving(card, "--index", index, "--name", "dog", "--text", WORDS, "--out", Path(name, "review")):
                seconds = time.perf_counter() - began
            rows.append({"job": "review, until it serves", "minutes": minutes, "seconds": seconds, "megabytes": ""})
    record("archive_speed", rows, keys=2)


def python(card: Path, code: str) -> tuple[str, ...]:
    return sys.executable, "-c", f"import pathlib; from esc_cli import *; card = pathlib.Path({str(card)!r}); {code}"
