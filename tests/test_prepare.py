import json
import os
import shutil
import subprocess
import sys
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from esc_cli.data.prepare import fingerprint
from esc_cli.data.store import Store
from esc_cli.evaluation.scoring import clip_fingerprints, overlapping
from esc_cli.inference.excerpts import output_stem
from tests import sounds
from tests.conftest import TINY, esc, predictions


def prepare(*words, exit_code=0):
    result = esc("prepare", *words, "--out", "out", exit_code=exit_code)
    return Store.open(Path("out")), result


def fold_of(store):
    return {segment.file: segment.fold for segment in store.segments}


def test_class_folders_get_stratified_folds_at_their_own_rate():
    store, result = prepare(sounds.class_folders(Path("mine"), clips=10, rate=22_050))
    assert (store.classes, store.sample_rate, store.bandwidth_hz) == (list(sounds.CLASSES), 22_050, 11_025)
    assert set(Counter((s.fold, *s.labels) for s in store.segments).values()) == {2}
    assert "30 clips, 3 classes" in result.stdout and "--background" in result.stderr


def test_clips_are_trimmed_and_quiet_ones_keep_their_detail():
    clip = sounds.make("sweep")
    sounds.save(
        sounds.class_folders(Path("mine"), 2) / "sweep/quiet.wav", np.pad(clip, (700, 9000)) * 1e-4, subtype="FLOAT"
    )
    store, _ = prepare("mine")
    segment = next(segment for segment in store.segments if "quiet" in segment.file)
    assert store.samples(segment) * 1e4 == pytest.approx(clip, abs=2e-5)


def test_bad_files_are_named_and_the_rest_is_prepared():
    root = sounds.class_folders(Path("mine"), 3)
    (root / "beep/empty.wav").touch()
    (root / "beep/notes.wav").write_text("not sound")
    (root / "beep/._beep0.wav").write_text("sidecar")
    sounds.save(root / "stray.wav", sounds.make("beep"))
    sounds.save(root / "knock/silent.wav", np.zeros(8000))
    sounds.save(root / "knock/short.WAV", sounds.make("knock", seconds=0.05))
    sounds.save(root / "sweep/loud.wav", (9 * sounds.make("sweep", 40)).clip(-1, 1))
    store, result = prepare(root, exit_code=1)
    assert len(store.segments) == 11
    for expected in (
        "empty.wav is empty",
        "notes.wav is not sound",
        "stray.wav",
        "silent.wav",
        "short.WAV",
        "Clipped (1)",
    ):
        assert expected in result.stderr
    assert "._" not in result.stderr and "Only 5 fold" not in result.stderr and "beep is in 3" in result.stderr


def test_pieces_groups_and_copies_share_a_fold():
    root = sounds.class_folders(Path("mine"), 5)
    sounds.save(root / "beep/long.wav", sounds.make("beep", 9, seconds=45))
    for take in range(4):
        sounds.save(root / f"sweep/siteA_{take}.wav", sounds.make("sweep", 20 + take))
    sounds.save(root / "knock/copy.flac", sounds.make("knock", 0) * 0.3)
    store, result = prepare(root, "--group-by", "^(site.)_")
    folds = fold_of(store)
    for part, count in (("long.wav#t=", 5), ("siteA", 4)):
        found = [fold for file, fold in folds.items() if part in file]
        assert len(found) == count and len(set(found)) == 1
    assert folds["knock/copy.flac"] == folds["knock/knock0.wav"]
    assert "knock/copy.flac and knock/knock0.wav" in result.stderr
    assert sum(s.length for s in store.segments if "long" in s.file) == pytest.approx(45 * sounds.RATE, abs=20)


def test_given_folds_are_kept_and_their_leaks_reported(source):
    rows = [
        f"{path.name},{path.parent.name},{1 + index % 2},{index // 2}"
        for index, path in enumerate(sorted(source.glob("*/*")))
    ]
    Path("labels.csv").write_text("\n".join(["file,label,fold,group", *rows]))
    store, result = prepare(source, "--labels", "labels.csv")
    assert [segment.fold for segment in store.segments] == [1, 2] * 12
    assert "several given folds, which flatters results (12)" in result.stderr


