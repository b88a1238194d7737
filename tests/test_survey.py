import base64
import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tracemalloc
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import soundfile

import esc_cli
from esc_cli.audio.levels import LevelMeter
from esc_cli.labels.folders import read_folders
from esc_cli.labels.read import read_label_file
from esc_cli.labels.record import UNIDENTIFIED
from esc_cli.survey import workbook
from tests import sounds
from tests.conftest import ESC, become_rank, esc, esc_process, predictions

RATE = sounds.RATE
NO_CLASSES = ("--threshold", 1)


def near(value, within=0.05):
    return pytest.approx(value, abs=within)


def tone(seconds, decibels=0, hertz=1000, rate=RATE):
    return 10 ** (decibels / 20) * np.cos(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def with_tones(seconds, *tones, hertz=1000):
    """Hiss at about -48 dB, with each (start, seconds, decibels) laid over it."""
    sound = sounds.hiss(seconds)
    for start, length, decibels in tones:
        sound[round(start * RATE) :][: round(length * RATE)] += tone(length, decibels, hertz)
    return sound


def metered(samples, rate=RATE, block=2**17):
    meter, channels = LevelMeter(rate, keeps_log=True), samples.reshape(len(samples), -1).astype(np.float32)
    for start in range(0, len(samples), block):
        meter.add(channels[start : start + block])
    meter.finish()
    return meter


def save(name, samples):
    return sounds.save(Path(name), samples, subtype="FLOAT")


def sheets(*words, out="survey.xlsx", exit_code=0):
    """Rows by heading, less each heading's unit."""
    esc("predict", *words, "--out", out, exit_code=exit_code)
    tables = {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(out)}
    return {
        name: [dict(zip((re.sub(r" \(dB.*", "", h or "") for h in rows[0]), row, strict=True)) for row in rows[1:]]
        for name, rows in tables.items()
    }


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def timeline(record):
    return [(event["label"], near(event["start"], 0.2), near(event["end"], 0.2)) for event in record["events"]]


@pytest.mark.parametrize("rate", [44_100, 48_000, 96_000])
def test_the_meter_follows_iec_61672(rate):
    table = {31.5: -39.4, 63: -26.2, 125: -16.1, 250: -8.6, 1000: 0, 4000: 1, 8000: -1.1, 12_500: -4.3}
    for hertz, gain in table.items():
        assert metered(tone(1, 0, hertz, rate), rate).levels(None).leq == near(gain, 0.2)
    assert metered(tone(1, -80, rate=rate) + 0.9, rate).levels(None).leq == near(-80)
    for seconds, response in ((0.2, -1), (0.002, -18)):
        for before in (0, 12_345):
            burst = np.pad(0.895 * np.sin(2 * np.pi * 4000 * np.arange(round(seconds * rate)) / rate), (before, rate))
            assert metered(burst, rate).levels(None).max == near(response, 0.15)


@pytest.mark.parametrize(("rate", "frames"), [(11_025, 30_001), (16_000, 1), (16_000, 1600), (100, 333)])
def test_levels_do_not_depend_on_how_the_sound_arrives(rate, frames):
    sound = np.random.default_rng(0).normal(0, 0.1, (frames, 2))
    whole, dripped = metered(sound, rate), metered(sound, rate, block=97)
    assert whole.seconds == dripped.seconds == frames / rate
    assert np.abs(whole.log().rows - dripped.log().rows).max() <= 5
    assert whole.levels(None).leq == near(dripped.levels(None).leq)


def test_percentiles_and_calibration():
    levels = metered(np.concatenate([tone(4, -40), tone(12, -30), tone(4, -20)])).levels(100)
    leq = 100 + 10 * np.log10(0.2e-4 + 0.6e-3 + 0.2e-2)
    assert (levels.leq, levels.l10, levels.l90, levels.max, levels.unit) == (near(leq), 80, 60, near(80), "dB(A)")


def test_channels_add_by_energy_and_an_offset_is_no_sound():
    def leq(*channels, **options):
        classifier = esc_cli.Classifier(options=esc_cli.Options(levels=True, **options))
        return classifier.classify(np.stack(channels, 1), RATE).levels.leq

    sound = tone(2, -20)
    assert leq(sound, -sound) == leq(sound, np.roll(sound, 4)) == near(-20)
    assert leq(sound, sound / 10, channel=2) == near(-40)
    assert leq(tone(2, -70) + 0.3) == near(-70)


def test_silence_has_no_level_and_clipping_is_flagged():
    files = [save("silent.wav", np.zeros(RATE)), save("hot.wav", tone(1, 6)), sounds.save(Path("full.wav"), tone(1))]
    files.append(sounds.save(Path("clipped.wav"), with_tones(20, (3, 1, -10), (12, 1, 6)).clip(-1, 1)))
    silent, hot, full, clipped = records = predictions(*files, "--levels", *NO_CLASSES)
    json.dumps(records, allow_nan=False)
    assert [silent["levels"][name] for name in ("leq", "l10", "l90", "max")] == [None] * 4
    assert [record["levels"]["clipped"] for record in records] == [False, False, False, True]
    assert (hot["levels"]["leq"], full["levels"]["leq"], full["levels"]["unit"]) == (near(6), near(0), "dBFS(A)")
    assert [event["clipped"] for event in clipped["events"]] == [False, True]
    for out in ("all.html", "all.xlsx", "all.txt"):
        esc("predict", *files, "--levels", "--out", out)
        esc("predict", "silent.wav", "--levels", "--out", f"silent-{out}")
    assert "1 file clipped" in Path("all.html").read_text() and "digital silence" in Path("silent-all.html").read_text()
    assert not re.search(r"\b(nan|inf)\b", Path("silent-all.html").read_text() + Path("all.txt").read_text())


def test_loud_sound_with_no_class_is_an_event(run):
    tones = (0, 16, -25), (20, 0.5, -20), (21, 0.5, -20), (30, 2, -44), (59, 1, -20)
    sound = with_tones(60, *tones, hertz=2500)  # above a sweep's pitch, and A-weighted by 1.3 dB
    sound[40 * RATE : 42 * RATE] += sounds.make("sweep", seconds=2)
    sound[50 * RATE : 52 * RATE] += tone(2, -25, hertz=50)  # too deep to raise the A-weighted level
    words = ["--model", run, save("x.wav", sound), "--classes", "sweep", "--threshold", 0.9]
    (record,) = predictions(*words, "--calibration", 100)
    loud = [(UNIDENTIFIED, *span) for span in ((0, 16), (20, 21.5), (50, 52), (59, 60))]
    assert timeline(record) == [*loud[:2], ("sweep", 40, 42), *loud[2:]]
    assert (record["events"][0]["leq"], record["events"][0]["max"]) == (near(76.3, 0.1), near(76.3, 0.1))
    (plain,) = predictions(*words)
    assert timeline(plain) == [("sweep", 40, 42)] and "levels" not in plain and "leq" not in plain["events"][0]
    assert timeline(predictions(*words, "--levels", "--min-duration", 3)[0]) == loud[:1]
    classifier = esc_cli.Classifier(run, esc_cli.Options(0.9, ["sweep"], calibration=100))
    assert [vars(event) for event in sorted(classifier.events("x.wav"))] == record["events"]


def test_a_bang_just_after_a_named_sound_is_in_a_row(run):
    sound = sounds.scene(20, (8, "sweep", 2)) / 20
    sound[round(10.3 * RATE) :][:800] += tone(0.05, -3, 5000)
    (record,) = predictions("--model", run, save("x.wav", sound), "--levels", "--classes", "sweep")
    assert max(event["max"] for event in record["events"]) == record["levels"]["max"]


def test_a_bang_during_a_long_named_event_gets_its_own_row_and_its_energy(run):
    barks = [(start, 0.2, -30) for start in np.arange(0.5, 60, 1.5)]  # far above the background, but usual
    save("x.wav", with_tones(60, *barks, (3, 1, -8), (40, 1, -8)))
    found = sheets("--model", run, "x.wav", "--classes", "beep", "--threshold", 0)
    expected = [("beep", 0, 60), (UNIDENTIFIED, 3, 4), (UNIDENTIFIED, 40, 41)]
    assert columns(found["Events"], "label", "start (s)", "end (s)") == expected
    assert columns(found["Classes"], "class", "share of energy")[0] == (UNIDENTIFIED, near(0.97, 0.02))


def test_a_long_stream_is_measured_in_flat_memory():
    meter, minute, sizes = LevelMeter(4000), tone(60, -20, rate=4000).astype(np.float32)[:, None], []
    tracemalloc.start()
    for minutes in range(60):
        meter.add(minute / (10 if minutes % 2 else 1))
        meter.forget_before(60 * minutes - 300)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    power, peak, _ = meter.between(60, 3540)
    assert sizes[-1] - sizes[9] < 100_000 and (power, peak) == pytest.approx((0.00505, 0.01), rel=0.01)


def test_every_format_holds_levels_and_reads_back_with_no_class_for_the_unidentified():
    words = ["predict", save("x.wav", with_tones(20, (8, 2, -20))), "--calibration", 100, *NO_CLASSES]
    for form in ("jsonl", "json", "csv", "tsv", "raven", "audacity", "table"):
        esc(*words, "--format", form, "--out", out := Path(f"{form}.txt"))
        assert "80.0" in out.read_text() and "dB(A)" in out.read_text()
    esc(*words, "--out", "survey.xlsx", "--clips", "clips")
    for name in ("jsonl.txt", "json.txt", "csv.txt", "tsv.txt", "raven.txt", "audacity.txt", "survey.xlsx"):
        found = [(a.label, a.start, a.present) for a in read_label_file(Path(name)).annotations if a.label]
        assert found == [(UNIDENTIFIED, 8, None)]
    event, file = csv.DictReader(Path("csv.txt").read_text().splitlines())
    assert (float(event["leq"]), float(file["leq"]), float(file["max"])) == (near(80), near(70.1, 0.1), near(80))
    (clip,) = Path("clips").rglob("*.wav")
    assert [a.label for a in read_folders([clip.relative_to("clips").as_posix(), "dog/a.wav"])[0]] == ["", "dog"]


def test_standard_input_gives_levels_and_a_survey():
    wav = save("x.wav", with_tones(20, (8, 2, -20))).read_bytes()
    words = ["predict", "-", "--hop", 2, *NO_CLASSES]
    lines = esc_process(*words, "--levels", "--format", "jsonl", input=wav).stdout.splitlines()
    started, ended, whole = map(json.loads, lines)
    assert (started["started"]["label"], ended["event"]["leq"]) == (UNIDENTIFIED, near(-20))
    assert whole["levels"] == pytest.approx(predictions("x.wav", "--levels")[0]["levels"], abs=0.011)
    assert esc_process(*words, "--out", "live.html", input=wav).returncode == 0
    assert "standard input, at 8 s" in Path("live.html").read_text()


def test_a_live_survey_spares_a_file_that_was_saved_meanwhile():
    wav = save("x.wav", tone(20)).read_bytes()
    with subprocess.Popen([*ESC, "predict", "-", "--hop", "2", "--out", "live.html"], stdin=subprocess.PIPE) as process:
        process.stdin.write(wav)  # more than a pipe holds, so esc has begun to listen
        Path("live.html").write_text("mine")
    assert (process.returncode, Path("live.html").read_text()) == (0, "mine")
    assert "standard input" in Path("live-2.html").read_text()


def test_levels_need_only_the_small_install():
    absent = "torch pandas scipy matplotlib jinja2 xlsxwriter openpyxl"
    script = f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); import esc_cli.commands as c; c.main()"
    words = [sys.executable, "-c", script, "predict", "--example", save("x.wav", tone(1)), "--levels"]
    assert b"Total for" in subprocess.run(words, capture_output=True, check=True).stdout


