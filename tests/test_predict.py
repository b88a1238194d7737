import codecs
import csv
import io
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import soundfile

import esc_cli
from esc_cli.commands.display import say_next
from esc_cli.labels.read import read_label_file
from tests import sounds
from tests.conftest import ESC, esc, esc_process, predictions


def spans(record):
    return [
        (e["label"], pytest.approx(e["start"], abs=0.3), pytest.approx(e["end"], abs=0.3)) for e in record["events"]
    ]


@pytest.fixture
def recording():
    return sounds.save(Path("20240425_235950.WAV"), sounds.scene(40, (15, "beep", 2), (30, "sweep", 6)))


def test_a_clip_shows_its_top_classes(source, run):
    record = predictions("--model", run, source / "knock/knock0.wav")[0]
    assert (record["label"], record["duration"], record["top"][0]["label"], len(record["top"])) == (
        "knock",
        1,
        "knock",
        3,
    )
    table = esc("predict", "--model", run, source / "knock/knock0.wav")
    assert "(1.0 s): knock" in table.stdout and "█" in table.stdout and "tiny, trained on sounds" in table.stderr


def test_a_recording_shows_a_timeline_and_ranks_by_probability(run, recording):
    record = predictions("--model", run, recording)[0]
    assert spans(record) == [("beep", 15, 17), ("sweep", 30, 36)]
    assert {rank["label"] for rank in record["top"] if rank["probability"] > 0.9} == {"beep", "sweep"}
    assert record["events"][0]["clock_time"].startswith("2024-04-26T00:00:0")
    assert "2 events" in esc("predict", "--model", run, recording).stdout


def test_options_choose_classes_threshold_gap_and_channel(run, recording):
    def found(*words):
        return spans(predictions("--model", run, *words)[0])

    assert found(recording, "--classes", "Sweep,knock", "--hop", 0.1) == [("sweep", 30, 36)]
    assert found(recording, "--threshold", 1) == []
    hits = sounds.save(Path("hits.wav"), sounds.scene(20, (5, "sweep", 1), (7, "sweep", 1)))
    assert found(hits) == [("sweep", 5, 8)]
    assert found(hits, "--merge-gap", 0) == [("sweep", 5, 6), ("sweep", 7, 8)]
    stereo = sounds.save(Path("stereo.wav"), np.stack([sounds.make("beep"), sounds.make("sweep")], 1))
    assert [found(stereo, "--channel", channel)[0][0] for channel in (1, 2)] == ["beep", "sweep"]
    assert "no channel 3" in esc("predict", "--model", run, stereo, "--channel", 3, exit_code=1).stderr
    assert "It has beep" in esc("predict", "--model", run, stereo, "--classes", "bep", exit_code=2).stderr
    assert "The hop must" in esc("predict", "--model", run, stereo, "--hop", 9, exit_code=2).stderr


def test_times_do_not_drift_over_an_hour(run):
    with soundfile.SoundFile("hour.wav", "w", 11_025, 1, "PCM_U8") as file:
        file.write(sounds.make("beep", rate=11_025))  # or the silence would be trimmed
        file.write(np.zeros(3598 * 11_025, np.int16))
        file.write(sounds.scene(1, (0, "sweep", 0.6), rate=11_025))
    (event,) = predictions("--model", run, "hour.wav", "--classes", "sweep")[0]["events"]
    assert event["start"] == pytest.approx(3599, abs=0.02) and event["start"] == round(event["start"], 3)


@pytest.mark.parametrize("length", [1, 8319, 8320, 8321, 15 * 16_000, 15 * 16_000 + 1])
def test_any_length_gives_a_result(run, length):
    record = predictions("--model", run, sounds.save(Path("x.wav"), sounds.make("sweep", seconds=16)[5:][:length]))[0]
    assert record["label"] == (None if length == 1 else "sweep")
    assert all(0 <= event["start"] <= event["end"] <= record["duration"] for event in record["events"])


def test_folders_are_searched_and_bad_files_do_not_stop_the_rest(run):
    for name in ("card/a/ONE.WAV", "card/b/deep/two.flac", "card/.hidden/three.wav", "card/._four.wav"):
        sounds.save(Path(name), sounds.make("beep"), format="WAV")
    Path("card/a/empty.wav").touch()
    Path("card/CONFIG.TXT").touch()
    Path("card/loop").symlink_to("loop")
    Path("bare").mkdir()
    records = predictions("--model", run, "card", "missing.wav", "bare", exit_code=1)
    assert [record.get("label") or record["error"] for record in records] == [
        "beep",
        "card/a/empty.wav is empty (0 bytes); copy or record it again",
        "beep",
        "missing.wav does not exist; check the path",
        "bare is a folder with no sound files in it",
    ]


