"""The other commands as whole processes, on 200 clips and on 2,000. Training is brief, to show what surrounds it."""

import csv
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import ESC, measure, record
from benchmarks.speed.inputs import Inputs
from esc_cli.audio.find import sound_files

EXAMPLES = 192
BRIEF = ["--fold", 1, "--set", "train.epochs=2", "--set", f"train.examples_per_epoch={EXAMPLES}"]
RECIPES = {200: ["quick", "imagenet"], 2000: ["quick", "ptfmsan-short", "playitback-small"]}


def main(inputs: Inputs) -> None:
    rows = []

    def timed(job: str, *words: object, log: Path | None = None) -> None:
        run, rate = measure(ESC, *words), ""
        if log:
            rate = EXAMPLES / float(list(csv.DictReader(log.read_text().splitlines()))[-1]["seconds"])
        figures = {"seconds": run.seconds, "megabytes": round(run.megabytes), "examples_per_second": rate}
        rows.append({"job": job, "clips": clips, **figures})

    for clips, recipes in RECIPES.items():
        source = inputs.class_folders(clips)
        with TemporaryDirectory(dir=inputs.work) as name:
            # A copy without its cache, so that computing features is timed too.
            data = shutil.copytree(inputs.prepared(source), Path(name, "data"), ignore=shutil.ignore_patterns("cache"))
            for recipe in recipes:
                out = Path(name, recipe)
                words = ["train", "--recipe", recipe, "--data", data, "--out", out, *BRIEF]
                timed(f"train {recipe}", *words, log=out / "fold1/log.csv")
            run, files = Path(name, "quick"), sound_files(source)
            timed("evaluate", "evaluate", run)
            timed("evaluate, again", "evaluate", run)
            timed("export", "export", run, "--out", Path(name, "float.onnx"))
            timed("export --int8", "export", run, "--out", Path(name, "int8.onnx"), "--int8")
            timed("mix --batch", "mix", "--batch", "quick", "--data", data, "--out", Path(name, "batch"))
            if "playitback-small" in recipes:
                timed("mix", "mix", *files[:2], "--out", Path(name, "mix"))
                model = ["--model", Path(name, "playitback-small")]
                timed("predict --explain", "predict", files[0], *model, "--explain", Path(name, "explained"))
                timed("ablate --table 6 --dry-run", "ablate", "--table", 6, "--data", data, "--dry-run")
    record("command_speed", rows, keys=2)
