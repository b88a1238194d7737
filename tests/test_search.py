import csv
import json
import os
import shutil
import sqlite3
import subprocess
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile

import esc_cli
from esc_cli.audio.decode import Recording
from esc_cli.audio.samples import join
from esc_cli.inference.head import smoothing
from esc_cli.labels.read import read_label_file
from esc_cli.search import update, windows
from esc_cli.search.index import Index
from esc_cli.search.stretch import read_stretch
from tests import sounds
from tests.conftest import ESC, become_rank, esc, esc_process

SWEEPS = [("card/a.wav", 7.0, 8.0), ("card/a.wav", 21.0, 24.0), ("card/site 2/b.flac", 12.5, 13.5)]


@pytest.fixture
def card():
    sounds.save(Path("card/a.wav"), sounds.scene(30, (7, "sweep", 1), (14, "beep", 1), (21, "sweep", 3)))
    sounds.save(Path("card/site 2/b.flac"), sounds.scene(20, (3, "knock", 1), (12.5, "sweep", 1)))
    sounds.save(Path("card/quiet.wav"), sounds.hiss(15, 3))
    sounds.save(Path("sweep.wav"), sounds.make("sweep", 5))
    return Path("card")


@pytest.fixture
def embedded(monkeypatch):
    """The names of the files that were embedded, since it was last cleared."""
    names, add = [], Index.add
    monkeypatch.setattr(Index, "add", lambda *given: (names.append(Path(os.fsdecode(given[1].path)).name), add(*given)))
    return names


def hits(model, *words, folder="card", like="sweep.wav", exit_code=0):
    result = esc("search", folder, "--like", like, "--model", model, "--format", "jsonl", *words, exit_code=exit_code)
    return [json.loads(line) for line in result.stdout.splitlines()]


def places(found):
    return sorted((hit["file"], hit["start"], hit["end"]) for hit in found)


def near(expected):
    return [(file, pytest.approx(start, abs=0.3), pytest.approx(end, abs=0.3)) for file, start, end in expected]


def test_hits_are_whole_events_with_tight_times_best_first(card, run):
    found = hits(run, "--top", 6)
    assert places(found[:3]) == near(SWEEPS)
    assert [hit["score"] for hit in found] == sorted((hit["score"] for hit in found), reverse=True)
    ordered = places(found)
    assert all(one[0] != two[0] or one[2] <= two[1] for one, two in pairwise(ordered))
    assert sorted(path.name for path in card.rglob("*")) == ["a.wav", "b.flac", "quiet.wav", "site 2"]


@pytest.mark.parametrize("like", ["card/a.wav#t=6.9,8.1", "card/a.wav#t=0:06.9,0:08.1", "examples"])
def test_an_example_may_be_a_stretch_or_a_folder(card, run, like):
    for seed in (1, 2):
        sounds.save(Path(f"examples/{seed}.wav"), sounds.make("sweep", seed, rate=44_100), 44_100)
    assert places(hits(run, "--top", 3, like=like)) == near(SWEEPS)


def test_the_python_api_agrees_with_the_command(card, run):
    archive = esc_cli.Archive("card", model=run)
    assert [vars(hit) for hit in archive.search(like="sweep.wav", top=3)] == hits(run, "--top", 3)
    Path("card/a.wav").unlink()
    archive.update()
    assert archive.search(like=["sweep.wav"], top=1)[0].file == "card/site 2/b.flac"


def test_fewer_hits_are_the_first_of_more(card, run):
    """The long sweep's two ends score best, and are two hits until its middle joins them."""
    found = esc_cli.Archive("card", model=run).windows
    rows = [(0, 21, 22, 9), (0, 24, 25, 8.9), (2, 12, 13, 8.8), (0, 22, 24, 8.7), (1, 1, 2, 1)]
    pieces = {found.over(span)[0]: span for span in (windows.Span(*row) for row in rows)}
    found.peak = lambda number, scores: pieces[number]
    numbers, scores = np.array(list(pieces)), np.array([[span.score] for span in pieces.values()])
    expected = [windows.Span(*row) for row in ((0, 21, 25, 9), rows[2], rows[4])]
    assert [found.peaks(numbers, scores, count) for count in (1, 2, 3)] == [expected[:1], expected[:2], expected]


def test_a_large_archive_is_sifted_by_its_means_first(card, run, monkeypatch):
    monkeypatch.setattr(windows, "SHORTLIST", 40)
    monkeypatch.setattr("esc_cli.search.query._SCORED_WINDOWS", 20)
    assert places(hits(run, "--top", 3)) == near(SWEEPS)