def test_background_is_no_class_even_among_the_class_folders():
    root = sounds.class_folders(Path("mine"), 3)
    for seed in range(3):
        sounds.save(root / f"nothing/{seed}.wav", sounds.hiss(2, seed))
    store, result = prepare(root, "--background", root / "nothing")
    assert store.classes == list(sounds.CLASSES) and sum(not segment.labels for segment in store.segments) == 3
    assert "no background class" not in result.stderr


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_gives_what_its_folder_gives(source, data, kind):
    store, _ = prepare(shutil.make_archive("packed", kind, source.parent, source.name), "--folds", 2)
    assert store.fingerprint == Store.open(data).fingerprint
    assert not [path for path in Path().iterdir() if path.is_dir() and path.name != "out"]


def test_an_archive_cannot_write_outside_its_folder(source):
    with tarfile.open("bad.tar", "w") as tar:
        tar.add(source / "beep/beep0.wav", "../escaped.wav")
    assert "outside its folder" in esc("prepare", "bad.tar", exit_code=2).stderr
    assert not Path("escaped.wav").exists()


def test_a_link_in_an_archive_reads_only_the_archive(source):
    def pack(name, linked):
        with tarfile.open(name, "w:gz") as tar:
            tar.add(source, "sounds")
            link = tarfile.TarInfo("sounds/beep/again.wav")
            link.type, link.linkname = tarfile.SYMTYPE, linked
            tar.addfile(link)
        return name

    assert "25 clips" in esc("prepare", pack("good.tgz", "beep0.wav")).stdout
    assert "outside" in esc("prepare", pack("bad.tgz", str(source / "beep/beep0.wav")), exit_code=2).stderr


def test_the_stored_recipe_repeats_the_work(data):
    assert prepare("--recipe", data / "recipe.yaml")[0].fingerprint == Store.open(data).fingerprint


def test_a_folder_of_other_work_is_refused():
    root = sounds.class_folders(Path("mine"), 3)
    prepare(root)
    assert "folds: None there, 2 now" in prepare(root, "--folds", 2, exit_code=2)[1].stderr
    assert "is not prepared data" in esc("prepare", root, "--out", root, exit_code=2).stderr


def stored_bytes(*folders):
    return sum({f.stat().st_ino: f.stat().st_size for name in folders for f in Path(name).glob("*.i16")}.values())


def test_a_corrected_label_decodes_nothing_and_stores_no_second_copy(monkeypatch):
    root = sounds.class_folders(Path("mine"), 4)
    before, size = prepare(root)[0], stored_bytes("out")
    (root / "beep/beep0.wav").rename(root / "sweep/beep0.wav")
    esc("prepare", root, "--out", "elsewhere/fresh")
    fresh = Store.open(Path("elsewhere/fresh"))
    monkeypatch.setattr("esc_cli.data.ingest.Recording", None)
    assert prepare(root)[0].fingerprint == fresh.fingerprint != before.fingerprint
    esc("prepare", root, "--out", "second")
    assert stored_bytes("out", "second") == size
    shutil.rmtree("out")
    moved = Store.open(Path("second").rename("moved"))
    assert moved.spectrum == fresh.spectrum
    for ours, theirs in zip(moved.segments, fresh.segments, strict=True):
        assert np.array_equal(moved.samples(ours), fresh.samples(theirs))


def test_a_changed_sound_is_noticed_at_the_same_size_and_time():
    path = sounds.class_folders(Path("mine"), 3) / "beep/beep0.wav"
    before, stat = prepare("mine")[0], path.stat()
    old = before.samples(before.segments[0])
    sounds.save(path, -sounds.make("beep", 0))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = prepare("mine")[0]
    assert path.stat().st_size == stat.st_size and after.samples(after.segments[0]) == pytest.approx(-old, abs=1e-3)
    earlier = after.as_of(before.fingerprint)
    assert np.array_equal(earlier.samples(earlier.segments[0]), old)
    esc("prepare", "mine", "--out", "second")  # which takes none of the replaced sound along
    assert stored_bytes("second") == 2 * sum(segment.length for segment in after.segments)


def test_an_update_that_stops_leaves_the_store_as_it_was(monkeypatch):
    root = sounds.class_folders(Path("mine"), 3)
    before = prepare(root)[0]
    sounds.save(root / "beep/new.wav", sounds.make("beep", 30))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Store, "manifest", lambda _: 1 / 0)
        prepare(root)
    assert Store.open(Path("out")) == before
    after = prepare(root)[0]
    assert len(after.segments) == 10 and stored_bytes("out") == 2 * sum(s.length for s in after.segments)


