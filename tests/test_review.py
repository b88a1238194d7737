import base64
import csv
import io
import json
import shutil
import signal
import urllib.error
import urllib.request
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.special import expit

from esc_cli.audio.decode import Recording
from esc_cli.audio.samples import resample
from esc_cli.errors import UsageError
from esc_cli.inference.classifier import open_model
from esc_cli.progress import Meter
from esc_cli.review import learning
from esc_cli.review.events import EventCheck
from esc_cli.review.folder import Clip, ReviewFolder
from esc_cli.review.learning import ArchiveReview
from esc_cli.review.media import clip_media
from esc_cli.review.server import Server
from esc_cli.search.archive import Archive
from tests import sounds
from tests.conftest import esc, predictions
from tests.review_page import Browser, serving

HOSTILE = "=<img src=x onerror=document.title='run'>"
NAMES = ["a.wav", "site  2/b.flac", f"{HOSTILE}.wav"]
EVENTS = [(4 + 7 * at, sounds.CLASSES[at % 3], 1.2) for at in range(12)]
SWEEPS = [start for start, label, _ in EVENTS if label == "sweep"]

needs_browser = pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs chromium and its driver")


@pytest.fixture
def card():
    for seed, name in enumerate(NAMES):
        sounds.save(Path("card", name), sounds.scene(90, *EVENTS) + sounds.hiss(90, seed + 1, level=0.001))
    sounds.save(Path("sweep.wav"), sounds.make("sweep", 5))
    return Path("card")


@pytest.fixture(scope="module")
def browser():
    with Browser() as opened:
        yield opened


def start(model, like=("sweep.wav",), folder="card"):
    return ArchiveReview(Archive(folder, model), "sweep", None, like, ReviewFolder(Path("out"), "sweep", Meter()))


def answer_truly(session, count):
    for _ in range(count):
        clip = session.queue[0]
        session.answer(clip.id, any(clip.start < at + 1.2 and at < clip.end for at in SWEEPS))
        session.refill()


def rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def write_events(*events):
    lines = [",".join(map(str, event)) for event in events]
    Path("events.csv").write_text("\n".join(["file,start,end,label", *lines]))


def test_answers_lead_to_a_model_with_which_predict_finds_what_the_table_has(card, run):
    answer_truly(session := start(run), 16)
    session.finish()
    table = rows("out/detections.csv")
    found = [(each["file"], event) for each in predictions(card, "--model", "out") for event in each["events"]]
    assert [(row["file"], float(row["start"]), float(row["end"])) for row in table] == [
        (file, pytest.approx(event["start"], abs=0.4), pytest.approx(event["end"], abs=0.4)) for file, event in found
    ]
    assert [event["start"] + 0.6 for _, event in found] == pytest.approx([at + 0.6 for at in SWEEPS] * 3, abs=1)
    assert {event["label"] for _, event in found} == {"sweep"}
    esc("export", "out", "--out", "whole.onnx")
    assert Path("whole.onnx").read_bytes() == Path("out/model.onnx").read_bytes()
    assert "a review's detector" in esc("export", "out", "--out", "small.onnx", "--int8", exit_code=2).stderr


def test_on_a_pretrained_encoder_the_model_is_a_head_that_scores_frames_as_the_index_does(card, tiny_clap):
    answer_truly(session := start(tiny_clap), 16)
    session.finish()
    scorer, windows = open_model("out"), Archive(card, tiny_clap).windows
    with Recording(windows.path(0)) as recording:
        scored = scorer.score(resample(recording.blocks(), recording.rate, scorer.info.sample_rate))
        exact = np.array([window.frame_probabilities[:, 0] for window in scored])
    stored = expit(session.detector.logits(windows, np.arange(len(exact))))
    assert scorer.is_head_alone and np.corrcoef(exact.ravel(), stored.ravel())[0, 1] > 0.9
    assert stored.mean() == pytest.approx(exact.mean(), abs=0.01)


def test_nothing_answered_is_asked_again_even_after_a_restart_and_prepare_reads_the_table(card, run):
    answer_truly(start(run), 14)
    answer_truly(session := start(run, like=()), 14)
    session.answer(session.queue[0].id, None)
    table = rows("out/labels.csv")
    assert len(table) == 29 and {row["picked"] for row in table} >= {"search", "best", "doubtful", "anywhere"}
    for one, two in combinations(table, 2):
        is_apart = float(one["end"]) <= float(two["start"]) or float(two["end"]) <= float(one["start"])
        assert one["file"] != two["file"] or is_apart
    esc("prepare", card, "--labels", "out/labels.csv", "--out", "data")
    labels = [segment["labels"] for segment in json.loads(Path("data/manifest.json").read_text())["segments"]]
    assert labels.count(["sweep"]) == 12 and len(labels) == 28