def test_words_find_the_sound_that_they_match(card, tiny_clap, monkeypatch):
    """The tiny model knows no English, so the words are given the meaning that it hears in a sweep."""
    assert len(esc("search", card, "--text", "a siren", "--model", tiny_clap, "--top", 4).stdout.splitlines()) == 5
    encoder = (archive := esc_cli.Archive(card, tiny_clap)).encoder
    sweep, hiss = (
        encoder.frames(np.resize(sound, encoder.info.window)).mean(0)[-encoder.layout.shared :]
        for sound in (sounds.make("sweep", 1, 3, 32_000), sounds.hiss(5, rate=32_000))
    )
    monkeypatch.setattr("esc_cli.search.archive.embed_words", lambda *_: (sweep - hiss) / np.linalg.norm(sweep - hiss))
    (best,) = archive.search("a sweep", top=1)
    assert any(file == best.file and best.start < end and start < best.end for file, start, end in SWEEPS)


def test_the_index_keeps_a_windows_smoothed_frames(card, tiny_clap):
    archive = esc_cli.Archive(card, tiny_clap)
    with Recording(card / "a.wav") as recording:
        exact = np.stack([window.frame_embeddings for window in archive.encoder.windows(recording)])
    exact = smoothing(exact.shape[1]) @ exact
    stored = archive.windows.frames(np.arange(len(exact)))
    assert np.square(stored - exact).sum() < 0.1 * np.square(exact - exact.mean((0, 1))).sum()


def test_only_new_and_changed_files_are_embedded_and_removed_ones_leave(card, run, embedded):
    hits(run)
    assert sorted(embedded) == ["a.wav", "b.flac", "quiet.wav"]
    embedded.clear()
    before = Index(next(Path("cache/index").iterdir())).summary()
    (card / "a.wav").unlink()
    sounds.save(card / "quiet.wav", sounds.scene(15, (4, "sweep", 1)))
    shutil.copy(card / "site 2/b.flac", card / "copy.flac")
    expected = [("card/copy.flac", 12.5, 13.5), ("card/quiet.wav", 4, 5), SWEEPS[2]]
    assert places(hits(run, "--top", 3)) == near(expected) and embedded == ["quiet.wav"]
    assert (after := Index(before.folder).summary()).size < before.size and after.seconds == 55


def test_a_moved_folder_is_neither_embedded_nor_read_again(card, run, embedded, monkeypatch):
    before = hits(run)
    card.rename("moved")
    monkeypatch.setattr(update, "file_digest", None)
    assert json.dumps(hits(run, folder="moved")) == json.dumps(before).replace("card/", "moved/")
    assert len(embedded) == 3 and Index(next(Path("cache/index").iterdir())).summary().files == 3


def test_recorders_on_one_schedule_are_not_taken_for_each_other(card, run):
    for site, start in (("east", 3), ("west", 9)):
        os.utime(sounds.save(Path(site, "0100.wav"), sounds.scene(15, (start, "sweep", 1))), ns=(1, 1))
        assert places(hits(run, "--top", 1, folder=site)) == near([(f"{site}/0100.wav", start, start + 1)])


def test_bad_files_are_named_each_time_and_the_rest_are_searched(card, run):
    (card / "junk.wav").write_text("not sound")
    (card / "gone.wav").symlink_to("nowhere")
    (card / "cut.flac").write_bytes((card / "site 2/b.flac").read_bytes()[:60_000])
    sounds.save(card / "silent.wav", np.zeros(160_000))
    for _ in range(2):
        result = esc("search", card, "--like", "sweep.wav", "--model", run, "--top", 3, exit_code=1)
        assert all(f"Error: card/{name}" in result.stderr for name in ("junk.wav", "gone.wav", "cut.flac"))
        assert result.stdout.count("card/a.wav") == 2 and "0:00:07.0" in result.stdout