def test_runs_keep_the_labels_that_they_began_with():
    root = sounds.class_folders(Path("mine"), 4)
    prepare(root, "--folds", 2)
    train = ["train", "--recipe", TINY, "--data", "out", "--fold"]
    esc(*train, 1, "--out", "run")
    figures = esc("evaluate", "run", "--format", "json").stdout
    (root / "beep/beep0.wav").rename(root / "sweep/beep0.wav")
    prepare(root, "--folds", 2)
    assert esc("evaluate", "run", "--format", "json").stdout == figures
    assert "--recipe run/recipe.yaml --out run" in esc(*train, 2, "--out", "run", exit_code=2).stderr
    esc("train", "--recipe", "run/recipe.yaml", "--out", "run", "--fold", 2)
    esc(*train, 1, "--out", "corrected")
    assert Path("run/fold2/model.onnx").exists() and len(list(Path("out/cache").glob("[!.]*"))) == 1


def test_a_clip_teaches_and_tests_only_the_classes_that_it_was_judged_for():
    """Most beeps are known only not to be knocks. Taken for background, they would silence the class."""
    rows = ["file,label,present"]
    for seed in range(16):
        for name in ("beep", "knock") if seed < 4 else ("beep",):
            sounds.save(Path(f"mine/{name}{seed}.wav"), sounds.make(name, seed))
            rows.append(f"{name}{seed}.wav," + (f"{name},yes" if seed < 4 else "knock,no"))
    Path("labels.csv").write_text("\n".join(rows))
    prepare("mine", "--labels", "labels.csv", "--folds", 2)
    esc("train", "--recipe", TINY, "--data", "out", "--out", "run", "--set", "train.background_share=0.7")
    found = json.loads(esc("evaluate", "run", "--format", "json").stdout)
    beep = found["classes"][0]
    assert (beep["label"], beep["false_alarms"], found["mean_average_precision"]) == ("beep", 0, 1)
    heard = predictions("--model", "run", *(f"mine/beep{seed}.wav" for seed in range(4, 16)))
    assert all(one["label"] == "beep" and one["top"][0]["probability"] > 0.6 for one in heard)


def test_raw_sound_kept_under_data_is_left_alone():
    esc("prepare", sounds.class_folders(Path("data/mine"), 2))
    assert len(Store.open(Path("data/mine-prepared")).segments) == 6


def test_unusable_sources_say_why():
    assert "Did you mean 'esc50'" in esc("prepare", "ecs50", exit_code=2).stderr
    assert "no sound files" in esc("prepare", ".", exit_code=2).stderr
    sounds.save(Path("flat/a.wav"), sounds.make("beep"))
    assert "have no labels" in esc("prepare", "flat", exit_code=2).stderr
    assert "needs two classes" in esc("prepare", ".", exit_code=1).stderr


def test_real_esc10_keeps_its_folds_and_is_recognised_in_another_encoding(real_data):
    store, _ = prepare(real_data / "esc10")
    assert (store.name, store.sample_rate, len(store.classes)) == ("esc10", 20_000, 10)
    assert all(str(segment.fold) == Path(segment.file).name[0] for segment in store.segments)
    # Under other names, only the sound itself can tell.
    for number, path in enumerate(
        sorted(real_data.glob("esc50/audio/1-*-1[02].opus")) + sorted(real_data.glob("esc50/audio/1-*-1[13].opus"))
    ):
        Path("renamed", path.stem.split("-")[-1]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, Path("renamed", path.stem.split("-")[-1], f"{number}.opus"))
    esc("prepare", "renamed")
    renamed = Store.open(Path("data/renamed")).segments
    heard = Counter(renamed[index].labels[0] for index in overlapping(renamed, clip_fingerprints(store.segments)))
    assert heard.total() >= 20 and heard["13"] == 0  # of 24; class 13, crickets, is not in ESC-10


def test_ultrasound_filed_among_other_classes_keeps_its_band():
    root = sounds.class_folders(Path("mine"), 3)
    sounds.save(root / "bat/0.wav", sounds.make("beep", seconds=4), 250_000)
    (root / "beep/beep0.txt").write_text("Recorded in the kitchen")
    store, _ = prepare(root)
    assert store.bandwidth_hz == 125_000 and store.segments[0].peak > 0.3


def folders(*names):
    for seed, name in enumerate(names):
        sounds.save(Path("mine", name, "1.wav"), sounds.make("knock", seed))
    shutil.rmtree("out", ignore_errors=True)
    store, result = prepare("mine")
    shutil.rmtree("mine")
    return store, result


def test_training_and_test_folders_are_a_split():
    store, result = folders(*(f"{split}/{name}" for split in ("Train", "test", "val") for name in ("owl", "fox")))
    assert (store.classes, store.training_fold, store.folds) == (["fox", "owl"], 0, [1])
    assert [s.fold for s in store.segments] == [0, 0, 1, 1, 0, 0] and "--recipe pretrained" in result.output
    assert folders("fold1/owl", "fold1/fox", "fold2/owl")[0].folds == [1, 2]
    assert folders("train", "test")[0].classes == ["test", "train"]


