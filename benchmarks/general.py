"""The general model and the `pretrained` recipe, on sound that neither was tuned on.

Usage: python -m benchmarks.general DATA_FOLDER WORK_FOLDER [names|few|events|false_events]...

DATA_FOLDER holds esc50/ and urbansound8k/; office/, with a folder for each class of DCASE 2016 task 2's training set;
and ambience/, with recordings of places in folders such as nature/ and rain/.
"""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from benchmarks import scenes
from benchmarks.common import record
from esc_cli import Classifier, Options
from esc_cli.audio.find import sound_files
from esc_cli.data.prepare import prepare
from esc_cli.data.store import Store
from esc_cli.evaluation.scoring import Scored, score_folds, score_new_data
from esc_cli.inference.classifier import open_model
from esc_cli.parallel import ordered_map
from esc_cli.progress import Meter
from esc_cli.recipe.load import load_recipe
from esc_cli.recipe.schema import PrepareRecipe, TrainRecipe
from esc_cli.runs import Run
from esc_cli.training.pretrained import train_heads

FEW = 5
SITES = [
    "nature/river",
    "rain/light-rain",
    "urban/highway",
    "nature/wind-in-trees",
    "things/ceiling-fan",
    "animals/birds",
]
NO_OFFICE_SOUND = ["nature/*", "rain/*", "urban/highway*", "urban/road*", "urban/traffic*"]


def prepared(source: Path, work: Path, **options) -> Store:
    return prepare(PrepareRecipe(source=str(source), **options), work / f"{source.name}-prepared")[0]


def trained(store: Store, out: Path, fold: int | str = "all") -> Run:
    shutil.rmtree(out, ignore_errors=True)
    recipe = load_recipe(TrainRecipe, "pretrained", {"fold": fold})
    return train_heads(recipe, recipe.model, store, out, Meter())


def accuracy(what: str, *scored: Scored) -> dict:
    right = np.concatenate([each.votes.argmax(1) == each.truth.argmax(1) for each in scored])
    return {"what": what, "value": float(right.mean()), "of": f"{len(right)} clips"}


def stores(data: Path, work: Path) -> dict[str, Store]:
    return {name: prepared(data / name, work, sample_rate=scenes.RATE) for name in ("urbansound8k", "office")}


def names(data: Path, work: Path):
    for name, store in {"esc50": prepared(data / "esc50", work), **stores(data, work)}.items():
        yield accuracy(
            f"{name}: names alone", score_new_data(open_model("general", store.classes).path, store, Meter())
        )


def few(data: Path, work: Path):
    """Each of UrbanSound8K's folds is tested on two draws from the others, and the office clips on four from theirs."""
    random, (urban, office) = np.random.default_rng(0), stores(data, work).values()
    yield accuracy("urbansound8k: all", score_folds(trained(urban, work / "run"), urban, Meter()))

    def tested(store: Store, pool: list, test: list | None) -> Scored:
        own = ([s for s in pool if label in s.labels] for label in store.classes)
        chosen = [members[index] for members in own for index in random.choice(len(members), FEW, replace=False)]
        rest = test or [s for s in pool if s not in chosen]
        split = replace(store, segments=[*(replace(s, fold=2) for s in chosen), *(replace(s, fold=1) for s in rest)])
        return score_folds(trained(split, work / "run", 1), split, Meter())

    parts = [
        [[s for s in urban.segments if (s.fold == fold) == side] for side in (False, True)] for fold in urban.folds
    ]
    yield accuracy(f"urbansound8k: {FEW} clips a class", *(tested(urban, *part) for part in parts * 2))
    yield accuracy(f"office: {FEW} clips a class", *(tested(office, office.segments, None) for _ in range(4)))


def events(data: Path, work: Path):
    """At each site, five clips a class and half of its ambience teach a model. It hears others over the other half."""
    random, clips, counts = np.random.default_rng(0), scenes.clip_table(data / "office"), np.zeros(3)
    for site in SITES:
        folder, drawn = work / "site", clips.sample(frac=1, random_state=random).groupby("label")
        shutil.rmtree(folder, ignore_errors=True)
        for clip in drawn.head(FEW).itertuples():
            (folder / "clips" / clip.label).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(clip.file, folder / "clips" / clip.label / clip.file.name)
        taught, unheard = np.array_split(scenes.read(next(data.glob(f"ambience/{site}.*"))), 2)
        (folder / "background").mkdir()
        for number, part in enumerate(np.array_split(taught, 2)):
            soundfile.write(folder / f"background/{number}.wav", part, scenes.RATE, "FLOAT")
        run = trained(prepared(folder / "clips", folder, background=folder / "background"), folder / "run")
        scene, placed = scenes.scene_of(
            [(c.label, scenes.read(c.file)) for c in drawn.tail(4).itertuples()], unheard, 10
        )
        counts += scenes.count_hits(Classifier(run.folder).classify(scene, scenes.RATE).events, placed)
    hits, found, placed = counts
    yield {"what": "office events at +10 dB: precision", "value": hits / found, "of": f"{found:.0f} events"}
    yield {"what": "office events at +10 dB: recall", "value": hits / placed, "of": f"{placed:.0f} events"}


def false_events(data: Path, work: Path):
    clips = scenes.clip_table(data / "office").assign(label=lambda table: table.label.str.replace("_", " "))
    classifier = Classifier("general", Options(classes=sorted(set(clips.label))), threads=1)
    labels = np.array([found.label for found in ordered_map(classifier.classify, clips.file)])
    for what, shares in (("labelled", labels != None), ("labelled rightly", labels == clips.label)):  # noqa: E711
        yield {"what": f"office names, clean clips: {what}", "value": float(shares.mean()), "of": f"{len(clips)} clips"}
    places = [file for file in sound_files(data / "ambience") if any(map(file.match, NO_OFFICE_SOUND))]
    heard = list(ordered_map(classifier.classify, places))
    print(
        {
            file.stem: [event.label for event in found.events]
            for file, found in zip(places, heard, strict=True)
            if found.events
        }
    )
    count, hours = sum(len(found.events) for found in heard), sum(found.duration for found in heard) / 3600
    yield {"what": "office names, ambiences: events an hour", "value": count / hours, "of": f"{60 * hours:.0f} minutes"}


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    parts = {part.__name__: part for part in (names, few, events, false_events)}
    for name in sys.argv[3:] or parts:
        record("general", list(parts[name](Path(sys.argv[1]), Path(sys.argv[2]))))
