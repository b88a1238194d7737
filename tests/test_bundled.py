"""The model in the box, on sound as people really save it."""

import shutil
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from esc_cli import Classifier, Options
from esc_cli.audio.samples import join, resample
from esc_cli.inference import model_file
from esc_cli.inference.model_file import BUNDLED, BUNDLED_FLOAT, EXAMPLE_SOUND
from tests import sounds
from tests.conftest import esc, predictions

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
VIDEO = "-f lavfi -i color=s=32x32:r=1:d=1"
CONVERSIONS = {
    "phone.m4a": "-c:a aac",
    "misnamed.wav": "-c:a aac -f mp4",
    "film.mp4": f"{VIDEO} -c:v mpeg4 -c:a aac",
    "browser.webm": "-c:a libopus",
    "low.mp3": "-b:a 32k",
    "vorbis.ogg": "",
    "telephone.wav": "-c:a pcm_mulaw",
    "eight_bit.wav": "-c:a pcm_u8",
    "bat_recorder.wav": "-ar 384000 -c:a pcm_s24le",
    "large.wav": "-rf64 always -ac 6",
}


@pytest.fixture(params=["siren", "dog", "rooster"])
def clip(request):
    """(label, samples, rate)"""
    if request.param == "siren":
        return "siren", *soundfile.read(EXAMPLE_SOUND)
    pattern = {"dog": "esc10/001*/1-30226-A.ogg", "rooster": "esc10/009*/1-26806-A.ogg"}[request.param]
    samples, rate = soundfile.read(next(request.getfixturevalue("real_data").glob(pattern)))
    return request.param, samples / max(1, np.abs(samples).max()), rate


def ffmpeg(options, target):
    subprocess.run(["ffmpeg", "-v", "error", *options.split(), target], check=True)


def test_the_first_command_ends_in_a_prediction():
    assert "(4.0 s): siren" in esc("predict", "--example").stdout
    assert Classifier().info.calibrated and BUNDLED.stat().st_size + BUNDLED_FLOAT.stat().st_size < 15e6


def test_the_eight_bit_copy_is_of_the_model_that_is_fine_tuned():
    small, floats = Classifier(), Classifier(BUNDLED_FLOAT)
    assert replace(small.info, name=floats.info.name) == floats.info
    first, second = (each.embed(EXAMPLE_SOUND)[0] for each in (small, floats))
    assert np.corrcoef(first, second)[0, 1] > 0.99


def test_the_eight_bit_model_is_exported_without_data():
    esc("export", "bundled", "--int8", "--out", "small.onnx")
    assert Path("small.onnx").read_bytes() == BUNDLED.read_bytes()


def test_a_run_from_an_earlier_bundled_model_predicts_as_it_did_and_trains_on_with_that_model(run, data, monkeypatch):
    command = ["train", "--recipe", "finetune", "--data", data, "--set", "train.epochs=1", "--out", "tuned"]
    with monkeypatch.context() as earlier:
        earlier.setattr(model_file, "BUNDLED_FLOAT", run / "final/model.onnx")
        esc(*command, "--fold", 1)
        before = predictions("--model", "tuned", EXAMPLE_SOUND)
    assert predictions("--model", "tuned", EXAMPLE_SOUND) == before
    assert "an earlier esc's bundled one, as --from" in esc(*command, "--fold", 2, exit_code=2).output
    esc(*command, "--fold", 2, "--from", run / "final/model.onnx")
    assert Path("tuned/fold2/model.onnx").exists()


@needs_ffmpeg
def test_a_clip_keeps_its_label_however_it_is_saved(clip):
    label, samples, rate = clip
    plain = sounds.save(Path("saved/plain.wav"), samples, rate).read_bytes()
    for name, options in CONVERSIONS.items():
        ffmpeg(f"-i saved/plain.wav {options}", f"saved/{name}")
    for name, gains in {"right": [0, 1], "inverted": [1, -1], "quiet": [0.03]}.items():
        sounds.save(Path(f"saved/{name}.flac"), np.outer(samples, gains), rate)
    sounds.save(Path("saved/offset.wav"), 0.7 * samples + 0.25, rate)
    for size in (0, 0xFFFFFFFF):  # as a recorder that lost power, and a pipe, leave the header
        field = struct.pack("<I", size)
        Path(f"saved/size{size}.wav").write_bytes(plain[:4] + field + plain[8:40] + field + plain[44:])
    found = {record["file"]: record["label"] for record in predictions("saved")}
    assert found == dict.fromkeys(found, label) and len(found) == len(CONVERSIONS) + 7