def test_birdnets_folders():
    store, _ = folders("-owl", "Noise", "fox", "owl", "owl,fox")
    expected = [([], ["owl"]), ([], []), (["fox"], []), (["owl"], []), (["fox", "owl"], [])]
    assert [(s.labels, s.absent) for s in store.segments] == expected
    assert folders("-6dB", "Wind", "Wind, light", "noise")[0].classes == ["-6dB", "Wind", "Wind, light", "noise"]


def test_clips_cut_from_one_recording_share_its_fold():
    root = sounds.class_folders(Path("mine"), 5)
    for site in (0, 1):
        source = sounds.save(root / f"beep/site{site}/06.00.wav", sounds.make("beep", 40 + site))
        for at, folder in enumerate(("mine/beep", "mine/knock", "mine/sweep/sure", "quiet")):
            name = f"{output_stem(str(source))}_{at}.500s_p0.9{site}.wav"
            sounds.save(Path(folder, name), sounds.make("knock", 50 + 4 * site + at))
    store, _ = prepare(root, "--background", "quiet")
    sites = [
        {(s.group, s.fold) for s in store.segments if f"site{n}" in s.file or f"p0.9{n}" in s.file} for n in (0, 1)
    ]
    assert [len(site) for site in sites] == [1, 1] and sites[0] != sites[1]
    shutil.rmtree("out")
    store, _ = prepare(root.rename("moved"), "--background", "quiet", "--group-by", r"site\d")
    assert len({s.fold for s in store.segments if "06" in s.file}) == 1


def test_a_corrected_group_never_keeps_the_old_manifest(source):
    def table(group):
        rows = (f"{path.name},{path.parent.name},{path.stem[-1]},{group}{path.stem}" for path in source.glob("*/*"))
        Path("labels.csv").write_text("\n".join(["file,label,fold,group", *rows]))
        return source, "--labels", "labels.csv"

    prepare(*table("a"))
    assert all(segment.group.startswith("b") for segment in prepare(*table("b"))[0].segments)


@pytest.mark.parametrize("release", sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda path: path.name)
def test_released_data_keeps_the_fingerprint_that_its_runs_hold(release):
    store = Store.open(release / "data/sounds")
    assert fingerprint(store) == store.fingerprint


def test_preparing_again_over_an_older_format_is_accepted(source):
    prepare(source)
    manifest = json.loads(Path("out/manifest.json").read_text()) | {"format": 2}
    for segment in manifest["segments"]:
        segment["file"] = segment["recording"]
        for key in ("absent", "recording", "start", "end", "shard"):
            del segment[key]
    next(Path("out").glob("decoded*")).unlink()
    Path("out/manifest.json").write_text(older := json.dumps(manifest))
    prepare(source)
    assert Path("out/manifest.json").read_text() == older and len(list(Path("out").glob("*.i16"))) == 1


def test_a_killed_prepare_leaves_its_unpacked_copy_only_until_the_next(source):
    archive = shutil.make_archive("packed", "zip", source)
    waits = "import esc_cli.data.prepare as p; p._build = lambda *_: (print(flush=True), input())"
    command = [sys.executable, "-c", f"{waits}; from esc_cli.commands import main; main()", "prepare", archive]
    with subprocess.Popen([*command, "--out", "other"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        prepare(archive)
        assert list(Path().glob(".*/beep/beep0.wav"))  # still in use
        process.kill()
    prepare(archive)
    assert not list(Path().glob(".esc-*"))


def test_a_recorders_own_format_is_reported():
    root = sounds.class_folders(Path("mine"), 2)
    (root / "beep/night.w4v").write_bytes(b"RIFF" + bytes(99))
    assert "beep/night.w4v is" in (message := prepare(root, exit_code=1)[1].stderr) and "Kaleidoscope" in message


def test_recipes_prints_a_file_and_never_denies_that_one_exists(data):
    assert esc("recipes", data / "recipe.yaml").stdout == (data / "recipe.yaml").read_text()
    assert "is a folder" in esc("recipes", data, exit_code=2).stderr
    for name in ("mine.yaml", "quick.yaml"):
        Path(name).touch()
    assert "should hold" in esc("recipes", "mine.yaml", exit_code=2).stderr
    assert esc("recipes", "quick.yaml").stdout == esc("recipes", "quick").stdout