def test_ten_files_across_midnight_give_the_hours_of_one():
    sound, began = with_tones(100, (5, 30, -20), (60, 3, -10)) + tone(100, -6, 31), datetime(2025, 6, 2, 23, 59, 27)
    save(f"whole/{began:%Y%m%d_%H%M%S}.wav", sound)
    for number, part in enumerate(np.split(sound, 10)):
        clock = began + timedelta(seconds=10 * number)
        save(f"cut/{clock:%Y%m%d}/{clock:%Y%m%d_%H%M%S}.wav", part)
    hours = sheets("cut", "whole")["Hours"]
    expected = [(datetime(2025, 6, 2, 23), 33), (datetime(2025, 6, 3), 67)]
    assert columns(hours, "recorder", "hour", "recorded (s)") == [(n, *e) for n in ("cut", "whole") for e in expected]
    assert [hour["Leq"] for hour in hours[:2]] == [near(hour["Leq"], 0.011) for hour in hours[2:]]
    assert hours[0]["Leq"] == near(-20 + 10 * np.log10(28 / 33))


def test_recorders_stay_apart_and_overlaps_count_once():
    names = ["a/20250602_120000", "a/20250602_120007", "a/20250602_120100", "a/20250602_120100_right", "a/memo"]
    names += ["b/N_20250602_120000", "b/S_20250602_120000", "c/001_20250602_120000", "c/002_20250602_120010"]
    for name in names:
        save(f"site/{name}.wav", tone(10, -20))
    assert columns(sheets("site")["Hours"], "recorder", "recorded (s)", "Leq") == [
        (name, seconds, near(-20))
        for name, seconds in {
            "a": 27,
            "a (overlapping files, set 2)": 10,
            "a (no clock)": 10,
            "b, N": 10,
            "b, S": 10,
            "c": 20,
        }.items()
    ]
    table = esc("predict", "site", "--levels").stdout
    assert "Total for a: 3 files, 0:00:27.000" in table and "12:01:10, with 0:00:43.000 not recorded" in table
    assert "Total" not in esc("predict", "site/a/memo.wav").stdout