@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_silence_hiss_and_hum_get_no_label(rate):
    time = np.arange(5 * rate) / rate
    signals = [0 * time, np.full(1, 0.5), sounds.hiss(0.04, rate=rate), sounds.hiss(60, rate=rate)]
    signals += [sounds.hiss(5, rate=rate, level=level) for level in (3e-4, 0.1)]
    signals += [0.02 * np.sin(2 * np.pi * hz * time) for hz in (50, 60)]
    for number, signal in enumerate(signals):
        sounds.save(Path(f"nothing/{number}.wav"), signal, rate)
    assert [(record["label"], record["events"]) for record in predictions("nothing")] == [(None, [])] * len(signals)


@pytest.mark.parametrize("clip", ["dog", "rooster"], indirect=True)
def test_a_short_real_sound_in_a_long_quiet_is_found(clip):
    label, samples, rate = clip
    quiet = sounds.hiss(300, rate=rate, level=0.001)
    part = samples[2 * rate : 4 * rate] if label == "dog" else samples[: 4 * rate]  # the dog barks from 2 s on
    quiet[200 * rate :][: len(part)] += part
    found = Classifier().classify(quiet, rate)
    assert (found.label, len(found.events)) == (label, 1)
    assert 199.9 < found.events[0].start < found.events[0].end < 200.1 + len(part) / rate


@needs_ffmpeg
def test_the_default_track_is_heard():
    shutil.copy(EXAMPLE_SOUND, "siren.flac")
    tracks = "-f lavfi -i anullsrc=d=4 -i siren.flac -map 0 -map 1 -disposition:a:0 0 -disposition:a:1 default"
    for name in ("two.mp4", "two.mkv"):
        ffmpeg(f"{tracks} -c:a aac", name)
        assert predictions(name)[0]["label"] == "siren"


def bat(seconds, rate):
    """Calls at 45 kHz, over the faint rumble that every recorder has."""
    time = np.arange(seconds * rate) / rate
    calls = 0.5 * np.sin(2 * np.pi * 45_000 * time) * np.sin(2 * np.pi * 5 * time) ** 16
    return calls + 5e-4 * np.sin(2 * np.pi * np.cumsum(60 + 20 * np.sin(time)) / rate)


def test_ultrasound_gets_no_label_but_the_cause():
    sounds.save(Path("bat.wav"), bat(2, 192_000), 192_000)
    (record,) = predictions("bat.wav", "--threshold", 0.001)
    assert (record["label"], record["events"]) == (None, []) and "above 8 kHz" in record["note"]
    for form in ("table", "csv", "raven"):
        assert "above 8 kHz" in esc("predict", "bat.wav", "--format", form).output


@pytest.mark.parametrize("gain", [1, 0.1])
def test_only_the_windows_that_hold_nothing_but_ultrasound_go_unlabelled(gain):
    rate, (siren, siren_rate) = 192_000, soundfile.read(EXAMPLE_SOUND, dtype="float32")
    night, siren = bat(40, rate), gain * join(resample([siren], siren_rate, rate))
    night[20 * rate :][: len(siren)] += siren
    found = Classifier().classify(night, rate)
    assert "siren" in {event.label for event in found.events} and "of 11 windows" in found.note
    anything = Classifier(options=Options(threshold=0.001)).events(night, rate)
    assert all(14 < event.start < event.end < 30 for event in anything)
    alone = Classifier().classify(0.01 * siren, rate)
    assert (alone.label, alone.note) == ("siren", None)


@needs_ffmpeg
def test_what_decodes_of_a_broken_file_is_scored():
    samples, rate = soundfile.read(EXAMPLE_SOUND)
    Path("cut.flac").write_bytes(EXAMPLE_SOUND.read_bytes()[: EXAMPLE_SOUND.stat().st_size * 3 // 4])
    samples[9000:9010] = np.nan
    Path("header.wav").write_bytes(sounds.save(Path("nan.wav"), samples, rate, subtype="FLOAT").read_bytes()[:80])
    ffmpeg(f"{VIDEO} -c:v mpeg4", "mute.mp4")
    records = predictions("cut.flac", "nan.wav", "header.wav", "mute.mp4", exit_code=1)
    assert [record.get("label") for record in records] == ["siren", "siren", None, None]
    for record, cause in zip(records, ["cut short", "not numbers", "no samples", "no sound track"], strict=True):
        assert record["error"].startswith(record["file"]) and cause in record["error"]
