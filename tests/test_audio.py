import os
import shutil
import struct
import subprocess
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies

from esc_cli.audio.clock import clock_time, start_time
from esc_cli.audio.decode import Recording
from esc_cli.audio.find import sound_files
from esc_cli.audio.samples import cut_spans, join
from esc_cli.audio.source import BLOCK_FRAMES, SampleArray
from esc_cli.audio.windows import clip_starts, slide, window_at
from esc_cli.errors import AudioError
from esc_cli.inference.events import find_events
from esc_cli.inference.model_file import ModelInfo
from esc_cli.inference.scorer import Window
from tests import sounds

SIZES = strategies.lists(strategies.integers(0, 40), max_size=8)


def ramp_in_blocks(sizes):
    ramp = np.arange(sum(sizes), dtype=np.float32)
    return ramp, np.split(ramp, np.cumsum(sizes)[:-1]) if sizes else []


def decode(path):
    with Recording(Path(path)) as recording:
        return join(recording.blocks()), recording.damage


def test_the_papers_ten_windows():
    assert clip_starts(100_000, 30_225, 10, "zeros") == [-15_112 + 11_111 * index for index in range(10)]


@given(strategies.integers(0, 300), strategies.integers(2, 50), strategies.sampled_from(["zeros", "loop"]))
def test_a_clips_windows_are_whole_and_cover_it(length, window, fill):
    samples = np.arange(1, length + 1, dtype=np.float32)
    windows = [window_at(samples, start, window, fill) for start in clip_starts(length, window, 3, fill)]
    assert {len(found) for found in windows} == {window}
    assert set(np.concatenate(windows)) >= set(samples)


@given(SIZES, strategies.integers(1, 30), strategies.floats(0, 1))
def test_sliding_covers_a_stream_wherever_its_blocks_end(sizes, window, share):
    ramp, blocks = ramp_in_blocks(sizes)
    hop = max(1, round(share * window))
    found = list(slide(blocks, window, hop))
    assert all(np.array_equal(samples, ramp[start : start + window]) and start >= 0 for start, samples in found)
    assert {value for _, samples in found for value in samples} == set(ramp)
    assert [start for start, _ in found] == [start for start, _ in slide([ramp], window, hop)]


@given(SIZES, strategies.lists(strategies.tuples(strategies.integers(0, 200), strategies.integers(0, 90)), max_size=5))
def test_cutting_spans_from_a_stream_is_slicing(sizes, starts_and_lengths):
    ramp, blocks = ramp_in_blocks(sizes)
    spans = sorted((start, start + length) for start, length in starts_and_lengths)
    assert [found.tolist() for found in cut_spans(blocks, spans)] == [ramp[start:end].tolist() for start, end in spans]


def one_frame(start, samples, probability):
    return Window(start, samples, samples, None, np.array([probability]), np.zeros((1, 1)), np.array([[probability]]))


@given(strategies.lists(strategies.booleans(), max_size=30), strategies.sampled_from([0, 0.5, 1.5]))
def test_events_cover_their_windows_and_lie_more_than_the_gap_apart(hits, gap):
    info = ModelInfo("test", ["a"], "single-label", 100, 50, 100, 2, "loop", 1, 0, [0.5])
    windows = [one_frame(75 * index, np.ones(100, np.float32), 0.9 * hit) for index, hit in enumerate(hits)]
    events = list(find_events(windows, info, np.array([0.5]), gap))
    starts = [0.75 * index for index, hit in enumerate(hits) if hit]
    assert all(sum(event.start <= start and start + 1 <= event.end for event in events) == 1 for start in starts)
    assert all(event.start in starts and event.end - 1 in starts for event in events)
    assert all(later.start - earlier.end > gap for earlier, later in pairwise(events))


@pytest.mark.parametrize("gains", [[1, 1], [1, -1], [1] * 6, [1] * 12])
def test_channels_are_averaged_and_never_cancel(gains):
    clip = sounds.make("sweep")
    found, _ = decode(sounds.save(Path("x.wav"), np.outer(clip, gains), subtype="FLOAT"))
    assert found == pytest.approx(clip, abs=1e-6)


def test_joined_mp3s_decode_whole_even_at_different_rates():
    parts = [
        sounds.save(Path(f"{rate}.mp3"), sounds.make("sweep", seconds=2, rate=rate), rate) for rate in (44_100, 32_000)
    ]
    Path("joined.mp3").write_bytes(b"".join(part.read_bytes() for part in parts))
    samples, damage = decode("joined.mp3")
    assert len(samples) / 44_100 == pytest.approx(4, abs=0.2) and damage is None


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "aiff", "ogg", "au", "caf", "w64"])
def test_a_cut_file_gives_its_first_part_and_says_so(suffix):
    path = sounds.save(Path(f"x.{suffix}"), sounds.make("knock", seconds=8))
    assert decode(path)[1] is None
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    samples, damage = decode(path)
    assert len(samples) / sounds.RATE == pytest.approx(4, abs=1) and "cut short" in damage