def test_a_sound_that_fills_whole_files_is_found_by_their_neighbours():
    for number in range(8):
        save(f"site/20250602_1200{5 * number:02}.wav", with_tones(5, *[(0, 5, -20)] * (number in (3, 4))))
    assert columns(sheets("site", *NO_CLASSES)["Events"], "label", "clock time", "duration (s)", "Leq") == [
        (UNIDENTIFIED, datetime(2025, 6, 2, 12, 0, second), 5, near(-20)) for second in (15, 20)
    ]


def test_day_evening_and_night():
    for clock, decibels in {"02_120000": -40, "02_185951": -40, "02_200000": -45, "03_030000": -50}.items():
        save(f"site/202506{clock}.wav", tone(9, decibels))
    day, whole = (list(row.values())[1:] for row in sheets("site", "--calibration", 100)["Days"])
    coverages = [near(share, 1e-4) for share in (18 / 43_200, 9 / 14_400, 9 / 28_800, 36 / 86_400)]
    assert day == [datetime(2025, 6, 2), near(60), near(55), near(50), near(60), *coverages]
    assert whole[1:] == day[1:]
    moved = sheets("site", "--calibration", 100, "--periods", "6,18,22")["Days"][0]
    assert moved["Levening 18:00–22:00"] == near(10 * np.log10((10**6 + 10**5.5) / 2))
    assert "rising order" in esc("predict", "site", "--out", "x.html", "--periods", "7,23,19", exit_code=2).stderr
    assert "for a survey" in esc("predict", "site", "--no-sound", exit_code=2).stderr
    assert "full-scale sine" in esc("predict", "site", "--calibration", "nan", exit_code=2).stderr