def test_precision_counts_only_the_random_sample(card, run):
    session = start(run)
    answer_truly(session, 3)
    assert session.state()["precision"] is None and session.state()["confirmed"] == 3
    session.choose("sample")
    assert session.state()["unchecked"] == len(session.queue) == 9
    for verdict in (True, True, None, True, False):
        session.answer(session.queue[0].id, verdict)
    expected = {"share": 0.75, "low": 0.1941, "high": 0.9937, "sample": 4}
    assert session.state()["precision"] == pytest.approx(expected, abs=1e-4)
    session.finish()
    checked = {(row["file"], round(float(row["start"]))): row["checked"] for row in rows("out/detections.csv")}
    assert list(checked.values()).count("yes") == 6 and len(checked) <= 11
    for left in (3, 2, 1):
        session.answer(session.queue[0].id, False)
        assert session.state()["precision"]["sample"] == left
    assert session.state()["precision"]["share"] == 0
    session.answer(session.queue[0].id, True)
    assert session.state()["precision"] is None


def test_with_more_detections_than_are_timed_the_sample_is_of_them_all(card, run, monkeypatch):
    monkeypatch.setattr(learning, "_CANDIDATE_WINDOWS", 4)
    monkeypatch.setattr(learning, "BATCH", 20)
    (session := start(run)).choose("sample")
    assert len(session.queue) == 12


def test_edits_to_the_table_are_taken_in_and_never_lost(card, run):
    answer_truly(session := start(run), 2)
    head, first, second = Path("out/labels.csv").read_text().splitlines()
    edited = f"{head},note\r\n{first.replace(',yes,', ',No,')},mine\r\n{second},\r\n".replace(",", ";")
    Path("out/labels.csv").write_text(edited, "utf-16", newline="")
    answer_truly(session, 1)
    assert [row["present"] for row in rows("out/labels.csv")] == ["no", "yes", "yes"]
    assert "mine" in Path("out/labels-edited1.csv").read_text("utf-16")
    session.finish()
    session.finish()
    Path("out/detections.csv").write_text("my own")
    session.finish()
    assert [path.read_text() for path in Path("out").glob("detections-*")] == ["my own"]


def test_answers_follow_a_moved_folder_but_are_not_put_on_other_recordings(card, run):
    answer_truly(start(run), 4)
    card.rename("moved")
    assert start(run, folder="moved").state()["confirmed"] == 4
    for name in NAMES:
        sounds.save(card / name, sounds.hiss(90))
    with pytest.raises(UsageError, match="other recordings"):
        start(run)


@pytest.mark.parametrize("name", ["review.json", "detections.csv", "model.onnx"])
def test_a_finish_that_was_stopped_takes_none_of_its_own_files_for_an_edit(name, monkeypatch):
    def stop(draft, target):
        replace(draft, target)
        if target.name == name:
            raise KeyboardInterrupt

    def finish(content):
        folder = ReviewFolder(Path("out"), "sweep", Meter())
        for result in ("detections.csv", "model.onnx"):
            folder.write_result(result, content)

    replace = Path.replace
    finish(b"first")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stop)
        finish(b"second")
    finish(b"third")
    assert sorted(path.name for path in Path("out").iterdir()) == ["detections.csv", "model.onnx", "review.json"]


def test_events_are_checked_class_by_class_and_corrected(card, run):
    esc("predict", card, "--model", run, "--out", "events.csv")
    session = EventCheck(Path("events.csv"), ReviewFolder(Path("out"), "events.csv", Meter()), Meter())
    assert [clip.label for clip in session.queue] == [label for label in sounds.CLASSES for _ in range(12)]
    assert all(session.recording(clip)[0].is_file() for clip in session.queue)
    session.answer(session.queue[0].id, True)
    session.answer((wrong := session.queue[0]).id, False, " Knock ")
    assert [(row["label"], row["present"]) for row in rows("out/labels.csv")[1:]] == [("beep", "no"), ("knock", "yes")]
    assert session.finish()[0] == "beep: 2 of 12 checked, 50% right (1% to 99%)"
    session.choose("sweep")
    session.undo(session.folder.answers[-1].clip.id)
    assert session.queue[0] == wrong and len(rows("out/labels.csv")) == 1


