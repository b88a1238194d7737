"""Where events lie, the one rule for ranking classes, and live sound."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies

from esc_cli import Classifier, Options
from esc_cli.audio.windows import place_windows, slide
from esc_cli.inference.events import find_events
from esc_cli.inference.model_file import ModelInfo
from esc_cli.inference.scorer import Vote, Window
from esc_cli.runtime import Session
from tests import sounds
from tests.conftest import TINY, esc

INFO = ModelInfo("test", list(sounds.CLASSES), "single-label", sounds.RATE, 8000, 80_000, 2, "loop", 1, 0, [0.5] * 3)


def heard(sound, *truth):
    """The events of a model whose 16 frames a window know each (start, label, seconds)."""
    windows = []
    for start, samples in slide([sound], INFO.window, 60_000):
        edges = (start + np.arange(17) * 5000) / sounds.RATE
        frames = np.zeros((16, 3))
        for begins, label, seconds in truth:
            frames[(edges[1:] > begins) & (edges[:-1] < begins + seconds), sounds.CLASSES.index(label)] = 0.9
        windows.append(Window(start, samples, samples, None, frames.mean(0), frames, frames))
    return [(event.label, event.start, event.end) for event in sorted(find_events(windows, INFO, np.full(3, 0.5), 1.5))]


def near(*events):
    return [(label, pytest.approx(at, abs=0.1), pytest.approx(at + seconds, abs=0.1)) for at, label, seconds in events]


@given(strategies.floats(1, 14))
def test_each_class_is_timed_by_its_own_frames_wherever_the_windows_fall(start):
    pair = (start, "sweep", 0.4), (start + 1.4, "sweep", 0.6)
    named = pair[0], (pair[1][0], "beep", 0.6)
    assert heard(sounds.scene(20, *pair), *named) == near(*named)


def test_a_loud_click_nearby_neither_stretches_nor_hides_a_quiet_event():
    sound = sounds.hiss(20, level=0.0003)
    sound[8 * sounds.RATE :][:4800] += 0.05 * sounds.make("sweep", seconds=0.3)
    sound[round(10.5 * sounds.RATE) :][:50] = np.resize([0.9, -0.9], 50)
    assert heard(sound, (8, "sweep", 0.3)) == near((8, "sweep", 0.3))


def test_an_edge_follows_a_dull_tail_but_not_a_sound_after_a_gap():
    sound, time = sounds.scene(20, (8, "beep", 0.5), (9.6, "knock", 0.3)), np.arange(round(0.7 * sounds.RATE))
    sound[round(8.4 * sounds.RATE) :][: len(time)] += 0.05 * np.sin(2 * np.pi * 100 * time / sounds.RATE)
    assert heard(sound, (8, "beep", 0.4)) == near((8, "beep", 1.1))


def test_a_network_that_was_taught_no_frames_times_its_window_by_them(run):
    outputs = Classifier(run).scorer.outputs
    (window,) = Classifier(run).scorer.score([sounds.make("beep", seconds=0.52)])
    assert "frame_probabilities" not in outputs(window.filled) and len(window.frame_probabilities) > 1
    assert window.frame_probabilities.max(0) == pytest.approx(window.probabilities)


def test_scenes_teach_a_network_two_sounds_in_one_window(data):
    settings = ["audio.window=41312", "augment.crop=41312", "augment.scenes=0.5", "train.epochs=5"]
    esc("train", "--recipe", TINY, "--data", data, "--fold", 1, "--out", "run", *(f"--set={s}" for s in settings))
    pair = (4, "sweep", 0.6), (5.4, "beep", 0.6)
    found = Classifier("run").classify(sounds.scene(10, *pair), sounds.RATE).events
    assert [(event.label, event.start, event.end) for event in found] == [
        (label, pytest.approx(at, abs=0.2), pytest.approx(at + seconds, abs=0.2)) for at, label, seconds in pair
    ]
    refused = esc(
        "train", "--recipe", TINY, "--data", data, "--set=model.members=2", f"--set={settings[2]}", exit_code=2
    )
    assert "augment.scenes needs one convolutional network" in refused.output


@pytest.mark.parametrize("quiet", [sounds.hiss, lambda seconds: np.zeros(seconds * sounds.RATE, np.float32)])
def test_more_quiet_changes_neither_label_nor_probability(run, quiet):
    classifier, sound = Classifier(run), np.concatenate([quiet(1), sounds.make("knock", 7, 2), quiet(60)])
    found = [classifier.classify(sound[: seconds * sounds.RATE], sounds.RATE) for seconds in (8, 15, 16, 60)]
    assert {each.label for each in found} == {"knock"}
    assert [each.top[0].probability for each in found] == [pytest.approx(found[0].top[0].probability, abs=1e-3)] * 4


@pytest.mark.parametrize(("before", "after"), [(0, 121), (400, 0), (300, 300)])
def test_any_length_of_digital_silence_leaves_a_clips_windows_as_they_are(before, after):
    def pieces(sound):
        blocks = np.split(sound, range(70_000, len(sound), 70_000))
        return list(place_windows(blocks, INFO.window, 60_000, 2, "loop", sounds.RATE))

    clip = sounds.make("sweep", seconds=3)
    (alone,), (padded,) = pieces(clip), pieces(np.pad(clip, (before * sounds.RATE, after * sounds.RATE)))
    assert padded.start == alone.start + before * sounds.RATE and np.array_equal(padded.filled, alone.filled)


def test_a_whole_sound_near_a_windows_end_counts_though_the_next_window_misses_it():
    sound = sounds.scene(12, (4.2, "sweep", 0.3))
    frames = np.zeros((3, 1, 3))
    frames[0, 0, 2] = 0.9
    pieces = zip(slide([sound], INFO.window, 60_000), frames, strict=True)
    windows = [Window(start, own, own, None, scores[0], scores, scores) for (start, own), scores in pieces]
    (event,) = find_events(windows, INFO, np.full(3, 0.5), 1.5)
    assert [(event.label, event.start, event.end)] == near((4.2, "sweep", 0.3))


def test_without_background_a_clip_gets_the_papers_mean_of_ten_windows():
    paper = replace(INFO, sample_rate=20_000, window=30_225, windows=10, fill="zeros")
    pieces = list(place_windows([np.ones(100_000, np.float32)], paper.window, 22_669, 10, "zeros", 20_000))
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), len(pieces))
    assert len(pieces) == 10 and Vote(paper, probabilities).result == pytest.approx(probabilities.mean(0))


def test_a_brief_sound_between_digital_silences_is_not_looped():
    gated = np.zeros(90 * sounds.RATE, np.float32)
    gated[20 * sounds.RATE :][:2000] = gated[50 * sounds.RATE :][:2000] = 0.5
    pieces = list(place_windows(np.split(gated, 30), INFO.window, 60_000, 2, "loop", sounds.RATE))
    assert all(np.array_equal(piece.filled, gated[piece.start :][: INFO.window]) for piece in pieces)


def test_silent_windows_are_not_scored(run, monkeypatch):
    classifier, calls, original = Classifier(run), [], Session.run
    monkeypatch.setattr(Session, "run", lambda self, inputs: calls.append(1) or original(self, inputs))
    sound = sounds.hiss(600, level=1e-5)
    sound[300 * sounds.RATE :][: sounds.RATE] = sounds.make("sweep")
    assert [event.label for event in classifier.classify(sound, sounds.RATE).events] == ["sweep"]
    assert len(calls) < 8


def test_a_live_event_is_announced_once_as_it_starts_and_a_short_one_can_be_dropped(run):
    sound, told = sounds.scene(20, (2, "beep", 0.4), (9, "sweep", 6)), []
    classifier = Classifier(run, Options(min_duration=1))
    classifier.follow(sound, lambda e: told.append(("over", e)), sounds.RATE, lambda e: told.append(("started", e)))
    assert [(kind, event.label) for kind, event in told] == [("started", "sweep"), ("over", "sweep")]
    (_, started), (_, over) = told
    assert started.start == pytest.approx(9, abs=0.3) and started.end < 10.5 and over.end == pytest.approx(15, abs=0.3)


def test_embeddings_stream_with_their_times(run):
    classifier, sound = Classifier(run), sounds.scene(20)
    starts, ends, vectors = zip(*classifier.embeddings(sound, sounds.RATE), strict=True)
    assert (starts[0], ends[-1]) == (0, 20) and np.array_equal(vectors, classifier.embed(sound, sounds.RATE))