def test_awkward_names(run):
    for name in ("2024-04-25T20:23:00.wav", os.fsdecode(b"for\xeat.wav"), "[red]\x1b[2J.wav"):
        Path(name).write_bytes(sounds.save(Path("x.wav"), sounds.make("beep")).read_bytes())
        assert predictions("--model", run, name)[0]["label"] == "beep"
        assert "\x1b" not in esc("predict", "--model", run, name).stdout
    assert "[red]\\x1b[2J.wav" in esc("predict", "--model", run, name).stdout


def test_csv_has_every_file_and_no_formula(run):
    sounds.save(Path("=1+1.wav"), sounds.make("beep"))
    sounds.save(Path("quiet.wav"), np.zeros(9000))
    esc("predict", "--model", run, "=1+1.wav", "quiet.wav", "--out", "found.csv")
    rows = list(csv.DictReader(Path("found.csv").read_text().splitlines()))
    assert [(row["file"], row["label"]) for row in rows] == [("'=1+1.wav", "beep"), ("quiet.wav", "")]


def test_one_raven_table_for_three_files(run):
    for name in "abc":
        sounds.save(Path(f"site/{name}.wav"), sounds.scene(10.5, (2, "sweep", 1)))
    esc("predict", "--model", run, "site", "--format", "raven", "--out", "found.txt")
    rows = list(csv.DictReader(Path("found.txt").read_text().splitlines(), delimiter="\t"))
    assert [float(row["Begin Time (s)"]) - float(row["File Offset (s)"]) for row in rows] == pytest.approx(
        [0, 10.5, 21]
    )
    assert [(Path(a.file).name, round(a.start), a.label) for a in read_label_file(Path("found.txt")).annotations] == [
        (f"{name}.wav", 2, "sweep") for name in "abc"
    ]


def test_audacity_labels_read_back(run, recording):
    esc("predict", "--model", run, recording, "--format", "audacity", "--out", "found.txt")
    assert [(a.label, round(a.start)) for a in read_label_file(Path("found.txt")).annotations] == [
        ("beep", 15),
        ("sweep", 30),
    ]


def test_plots_and_clips(run):
    for folder in "ab":
        sounds.save(Path(folder, "hits.wav"), sounds.scene(20, (5, "sweep", 1), (7, "sweep", 1), rate=44_100), 44_100)
    for _ in range(2):  # the second time, the clips lie in the folder that is searched
        esc("predict", ".", "--model", run, "--plot", "--clips", "review")
    assert "holds recordings" in esc("predict", "--clips", "a", "b", exit_code=2).stderr
    esc("predict", "--model", run, "--plot", "a/hits.wav")
    assert len(list(Path("plots").glob("hits-*.png"))) == 2
    clips = [soundfile.info(path) for path in Path("review").glob("sweep/*.wav")]
    assert [(clip.samplerate, clip.duration) for clip in clips] == [(44_100, pytest.approx(4, abs=0.4))] * 2


def test_a_plot_replaces_only_a_plot(run, recording):
    words = ["predict", recording, "--model", run, "--plot", "figure.png"]
    esc(*words)
    esc(*words, "--threshold", 0.3)
    Path("figure.png").write_bytes(b"\x89PNG of my own")
    for more in ([], ["--out", "found.csv"], ["--out", "found.csv"]):
        assert "did not draw it" in esc(*words, *more, exit_code=2).stderr
    assert Path("figure.png").read_bytes() == b"\x89PNG of my own"
    assert "no .pdf" in esc(*words[:-1], "figure.pdf", exit_code=2).stderr


def test_two_models_clips_and_pictures_never_mix(run, recording):
    first, second = ["predict", "--model", run], ["predict", "--model", run / "fold1"]
    other = sounds.save(Path("other.wav"), sounds.make("knock"))
    esc(*first, recording, "--clips", "--plot")
    esc(*first, other, "--clips", "--plot", "--classes", "knock")
    clips = {path: path.read_bytes() for path in Path("clips").rglob("*.wav")}
    assert "another model" in esc(*second, recording, "--clips", exit_code=2).stderr
    assert "other settings" in esc(*first, recording, "--clips", "--merge-gap", 30, exit_code=2).stderr
    assert len(clips) == 3 and clips == {path: path.read_bytes() for path in Path("clips").rglob("*.wav")}
    assert "another model's pictures" in esc(*second, recording, "--plot", exit_code=2).stderr
    for number, path in enumerate(clips):
        path.rename(f"{number}.wav")
    esc(*second, recording, other, "--clips", "--plot")
    assert len(list(Path("plots").iterdir())) == 2


