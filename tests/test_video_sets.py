import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from esc_cli.data.store import Store
from esc_cli.evaluation.evaluate import evaluate
from esc_cli.recipe.load import load_recipe
from esc_cli.recipe.schema import EvaluateRecipe, TrainRecipe
from tests import sounds
from tests.conftest import TINY, esc, predictions

AUDIOSET_HEAD = (
    "# Segments csv created Sun Mar  5\n# num_ytids=4\n# YTID, start_seconds, end_seconds, positive_labels\n"
)
AUDIOSET_CLASSES = 'index,mid,display_name\n0,/m/b,"Beep, bleep"\n1,/m/k,"Knock"\n2,/m/s,"Sweep"\n'
EPIC_HEAD = "narration_id,video_id,start_timestamp,stop_timestamp,narration,verb,verb_class,noun,noun_class\n"


def prepared(*options):
    result = esc("prepare", "media", *options, "--out", "data")
    return Store.open(Path("data")), result.stderr


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def test_audioset_takes_cut_clips_and_whole_videos_and_counts_what_is_missing():
    write("tables/class_labels_indices.csv", AUDIOSET_CLASSES)
    write(
        "tables/balanced_train_segments.csv",
        AUDIOSET_HEAD
        + '--PJHxphWEs, 30.000, 40.000, "/m/b,/m/k"\nYZhevVpy1s0, 20.000, 30.000, "/m/k"\n'
        + 'gone_gone_1, 0.000, 10.000, "/m/s"\n',
    )
    write("tables/eval_segments.csv", AUDIOSET_HEAD + 'aE2O5G5WE00, 50.000, 60.000, "/m/s"\n')
    sounds.save(Path("media/Y--PJHxphWEs.wav"), sounds.make("beep", seconds=10))
    sounds.save(Path("media/A title [YZhevVpy1s0].flac"), sounds.scene(35, (22, "knock", 2)))
    sounds.save(Path("media/aE2O5G5WE00_50000_60000.wav"), sounds.make("sweep", seconds=10))
    store, messages = prepared("--labels", "tables")
    assert [(s.file, s.labels, s.fold) for s in store.segments] == [
        ("Y--PJHxphWEs.wav", ["Beep, bleep", "Knock"], 0),
        ("A title [YZhevVpy1s0].flac#t=20.000,30.000", ["Knock"], 0),
        ("aE2O5G5WE00_50000_60000.wav", ["Sweep"], 1),
    ]
    assert (store.task_name, store.folds, store.sample_rate) == ("multi-label", [1], 16_000)
    assert "of 4 rows, as their media is missing (1)" in messages
    assert "gone_gone_1" in messages


def test_audioset_without_its_class_list_says_so():
    sounds.save(Path("media/aE2O5G5WE00.wav"), sounds.make("sweep"))
    table = write("eval_segments.csv", AUDIOSET_HEAD + 'aE2O5G5WE00, 0, 10, "/m/s"\n')
    assert "class_labels_indices.csv" in esc("prepare", "media", "--labels", table, exit_code=2).stderr


def test_audiosets_real_class_list_names_the_classes(real_data):
    shutil.copy(real_data / "annotations/audioset-class_labels_indices.csv", ".")
    sounds.save(Path("media/aE2O5G5WE00.wav"), sounds.make("sweep"))
    table = write("eval_segments.csv", AUDIOSET_HEAD + 'aE2O5G5WE00, 0.000, 10.000, "/m/09x0r,/m/05zppz"\n')
    assert prepared("--labels", table)[0].classes == ["Male speech, man speaking", "Speech"]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_vggsounds_whole_table_keeps_its_split_and_its_commas(separator):
    rows = [("abcdefghijk", 30, '"beep, bleep"', "train"), ("-bcdefghijk", 0, "knock", "test")]
    table = write("vggsound.csv", "Saved today\n\n" + "".join(separator.join(map(str, row)) + "\n" for row in rows))
    sounds.save(Path("media/abcdefghijk_000030.wav"), sounds.make("beep"))
    sounds.save(Path("media/-bcdefghijk_000000.wav"), sounds.make("knock"))
    store, _ = prepared("--labels", table)
    assert [(s.labels, s.fold) for s in store.segments] == [(["beep, bleep"], 0), (["knock"], 1)]


def test_a_first_row_whose_id_a_spreadsheet_ruined_is_counted_as_missing():
    rows = "#NAME?,1,dog,test\nbbcdefghijk,0,dog,test\ncbcdefghijk,0,cat,test\n"
    for seed, video in enumerate(("bbcdefghijk", "cbcdefghijk")):
        sounds.save(Path(f"media/{video}.wav"), sounds.make("knock", seed))
    _, messages = prepared("--labels", write("vggsound.csv", rows))
    assert "of 3 rows" in messages and "row 1: #NAME?" in messages


def test_notes_with_a_split_column_are_not_taken_for_vggsound():
    sounds.class_folders(Path("media"), clips=2)
    write("media/notes.csv", "clip_id,site,date,split\ndog_bark_01,park,2024-05-01,train\n")
    assert prepared()[0].classes == list(sounds.CLASSES)