def test_classes_that_overlap_share_the_energy(run):
    save("x.wav", sounds.scene(9, (4, "sweep", 2)))
    classes = sheets("--model", run, "x.wav", "--threshold", 0)["Classes"]
    shares = {row["class"]: row["share of energy"] for row in classes}
    assert shares == {**dict.fromkeys(sounds.CLASSES, near(1 / 3, 0.01)), "(no event)": near(0, 0.01)}


def test_a_workbook_keeps_text_as_text_and_every_row(monkeypatch):
    monkeypatch.setattr(workbook, "MAX_ROWS", 3)
    names = ["=1+1.wav", "{=A1}.wav", "bell\a.wav", os.fsdecode(b"for\xeat.wav"), "gone.wav"]
    for name in names[:-1]:
        Path(name).write_bytes(save("x.wav", with_tones(9, (2, 1, -20))).read_bytes())
    found = sheets(*names, *NO_CLASSES, "--title", "<r>&</r>", exit_code=1)
    files = [row for name in ("Files", "Files 2", "Files 3") for row in found[name]]
    assert [row["file"] for row in files] == [*names[:2], "bell_x0007_.wav", "for\\udceat.wav", "gone.wav"]
    assert "does not exist" in files[-1]["error"] and len(found["Events 2"]) == 2 and "Events 3" not in found
    book = openpyxl.load_workbook("survey.xlsx")
    assert book["About"]["A1"].value.strip() == "<r>&</r>"
    assert not [cell for sheet in book for row in sheet for cell in row if cell.data_type == "f"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("out", ["survey.html", "survey.xlsx"])
def test_a_report_that_does_not_fit_the_disk_ends_with_one_error(out):
    script = "import resource as r, esc_cli.commands as c; r.setrlimit(r.RLIMIT_FSIZE, (8192, 8192)); c.main()"
    words = [sys.executable, "-B", "-c", script, "predict", save("x.wav", tone(1)), "--out", out]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode and "Free some space" in done.stderr and "Traceback" not in done.stderr
    assert f"Error: {out}: " in done.stderr and "ignored" not in done.stderr
    assert not Path(out).exists() and not list(Path().glob("*partial*"))


def test_a_page_plays_the_loudest_moment_unless_told_not_to():
    save("<b>site/20250602_120000.wav", with_tones(90, (30, 25, -30), (50, 1, -10)))
    words = ["predict", "<b>site", *NO_CLASSES, "--title", "<script>alert(1)</script>", "--out", "survey.html"]
    esc(*words)
    page = Path("survey.html").read_text()
    assert all(text in page for text in ("holds sound", "Not calibrated", "Not a certified", "2 Jun 2025, 12:00:30"))
    assert "<script" not in page and "<b>site" not in page and not re.search(r'(src|href)="(?!data:|#)', page)
    (encoded,) = re.findall(r'base64,([^"]+)', page)
    sound, rate = soundfile.read(io.BytesIO(base64.b64decode(encoded)))
    assert len(sound) / rate == near(8, 0.1) and np.abs(sound).max() > 5 * np.abs(sound[:rate]).max()
    assert "already scored" in esc(*words, "--no-sound").stderr
    assert not re.search("<audio|base64|holds sound", Path("survey.html").read_text())


@pytest.mark.parametrize("suffix", ["html", "xlsx", "txt"])
def test_a_resumed_or_shared_survey_equals_an_unbroken_one(run, suffix, monkeypatch):
    for number in range(4):
        save(f"site/20250602_12{number:02}00.wav", with_tones(20, (number, 1, -20)) + sounds.scene(20, (9, "beep", 2)))
    words = ["predict", "site", "--model", run, "--calibration", 110, "--out"]
    esc(*words, f"whole.{suffix}")
    lines = Path(f".whole.{suffix}.journal").read_text().splitlines(keepends=True)
    Path(f".resumed.{suffix}.journal").write_text("".join(lines[:3]) + lines[3][:99])
    assert "another calibration" in esc(*words, f"resumed.{suffix}", "--calibration", 90, exit_code=2).stderr
    assert "2 of 4 files are already scored" in esc(*words, f"resumed.{suffix}").stderr
    for rank in (1, 0):
        assert not Path(f"shared.{suffix}").exists()
        become_rank(rank, monkeypatch)
        esc(*words, f"shared.{suffix}")
    assert len({Path(f"{name}.{suffix}").read_bytes() for name in ("whole", "resumed", "shared")}) == 1


@pytest.mark.skipif(not shutil.which("chromium") or not shutil.which("pdftotext"), reason="needs Chromium and Poppler")
def test_a_page_prints_its_figures():
    save("20250602_120000.wav", with_tones(20, (8, 2, -20)))
    esc("predict", "20250602_120000.wav", "--calibration", 100, *NO_CLASSES, "--out", "survey.html")
    browser = ["chromium", "--headless", "--no-sandbox", "--user-data-dir=profile", "--print-to-pdf=survey.pdf"]
    subprocess.run([*browser, Path("survey.html").absolute().as_uri()], check=True, capture_output=True)
    text = subprocess.run(["pdftotext", "-layout", "survey.pdf", "-"], capture_output=True, text=True).stdout
    assert re.search(r"Unidentified +1 +2 ?s +98\.\d% +70\.0 +80\.0", text) and "07:00–19:00" in text