def test_a_kill_loses_only_the_files_in_hand(card, run, embedded):
    for number in range(12):
        sounds.save(card / f"more{number}.wav", sounds.hiss(40, 10 + number))
    words = ["search", card, "--like", "sweep.wav", "--model", run, "--index", "index"]
    with subprocess.Popen([*ESC, *map(str, words)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (Path("index/index.sqlite").exists() and Index(Path("index")).files()):
            time.sleep(0.01)
        process.kill()
    done = len(Index(Path("index")).files())
    with Path("index/means-0.vectors").open("ab") as file:
        file.write(b"half a row")
    assert places(hits(run, "--index", "index", "--top", 3)) == near(SWEEPS)
    assert done and len(embedded) == 15 - done


def test_files_that_another_command_forgets_meanwhile_are_named(card, run, monkeypatch):
    snapshot = Index.snapshot
    monkeypatch.setattr(Index, "snapshot", lambda index: (index.forget(card / "site 2"), snapshot(index))[1])
    assert "b.flac was dropped" in esc("search", card, "--like", "sweep.wav", "--model", run, exit_code=1).stderr


def test_torchruns_ranks_share_the_files_and_the_first_answers(card, run, embedded, monkeypatch):
    become_rank(1, monkeypatch)
    assert not hits(run) and embedded == ["quiet.wav"]
    words = ["search", card, "--like", "sweep.wav", "--model", run, "--index", "fresh", "--format", "jsonl", "--top", 3]
    with subprocess.Popen([*ESC, *map(str, words)]) as second:
        first = esc_process(*words, env=os.environ | {"RANK": "0", "LOCAL_RANK": "0"})
    assert places(map(json.loads, first.stdout.splitlines())) == near(SWEEPS) and not second.returncode


def test_tables_and_clips_read_back(card, run):
    (card / "a.wav").rename(card / "=20250601_210000.wav")
    words = ["search", card, "--like", "sweep.wav", "--model", run, "--top", 3]
    expected = places(found := hits(run, "--top", 3))
    esc(*words, "--out", "hits.csv", "--clips", "clips")
    esc(*words, "--out", "hits.txt", "--format", "raven")
    for table in ("hits.csv", "hits.txt"):
        read = read_label_file(Path(table)).annotations
        assert sorted((os.path.relpath(each.file), each.start, each.end) for each in read) == near(expected)
        assert {each.label for each in read} == {"sweep"}
    rows = csv.DictReader(Path("hits.csv").read_text().splitlines())
    assert {row["clock_time"][:16] for row in rows} == {"2025-06-01T21:00", ""}
    lengths = sorted(soundfile.info(path).duration for path in Path("clips/sweep").iterdir())
    assert lengths == pytest.approx(sorted(hit["end"] - hit["start"] + 1 for hit in found), abs=0.01)
    esc(*words, "--out", "table.txt")
    assert Path("table.txt").read_text() == esc(*words).stdout
    assert "holds something else" in esc(*words, "--top", 2, "--out", "hits.csv", exit_code=2).stderr


def test_the_index_can_be_seen_and_deleted(card, run):
    esc("search", card, "--model", run, "--index-only")
    sounds.save(Path("other/a.wav"), sounds.scene(10, (4, "sweep", 1)))
    before = hits(run, folder="other")
    assert "75 s" in esc("search", "--show-index").stdout
    shutil.rmtree(card)
    result = esc("search", card, "--forget")
    assert "Forgot 3 file" in result.stderr and "10 s" in result.stdout
    assert hits(run, folder="other") == before
    esc("search", "other", "--forget")
    assert not sum(path.stat().st_size for path in Path("cache").rglob("*.vectors"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["card"], "Say what to look for"),
        (["card", "--text", "a dog"], "knows no words"),
        (["card", "--like", "none.wav"], "none.wav does not exist"),
        (["card", "--like", "card/a.wav#t=40,41"], "ends before that time"),
        (["card", "--like", "card/a.wav#t=9,8"], "comes before the start"),
        (["card", "--like", "card/a.wav#t=9"], "start and end"),
        (["card", "--like", "silent.wav"], "is silent"),
        (["card", "--like", "long.wav"], "Say where the sound is"),
        (["card", "--like", "bat.wav"], "lies above 8 kHz"),
        (["card", "--like", "sweep.wav", "--index", "card/index"], "among the recordings"),
        (["card", "--like", "sweep.wav", "--clips", "card/clips"], "among the recordings"),
        (["card", "--like", "sweep.wav", "--out", "hits.xlsx"], "does not write .xlsx"),
        (["empty", "--like", "sweep.wav"], "no sound files"),
        (["sweep.wav", "--like", "sweep.wav"], "is not a folder"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(card, run, embedded, words, message):
    Path("empty").mkdir()
    sounds.save(Path("silent.wav"), np.zeros(8000))
    sounds.save(Path("long.wav"), sounds.hiss(62))
    sounds.save(Path("bat.wav"), 0.3 * np.sin(np.arange(192_000) * 1.4) * np.hanning(192_000), 192_000)
    assert message in esc("search", *words, "--model", run, exit_code=2).stderr and not embedded


def test_an_index_of_another_encoder_a_newer_one_and_a_damaged_one_are_named(card, run):
    words = ["search", card, "--like", "sweep.wav", "--index", "index", "--model"]
    esc(*words, run)
    assert "another encoder" in esc(*words, run / "fold1", exit_code=2).stderr
    os.truncate("index/details-0.vectors", 100)
    assert "is damaged" in esc(*words, run, exit_code=1).stderr
    with sqlite3.connect("index/index.sqlite") as database:
        database.execute("UPDATE about SET value = '99' WHERE key = 'format'")
    assert "format version 99" in esc(*words, run, exit_code=2).stderr
    Path("index/index.sqlite").write_text("not a database, " * 99)
    assert "is damaged" in esc(*words, run, exit_code=1).stderr


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg", "opus", "m4a", "aac", "aiff", "webm", "wma", "wv"])
def test_a_stretch_lies_where_a_whole_reading_has_it(suffix):
    sounds.save(Path("in.wav"), sounds.scene(40, (3, "knock", 9), (30.2, "sweep", 1), rate=44_100), 44_100)
    subprocess.run(["ffmpeg", "-v", "error", "-i", "in.wav", path := Path(f"out.{suffix}")], check=True)
    with Recording(path) as recording:
        whole = join(recording.blocks())
    samples, rate = read_stretch(path, 30, 32)
    onsets = [np.argmax(np.abs(each) > 0.1) / rate for each in (samples, whole[30 * rate :])]
    assert len(samples) == 2 * rate and onsets[0] == pytest.approx(onsets[1], abs=0.01)