def test_a_label_in_another_script_is_drawn_with_a_font_that_has_it(monkeypatch):
    from fontTools.fontBuilder import FontBuilder
    from fontTools.pens.ttGlyphPen import TTGlyphPen

    from esc_cli.plots import canvas
    from esc_cli.plots.sounds import draw_timeline

    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 900))
    pen.lineTo((999, 0))
    pen.closePath()
    font = FontBuilder(1000)
    font.setupGlyphOrder([".notdef", "dog"])
    font.setupCharacterMap({ord("犬"): "dog"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "dog": pen.glyph()})
    font.setupHorizontalMetrics(dict.fromkeys([".notdef", "dog"], (1000, 0)))
    font.setupHorizontalHeader(ascent=900, descent=-100)
    font.setupNameTable({"familyName": "One Glyph", "styleName": "Regular", "psName": "OneGlyph"})
    font.setupOS2()
    font.setupPost()
    font.save("font.ttf")
    monkeypatch.setattr(canvas, "_system_fonts", lambda: [str(Path("font.ttf").resolve())])
    canvas._family_with.cache_clear()
    assert canvas.caption("é犬猫") == "é犬\\u732b"
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each box that it draws
        draw_timeline(Path("x.png"), "犬.wav", np.ones((9, 9), np.float32), 9, 8000, [(1, 2, "犬猫", 1)])
    canvas._family_with.cache_clear()


def test_out_holds_what_its_name_says(run, recording):
    words = ["predict", "--model", run, recording, sounds.save(Path("b.wav"), sounds.make("beep")), "--out"]
    for name in ("x.json", "x.tsv", "x.csv"):
        esc(*words, name)
    assert json.loads(Path("x.json").read_text()) == predictions(*words[1:-1])
    with Path("x.tsv").open() as tabs, Path("x.csv").open() as commas:
        rows = list(csv.DictReader(tabs, delimiter="\t"))
        assert rows == list(csv.DictReader(commas)) and [row["file"] for row in rows] == [recording.name] * 2 + [
            "b.wav"
        ]
    for refused in (["y.ods"], ["y.PDF"], ["y.wav"], ["y.csv", "--format", "table"]):
        assert "give --out a" in esc(*words, *refused, exit_code=2).stderr.lower()
        assert not list(Path().glob("*y.*"))


def test_letters_beyond_ascii_reach_excel_and_a_windows_pipe(run):
    words = ["predict", "--model", run, sounds.save(Path("étang 犬.wav"), sounds.make("beep")), "--format", "csv"]
    esc(*words, "--out", "found.csv")
    piped = esc_process(*words, env=os.environ | {"PYTHONIOENCODING": "cp1252"}).stdout
    assert "étang 犬.wav" in piped.decode() and Path("found.csv").read_bytes() == codecs.BOM_UTF8 + piped