def test_a_cut_clip_that_could_be_either_of_two_rows_is_left_out():
    rows = "abcdefghijk,30,dog,test\nabcdefghijk,90,cat,test\nbbcdefghijk,0,dog,test\ncbcdefghijk,0,cat,test\n"
    for seed, video in enumerate(("abcdefghijk", "bbcdefghijk", "cbcdefghijk")):
        sounds.save(Path(f"media/{video}.wav"), sounds.make("knock", seed))
    store, messages = prepared("--labels", write("vggsound.csv", rows))
    assert [segment.labels for segment in store.segments] == [["dog"], ["cat"]] and "needs its start" in messages


def test_a_users_table_of_videos_named_by_a_phone_is_not_taken_for_vggsound():
    names = [f"VID20240425_20230{number}" for number in range(4)]
    for number, name in enumerate(names):
        sounds.save(Path(f"media/{name}.wav"), sounds.make("knock", number, rate=44_100), 44_100)
    table = write("labels.csv", "file,label\n" + "".join(f"{n}.mp4,{'ab'[i % 2]}\n" for i, n in enumerate(names)))
    store, _ = prepared("--labels", table, "--folds", 2)
    assert (store.sample_rate, store.folds) == (44_100, [1, 2])


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_vggsounds_real_rows_over_video(real_data):
    table = real_data / "annotations/vggsound-test.head.csv"
    rows = list(csv.reader(table.read_text().splitlines()))
    for seed, (name, _) in enumerate(rows[1:60]):
        sounds.save(Path("media", name).with_suffix(".wav"), sounds.make("knock", seed, 0.5))
    picture, sound = ["-f", "lavfi", "-i", "color=s=32x32:d=1"], ["-f", "lavfi", "-i", "sine=d=1"]
    subprocess.run(["ffmpeg", "-v", "error", *picture, *sound, f"./media/{rows[0][0]}"], check=True)
    store, messages = prepared("--labels", table)
    assert [segment.labels for segment in store.segments] == [[label] for _, label in rows[:60]]
    assert len(store.folds) == 5  # with one split alone, there is nothing official to keep
    assert "missing (20)" in messages


def test_epics_real_rows_are_cut_from_their_video(real_data):
    table = real_data / "annotations/EPIC_100_validation.head.csv"
    rows = list(csv.DictReader(table.read_text().splitlines()))
    sounds.save(Path("media/P01/P01_11.flac"), sounds.hiss(600, rate=8000), 8000)
    store, _ = prepared("--labels", table)
    assert (store.segments[0].file, store.segments[0].labels) == (
        "P01/P01_11.flac#t=0.000,1.890",
        ["noun:2 plate", "verb:0 take"],
    )
    assert len(store.classes) == len({row["verb_class"] for row in rows}) + len({row["noun_class"] for row in rows})


def test_verbs_and_nouns_are_learned_and_scored_as_scikit_learn_scores_them():
    """The verb is the kind of sound, and the noun is whether a low tone lies under it."""
    for video, split, count in (("P01_01", "train", 48), ("P02_01", "validation", 24)):
        actions = [(sounds.CLASSES[index % 3], index // 3 % 2) for index in range(count)]
        tone = 0.3 * np.sin(np.arange(sounds.RATE) * 0.06)
        parts = [sounds.make(verb, count + at) + tone * noun for at, (verb, noun) in enumerate(actions)]
        sounds.save(Path(f"media/{video}.wav"), np.concatenate(parts) / 2)
        lines = [
            f"{video}_{at},{video},00:00:{at:02}.00,00:00:{at + 1:02}.00,x,{verb},{sounds.CLASSES.index(verb)},"
            f"{['cup', 'pan'][noun]},{noun}\n"
            for at, (verb, noun) in enumerate(actions)
        ]
        write(f"media/EPIC_100_{split}.csv", EPIC_HEAD + "".join(lines))
    prepared()
    esc("train", "--recipe", TINY, "--data", "data", "--out", "run", "--set", "train.final_model=false")
    assert [path.name for path in Path("run").glob("f*")] == ["fold1"]

    found = json.loads(esc("evaluate", "run", "--format", "json").stdout)
    scored = evaluate(EvaluateRecipe(run=Path("run"))).scored
    nouns, verbs = ((scored.truth[:, h].argmax(1), scored.votes[:, h].argmax(1)) for h in (slice(2), slice(2, 5)))
    assert found["clips"] == 24
    assert [head["head"] for head in found["heads"]] == ["noun", "verb"]
    assert [head["accuracy"] for head in found["heads"]] == [
        metrics.accuracy_score(*nouns),
        metrics.accuracy_score(*verbs),
    ]
    assert found["accuracy"] == metrics.accuracy_score(3 * nouns[0] + verbs[0], 3 * nouns[1] + verbs[1]) > 0.7
    sounds.save(Path("new.wav"), (sounds.make("beep", 500) + tone) / 2)
    assert predictions("--model", "run", "new.wav")[0]["label"] == "noun:1 pan;verb:0 beep"

    table = Path("media/EPIC_100_validation.csv")
    write("reworded.csv", table.read_text().replace("beep", "bleep"))
    esc("prepare", "media", "--labels", "reworded.csv", "--out", "other")
    assert json.loads(esc("evaluate", "run", "--data", "other", "--format", "json").stdout)["heads"] == found["heads"]


@pytest.mark.parametrize("name", ["audioset", "vggsound", "epic-kitchens"])
def test_each_set_has_a_recipe_with_three_replays(name):
    assert load_recipe(TrainRecipe, name).model.playback.replays == 3