def test_answers_about_two_cards_with_the_same_names_are_not_mixed(card):
    def check(start):
        write_events(("card/a.wav", start, start + 1, "beep"))
        session = EventCheck(Path("events.csv"), ReviewFolder(Path("out"), "events.csv", Meter()), Meter())
        session.answer(session.queue[0].id, True)

    check(4)
    Path("card/a.wav").touch()
    check(25)
    sounds.save(card / "a.wav", sounds.hiss(90))
    with pytest.raises(UsageError, match=r"another card/a\.wav"):
        check(7)
    assert len(rows("out/labels.csv")) == 2


def test_undo_takes_no_other_answer_from_a_table_that_was_sorted_by_hand(card):
    write_events(("card/a.wav", 4, 5, "beep"), ("card/a.wav", 11, 12, "beep"))
    session = EventCheck(Path("events.csv"), ReviewFolder(Path("out"), "events.csv", Meter()), Meter())
    session.answer(session.queue[0].id, True)
    session.answer(session.queue[0].id, False, "knock")
    head, right, wrong, corrected = Path("out/labels.csv").read_text().splitlines(keepends=True)
    Path("out/labels.csv").write_text(head + wrong + right + corrected)
    session.undo(session.folder.answers[-1].clip.id)
    assert Path("out/labels.csv").read_text() == head + wrong + right


@needs_browser
def test_unidentified_sounds_are_given_a_label(card, browser):
    unnamed = [("card/a.wav", 11, 12, "(unidentified)"), ("card/a.wav", 18, 19, "")]
    write_events(*unnamed, ("card/a.wav", 4, 5, "beep"), ("card/a.wav", "", "", ""))
    with serving("events.csv") as (_, address):
        browser.get(address)
        browser.answer("y")
        for keys in ("ycknock\n", "z", "cknock\n", "u"):
            browser.ready()
            assert browser.text("ask") == "What is this?"
            browser.answer(keys)
        assert browser.text("counts").split() == ["2", "yes0", "no1", "unsure"] and "2 of 2" in browser.text("classes")
    session = EventCheck(Path("events.csv"), ReviewFolder(Path("reviews/events"), "events.csv", Meter()), Meter())
    assert not session.queue and session.finish()[1] == "(unidentified): 2 of 2 checked"
    esc("prepare", card, "--labels", "reviews/events/labels.csv", "--out", "data")
    segments = json.loads(Path("data/manifest.json").read_text())["segments"]
    assert sorted(segment["labels"] for segment in segments) == [["beep"], ["knock"]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["card"], "--name"),
        (["card", "--name", "a;b"], "without ;"),
        (["card", "--name", "sweep", "--out", "card"], "is no review"),
        (["sweep.wav"], "neither a folder"),
        (["events.csv", "--name", "sweep"], "checked as it is"),
        (["events.csv"], "No recording of events.csv is here"),
        (["audacity.txt"], "each event's file"),
    ],
)
def test_a_bad_request_is_refused(card, words, message):
    write_events(("elsewhere.wav", 1, 2, "sweep"))
    Path("audacity.txt").write_text("1.0\t2.0\tsweep\n")
    assert message in esc("review", *words, "--no-browser", exit_code=2).stderr


def test_ultrasound_is_slowed_down_to_be_heard():
    call = np.pad(0.2 * np.sin(2 * np.pi * 45_000 * np.arange(25_000) / 250_000), 100_000)
    media = clip_media(Clip("", 0.4, 0.5, "bat"), sounds.save(Path("bat.wav"), call, 250_000), False)
    sound, rate = soundfile.read(io.BytesIO(base64.b64decode(media["sound"])))
    assert np.abs(np.fft.rfft(sound)).argmax() * rate / len(sound) == pytest.approx(4500, rel=0.01)