def test_a_playlist_is_not_followed():
    sounds.save(Path("secret.wav"), sounds.make("beep"))
    Path("list.wav").write_text("ffconcat version 1.0\nfile secret.wav\n")
    with pytest.raises(AudioError):
        decode("list.wav")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("card/20240425_235950.WAV", "2024-04-26T00:00:05.000"),
        ("SMA01234_20240425_202300.wav", "2024-04-25T20:23:15.000"),
        ("SM3__0__20240425$202300.wav", "2024-04-25T20:23:15.000"),
        ("2024-04-25T20:23:00.wav", "2024-04-25T20:23:15.000"),
        ("5E92B380.WAV", "2020-04-12T06:22:07.000"),
        ("2024-04-25-birdnet-20:23:00.wav", "2024-04-25T20:23:15.000"),
        ("2024-04-25-birdnet-RTSP_1-20:23:00.wav", "2024-04-25T20:23:15.000"),
        ("20240425_202300T.WAV", "2024-04-25T20:23:15.000"),
        ("20240425_202300_750.wav", "2024-04-25T20:23:15.750"),
        ("20240425_202300_2.wav", "2024-04-25T20:23:15.000"),
        ("5501.240425202300.wav", "2024-04-25T20:23:15.000"),
        ("GLIDER_240425_202300.wav", "2024-04-25T20:23:15.000"),
        ("S20240425T202300.750000+1000.wav", "2024-04-25T20:23:15.750"),
        ("S20240425T202300750+1000_E20240425T212300750+1000.wav", "2024-04-25T20:23:15.750"),
        ("1-100032-A-0.wav", None),
        ("101415-3-0-2.wav", None),
        ("20241340_202300.wav", None),
        ("61234567.wav", None),
    ],
)
def test_clock_time_15_seconds_in(name, expected):
    assert clock_time(start_time(Path(name)), 15) == expected


def chunk(kind, body):
    return kind + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def write_wav(name, samples, before=b"", after=b"", tag=1):
    form = chunk(b"fmt ", struct.pack("<HHIIHH", tag, 1, sounds.RATE, 2 * sounds.RATE, 2, 16))
    data = chunk(b"data", np.asarray(samples, "<i2").tobytes())
    Path(name).write_bytes(chunk(b"RIFF", b"WAVE" + form + before + data + after))
    return Path(name)


# As long as the recorder's own, so that the samples start at byte 488.
AUDIOMOTH = chunk(b"LIST", b"INFO" + chunk(b"ICMT", b"Recorded at 21:00:00 01/06/2025 (UTC+1) by AudioMoth".ljust(424)))


@pytest.mark.parametrize(
    "chunks",
    [
        {"after": chunk(b"guan", b"GUANO|Version:1.0\nTimestamp: 2025-06-01 21:00:00+01:00\n")},
        {"before": AUDIOMOTH},
        {"before": chunk(b"bext", (bytes(320) + b"2025:06:0121-00-00").ljust(602, b"\0"))},
    ],
)
def test_a_clock_in_the_metadata_counts_where_the_name_has_none(chunks):
    assert str(start_time(write_wav("owl.wav", range(99), **chunks))) == "2025-06-01 21:00:00"
    assert str(start_time(write_wav("20250601_210500.wav", range(99), **chunks))) == "2025-06-01 21:05:00"


def test_a_triggered_audiomoth_file_gets_its_silences_back():
    def marker(units):
        return np.pad([1 if units >> bit & 1 else -1 for bit in range(32)], (0, 224))

    first, second = (np.round(2**15 * sounds.make("knock", seed))[: 12 + 256 * 20 - 12 * seed] for seed in (0, 1))
    stored = np.concatenate([first, marker(1234), second, marker(5)])
    whole = np.concatenate([first, np.zeros(256 * 1234), second, np.zeros(256 * 5)]) / 2**15
    with Recording(write_wav("renamed.wav", stored, AUDIOMOTH)) as recording:
        assert recording.declared_seconds == len(whole) / sounds.RATE
        assert np.array_equal(join(recording.blocks()), whole) and recording.damage is None
    others = write_wav("other.wav", stored, AUDIOMOTH.replace(b"AudioMoth", b"a company"))
    assert len(decode(others)[0]) == len(stored)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_a_big_endian_wav_sounds_like_a_little_endian_one(subtype):
    stereo = np.stack([sounds.make("sweep"), sounds.make("beep")], 1)
    big, little = (sounds.save(Path(f"{end}.wav"), stereo, subtype=subtype, endian=end) for end in ("BIG", "LITTLE"))
    assert big.read_bytes().startswith(b"RIFX") and np.array_equal(decode(big)[0], decode(little)[0])
    big.write_bytes(big.read_bytes()[:9000])
    assert "cut short" in decode(big)[1]