def test_the_next_command_is_quoted_for_cmd_exe(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        say_next(["train", "--data", "data\\owls", "--out", "R&D\\my run\\"])
    assert capsys.readouterr().err.strip() == r'Next: esc train --data data\owls --out "R&D\my run\\"'


def test_a_run_with_no_final_model_says_so(run):
    shutil.copytree(run, "stopped", ignore=shutil.ignore_patterns("final"))
    message = esc("predict", "--example", "--model", "stopped").stderr
    assert "unfinished" in message and "uncalibrated" in message
    assert "calibrated" not in esc("predict", "--example", "--model", run).stderr


def test_a_killed_batch_resumes_to_the_same_output(run):
    first = sounds.save(Path("card/00.wav"), sounds.scene(60, (9, "beep", 1)))
    for number in range(1, 12):
        os.link(first, f"card/{number:02}.wav")
    words = ["predict", "card", "--model", run, "--format", "raven", "--out"]
    process, journal = subprocess.Popen([*ESC, *map(str, words), "killed.txt"]), Path(".killed.txt.journal")
    while not journal.exists() or journal.read_bytes().count(b"\n") < 3:
        assert process.poll() is None
        time.sleep(0.002)
    process.kill()
    process.wait()
    assert not Path("killed.txt").exists()
    with journal.open("a") as file:
        file.write('{"stamp": [1')
    assert "was begun with another top" in esc(*words, "killed.txt", "--top", 1, exit_code=2).stderr
    assert "already scored" in esc(*words, "killed.txt").stderr
    esc(*words, "whole.txt")
    assert Path("killed.txt").read_text() == Path("whole.txt").read_text()
    assert not list(Path().glob(".*partial*"))


def test_output_follows_changed_files_but_overwrites_nothing_else(run):
    words = ["predict", "x.wav", "--model", run, "--out", "found.csv"]
    for label, seconds in (("beep", 1), ("sweep", 2)):
        sounds.save(Path("x.wav"), sounds.make(label, seconds=seconds))
        esc(*words)
        assert label in Path("found.csv").read_text()
    assert "another threshold" in esc(*words, "--threshold", 0.2, exit_code=2).stderr
    sounds.save(Path("y.wav"), sounds.make("beep"))
    assert "x.wav" in esc("predict", "y.wav", *words[2:], exit_code=2).stderr
    Path("x.wav").unlink()
    assert "are gone" in esc(*words, exit_code=2).stderr
    Path("found.csv").write_text("my own notes")
    assert "exists" in esc(*words, exit_code=2).stderr
    assert Path("found.csv").read_text() == "my own notes"


def test_a_piped_48_khz_stereo_microphone_gives_events_while_it_runs(run):
    sound = sounds.scene(6, (1, "sweep", 1), rate=48_000)
    soundfile.write(wav := io.BytesIO(), np.stack([sound, sound], 1), 48_000, format="WAV")
    command = [*ESC, "predict", "-", "--model", str(run), "--format", "jsonl"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(wav.getvalue()[:40] + b"\0\0\0\x80" + wav.getvalue()[44:])  # arecord's size
        process.stdin.flush()
        assert select.select([process.stdout], [], [], 60)[0], "nothing was printed before the stream ended"
        started = json.loads(process.stdout.readline())["started"]
        assert (started["label"], started["start"]) == ("sweep", pytest.approx(1, abs=0.1))
        assert json.loads(process.stdout.readline())["event"]["label"] == "sweep"
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0  # although the pipe is still open
        assert json.loads(process.communicate()[0])["label"] == "sweep"


def test_predict_needs_only_the_small_installs_libraries():
    absent = "torch torchaudio pandas scipy sklearn matplotlib pydantic yaml onnx jinja2 pooch charset_normalizer"
    script = f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); import esc_cli.commands as c; c.main()"
    words = ["predict", "--example", "--out", "found.csv", "--clips", "review"]
    assert subprocess.run([sys.executable, "-c", script, *words]).returncode == 0
    assert "siren" in Path("found.csv").read_text()
    refused = subprocess.run([sys.executable, "-c", script, "prepare"], capture_output=True, text=True)
    assert refused.returncode == 2 and "not installed" in refused.stderr


def test_a_bad_model_is_named(run):
    Path("cut.onnx").write_bytes((run / "final/model.onnx").read_bytes()[:9000])
    Path("newer.onnx").write_bytes((run / "final/model.onnx").read_bytes().replace(b'"format": 2', b'"format": 9'))
    for model, message in (
        ("cut.onnx", "damaged"),
        ("newer.onnx", "version 9"),
        ("none", "no model"),
        (".", "no finished"),
    ):
        assert message in esc("predict", "--example", "--model", model, exit_code=2).stderr
    assert b"Traceback" not in esc_process("predict", "--example", "--model", "cut.onnx").stderr


def test_the_python_api(run, recording):
    classifier, clip = esc_cli.Classifier(run), sounds.make("knock", rate=44_100)
    stereo = np.stack([clip, clip])
    for array in (clip, stereo, stereo.T, (clip * 16_000).astype(np.int16)):
        assert classifier.classify(array, 44_100).label == "knock"
    assert [event.label for event in classifier.events(recording)] == ["beep", "sweep"]
    first, same, other = (
        classifier.embed(sounds.make(*what), sounds.RATE).mean(0) for what in (("beep", 1), ("beep", 2), ("knock", 1))
    )
    assert first.shape == (16,) and np.linalg.norm(first - same) < np.linalg.norm(first - other)
    with pytest.raises(esc_cli.UsageError, match="sample rate"):
        classifier.classify(clip)
    with pytest.raises(esc_cli.AudioError, match="does not exist"):
        classifier.classify("missing.wav")