def test_the_server_answers_only_its_own_page(card):
    write_events(("card/a.wav", 4, 5, "beep"))
    session = EventCheck(Path("events.csv"), ReviewFolder(Path("out"), "events.csv", Meter()), Meter())
    server, opener = Server(session), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    origin, clip_id = server.address.rsplit("/", 2)[0], session.queue[0].id

    def status(address, body=None, **headers):
        headers = {"Content-Type": "application/json"} | {key.replace("_", "-"): each for key, each in headers.items()}
        try:
            return opener.open(urllib.request.Request(address, body and json.dumps(body).encode(), headers)).status
        except urllib.error.HTTPError as error:
            return error.code

    yes = {"id": clip_id, "value": "yes"}
    assert status(server.address) == status(f"{server.address}clips/{clip_id}") == 200
    assert {status(f"{origin}/{path}") for path in ("", "state", "wrong/state", f"%C3%A9/clips/{clip_id}")} == {403}
    assert status(f"{server.address}state", Host="recordings.example") == 400
    assert status(f"{server.address}answer", yes, Origin="http://recordings.example") == 403
    assert status(f"{server.address}answer", yes, Content_Type="text/plain") == 415
    assert status(f"{server.address}answer", {"id": clip_id, "value": ["yes"]}) == 400
    assert [status(f"{server.address}{path}") for path in ("clips/a.wav", "%2e%2e/server.py")] == [409, 404]
    assert [status(server.launch_address) for _ in range(2)] == [200, 403]
    assert not session.folder.answers
    assert [status(f"{server.address}answer", yes) for _ in range(2)] == [200, 409]


@needs_browser
def test_a_review_in_a_browser_with_a_reload_two_tabs_and_a_killed_server(card, run, browser):
    words = [card, "--name", HOSTILE, "--like", "sweep.wav", "--model", run, "--out", "out"]
    with serving(*words) as (process, address):
        browser.get(address)
        first = browser.ready()
        browser.execute_script("window.played = 0; document.addEventListener('playing', () => window.played++)")
        browser.press(" ")
        browser.until(lambda: browser.execute_script("return played == 1"))
        assert browser.text("ask") == f"Is this {HOSTILE}?" and len(browser.find_elements("tag name", "img")) == 1
        assert browser.find_element("id", "picture").get_property("naturalWidth") > 500
        assert browser.answer("n") == first and [row["present"] for row in rows("out/labels.csv")] == ["no"]
        browser.until(lambda: browser.execute_script("return played == 2"))
        browser.answer("z")
        assert browser.ready() == first and not rows("out/labels.csv")
        seen = [browser.answer(key) for key in "yyu"]
        fetched = browser.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")
        assert all(name.startswith(address) for name in fetched)
        waiting = browser.ready()
        browser.refresh()
        assert browser.ready() == waiting and browser.text("counts").split() == ["2", "yes0", "no1", "unsure"]

        own = browser.current_window_handle
        browser.stop_polling()
        browser.switch_to.new_window("window")
        browser.get(address)
        seen.append(browser.answer("y"))
        browser.close()
        browser.switch_to.window(own)
        assert browser.text("place") == waiting
        browser.click("no")
        browser.until(lambda: "another tab" in browser.text("notice"))
        assert [row["present"] for row in rows("out/labels.csv")] == ["yes", "yes", "unsure", "yes"]

        waiting = browser.ready()
        process.kill()
        process.wait()
        browser.press("y")
        browser.until(lambda: "Not saved" in browser.text("notice"))
        assert browser.text("place") == waiting
    with serving(*words) as (process, address):
        browser.get(address)
        seen += [browser.answer("u") for _ in range(11)]
        assert len(set(seen)) == len(rows("out/labels.csv")) == 15
        browser.click("finish")
        browser.until(lambda: "detections.csv" in browser.text("summary"))
        assert process.wait(60) == 0 and Path("out/model.onnx").exists()
    assert {row["label"] for row in rows("out/detections.csv")} == {f"'{HOSTILE}"}


@needs_browser
def test_events_in_a_browser_with_a_correction_and_a_recording_that_has_gone(card, browser):
    write_events(
        ("card/a.wav", 4, 5, "<i>beep"), ("card/site 2/b.flac", 11, 12, "knock"), ("card/a.wav", 18, 19, "sweep")
    )
    with serving("events.csv") as (process, address):
        (card / NAMES[1]).unlink()
        browser.get(address)
        browser.answer("cnot a yes\n")
        browser.until(lambda: "does not exist" in browser.text("cover"))
        browser.press("y")
        browser.press("s")
        assert "0:18.0" in browser.ready()
        browser.click("yes")
        browser.until(lambda: "Nothing is left" in browser.text("cover"))
        assert "<i>beep" in browser.text("classes")
        process.send_signal(signal.SIGINT)
        assert "sweep: 1 of 1 checked, 100% right" in process.stdout.read() and process.wait() == 0
    said = [(row["label"], row["present"]) for row in rows("reviews/events/labels.csv")]
    assert said == [("<i>beep", "no"), ("not a yes", "yes"), ("sweep", "yes")]