@pytest.mark.skipif(not shutil.which("sox"), reason="needs sox")
@pytest.mark.parametrize("options", ["-b 24", "-b 32 -e float", "-c 4"])
def test_soxs_big_endian_wavs_are_read(options):
    clip = sounds.make("sweep", seconds=3)
    subprocess.run(["sox", sounds.save(Path("x.wav"), clip), "-B", *options.split(), "big.wav"], check=True)
    with Recording(Path("big.wav")) as recording:
        assert np.allclose(join(recording.blocks()), clip, atol=1e-4) and recording.damage is None


def test_a_recorders_own_format_is_listed_and_named_and_a_pipe_is_not():
    write_wav("a.W4V", range(99), tag=0x5741)
    write_wav("b.wav", range(99), tag=0x5741)
    Path("c.wac").write_bytes(b"WAac" + bytes(99))
    if hasattr(os, "mkfifo"):
        os.mkfifo("d.wav")
        Path("e.wav").symlink_to("d.wav")
    for path, name in zip(sound_files(Path()), ("W4V", "W4V", "WAC"), strict=True):
        with pytest.raises(AudioError, match=f"{name} format.*convert it to WAV with Kaleidoscope"):
            decode(path)


def hum(blocks):
    return (0.4 * np.cos(2 * np.pi * np.arange(blocks * BLOCK_FRAMES) / 128)).astype(np.float32)


def test_inverted_stereo_keeps_its_polarity_whichever_channel_is_louder():
    tone = hum(4)
    balance = np.linspace(-0.1, 0.1, len(tone))
    stereo = np.stack([tone * (1 + balance), -tone * (1 - balance)], 1)
    assert np.allclose(decode(sounds.save(Path("x.wav"), stereo, subtype="FLOAT"))[0], tone, atol=1e-5)


def test_one_sound_out_of_phase_does_not_turn_a_channel_over():
    stereo = np.stack([hum(3), hum(3)], 1)
    stereo[:BLOCK_FRAMES] *= [0.5, -0.25]
    assert np.allclose(decode(sounds.save(Path("x.wav"), stereo, subtype="FLOAT"))[0], stereo.mean(1), atol=1e-6)


def test_inversion_that_shows_late_is_found_and_makes_no_click():
    common = 0.1 * hum(3)  # as from the mains, and the same in both channels
    sound = np.pad(sounds.make("sweep", seconds=4), (2 * BLOCK_FRAMES - 64_000, BLOCK_FRAMES))
    mono = join(SampleArray(np.stack([common + sound, common - sound], 1), sounds.RATE, None).blocks())
    assert np.allclose(mono[BLOCK_FRAMES + 2000 :], sound[BLOCK_FRAMES + 2000 :], atol=1e-6)
    assert np.abs(np.diff(mono[: BLOCK_FRAMES + 2000])).max() < 1.1 * np.diff(common).max()


def test_sound_past_a_stale_wav_header_is_read():
    header = sounds.save(Path("x.wav"), sounds.make("beep")).read_bytes()[:44]
    Path("x.wav").write_bytes(header + sounds.save(Path("x.wav"), sounds.make("beep", seconds=5)).read_bytes()[44:])
    assert len(decode("x.wav")[0]) == 5 * sounds.RATE


def test_a_hole_in_a_file_does_not_shift_later_times():
    path = sounds.save(Path("x.ogg"), sounds.scene(20, (18, "beep", 0.1)))
    data = bytearray(path.read_bytes())
    data[len(data) // 4 : len(data) // 2] = bytes(len(data) // 2 - len(data) // 4)
    path.write_bytes(data)
    samples, damage = decode(path)
    assert np.argmax(np.abs(samples) > 0.2) / sounds.RATE == pytest.approx(18, abs=0.05) and "missing" in damage


def test_a_joined_mp3_that_starts_quietly_is_whole():
    path = sounds.save(Path("x.mp3"), np.pad(sounds.make("knock", seconds=3), (32_000, 0)))
    path.write_bytes(2 * path.read_bytes())
    assert decode(path)[1] is None


def test_clicks_do_not_break_up_a_steady_sound():
    info = ModelInfo("test", ["rain"], "single-label", 16_000, 8000, 80_000, 2, "loop", 1, 0, [0.5])
    rain = sounds.hiss(5, level=0.05)
    rain[30_000:30_400] *= 6
    windows = [one_frame(60_000 * index, rain, 0.9) for index in range(4)]
    assert [(e.start, e.end) for e in find_events(windows, info, np.array([0.5]), 0)] == [(0, 16.25)]


def test_a_tag_in_latin_1_is_no_obstacle():
    wav = sounds.save(Path("x.wav"), sounds.make("beep")).read_bytes()
    tag = b"LIST\x12\0\0\0INFOINAM\x06\0\0\0for\xeat\0"
    Path("x.wav").write_bytes(b"RIFF" + (len(wav) - 8 + len(tag)).to_bytes(4, "little") + wav[8:36] + tag + wav[36:])
    assert len(decode("x.wav")[0]) == sounds.RATE
