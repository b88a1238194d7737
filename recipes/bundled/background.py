"""Synthesise the sounds that the bundled model learns to leave unlabelled: speech, crowds and music.

Usage: python recipes/bundled/background.py OUT_DIR SOUNDFONT.sf2
Needs the programs espeak-ng and fluidsynth, a General MIDI sound font, and `pip install mido "piper-tts>=1.9"`.
It downloads two of Piper's voices.
"""

import io
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import mido
import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper_tts import PiperVoice, SynthesisConfig
from scipy.signal import fftconvolve

from esc_cli.data.steady import coloured_noise

RATE = 16_000
SECONDS = 5
LENGTH = RATE * SECONDS
CLIPS = {"speech": 240, "crowd": 200, "music": 260}
UTTERANCES = 240

NEURAL_VOICES = ("ljspeech", "john")
NEURAL_SHARE = 0.7  # they sound like people; espeak-ng has more kinds of voice
LANGUAGES = ("en", "en-us", "de", "fr", "es", "it", "pt", "pl", "nl", "sv", "fi", "tr")
VOICES = ("m1", "m2", "m3", "m4", "m7", "f1", "f2", "f3", "f4", "f5", "klatt", "klatt2")
# General MIDI, less the bells and sound effects, which are classes of ESC-50.
INSTRUMENTS = [program for program in range(112) if program != 14 and not 96 <= program <= 103]
SCALES = ((0, 2, 4, 5, 7, 9, 11), (0, 2, 3, 5, 7, 8, 10), (0, 3, 5, 7, 10))
DRUM_KITS = ((36, 38, 42), (35, 40, 51), (64, 62, 70), (41, 45, 54), (61, 60, 69))
DRUM_CHANNEL = 9
TICKS_PER_SECOND = 960  # at MIDI's default tempo

random = np.random.default_rng(0)


def unit(sound: np.ndarray) -> np.ndarray:
    return sound / (sound.std() + 1e-9)


@cache
def neural_voice(name: str) -> PiperVoice:
    stem = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
    return PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", file) for file in (stem, f"{stem}.json")))


def spoken(text: str, child: bool) -> tuple[np.ndarray, int]:
    """The samples and their rate. A neural voice gets another rate than its own, which makes it another speaker."""
    if random.random() < NEURAL_SHARE:
        voice = neural_voice(NEURAL_VOICES[0] if child else random.choice(NEURAL_VOICES))
        parts = voice.synthesize(text, SynthesisConfig(length_scale=random.uniform(0.8, 1.3), noise_scale=0.8))
        sound = np.concatenate([part.audio_float_array for part in parts])
        return sound, round(voice.config.sample_rate * random.uniform(0.82, 1.15))
    voice = f"{random.choice(LANGUAGES)}+{random.choice(VOICES[5:10] if child else VOICES)}"
    pitch, speed = (
        (random.integers(60, 99), random.integers(80, 140)) if child else random.integers((25, 130), (75, 200))
    )
    command = ["espeak-ng", "-v", voice, "-p", str(pitch), "-s", str(speed), "--stdout", text]
    return soundfile.read(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))


def utterance(child: bool) -> np.ndarray:
    """Made-up words. A child's are raised in pitch and formants, and glide as calls and shouts do."""

    def syllable() -> str:
        vowel = random.choice(["a", "e", "i", "o", "u", "ai", "oo", "ee"])
        return random.choice([*"bdfghklmnprstvwy", "sh", "ch", "st"]) + vowel + random.choice([*"nstr", *[""] * 6])

    words = ["".join(syllable() for _ in range(random.integers(1, 4))) for _ in range(random.integers(5, 10))]
    sound, rate = spoken(" ".join(word + random.choice([*",!?", *[""] * 5]) for word in words), child)
    knots = random.normal(0, 0.14 if child else 0.03, len(sound) * 5 // rate + 2)
    glide = np.exp(np.interp(np.linspace(0, len(knots) - 1, len(sound)), np.arange(len(knots)), knots))
    positions = np.cumsum(glide * (random.uniform(1.15, 1.6) if child else 1))
    sound = soxr.resample(np.interp(positions[positions < len(sound)], np.arange(len(sound)), sound), rate, RATE)
    if child:
        sound = np.diff(np.tanh(unit(sound) * random.uniform(0.2, 1.5)))  # a raised voice is brighter
    return unit(sound)


def speech(voices: list[np.ndarray]) -> np.ndarray:
    """Speakers who take turns, with pauses."""
    turns = (np.pad(voices[index], (0, random.integers(RATE))) for index in random.integers(len(voices), size=4))
    return np.resize(np.concatenate(list(turns))[random.integers(RATE) :], LENGTH)


def crowd(voices: list[np.ndarray]) -> np.ndarray:
    sound = np.zeros(LENGTH)
    for _ in range(random.integers(3, 60)):
        voice = voices[random.integers(len(voices))]
        size = min(len(voice), int(RATE * random.uniform(0.3, 3)))
        source, target = random.integers(len(voice) - size + 1), random.integers(LENGTH - size)
        fade = np.hanning(size) ** 0.3
        sound[target : target + size] += voice[source : source + size] * fade * 10 ** random.uniform(-1.1, 0)
    return sound


def notes_of_a_piece() -> list[tuple[float, mido.Message]]:
    """SECONDS of a small band: some of melody, chords, bass and drums, at a random tempo and key."""
    beat, key, scale = 60 / random.uniform(65, 170), random.integers(48, 62), SCALES[random.integers(len(SCALES))]
    events = []

    def play(channel: int, note: int, start: float, length: float) -> None:
        start = max(0, start + random.normal(0, 0.008))
        on = mido.Message("note_on", channel=channel, note=int(note), velocity=int(random.integers(55, 120)))
        events.extend([(start, on), (min(start + length, SECONDS), on.copy(velocity=0))])

    def pitch(degree: int) -> int:
        return key + 12 * (degree // len(scale)) + scale[degree % len(scale)]

    parts = [part for part in ("melody", "melody", "chords", "bass", "drums") if random.random() < 0.6] or ["melody"]
    roots = random.integers(0, len(scale), 16)
    for channel, part in enumerate(parts):
        program = random.integers(32, 40) if part == "bass" else random.choice(INSTRUMENTS)
        events.append((0, mido.Message("program_change", channel=channel, program=int(program))))
        time, degree, kit = 0.0, random.integers(0, 10), DRUM_KITS[random.integers(len(DRUM_KITS))]
        while time < SECONDS - 0.1:
            length = beat * random.choice({"chords": [1, 1, 2], "drums": [0.5]}.get(part, [0.25, 0.5, 0.5, 1, 2]))
            root, degree = roots[int(time / beat / 2)], np.clip(degree + random.integers(-2, 3), 0, 14)
            if part == "drums":
                for note in (kit[2], kit[round(time / beat) % 2])[: random.integers(1, 3)]:
                    play(DRUM_CHANNEL, note, time, 0.1)
            else:
                for step in {"melody": [degree], "chords": [root, root + 2, root + 4], "bass": [root - 10]}[part]:
                    play(channel, pitch(step), time, length * 0.95)
            time += length
    return events


def music(count: int, soundfont: str) -> np.ndarray:
    """[count, LENGTH], rendered as one performance, as loading the sound font is slow."""
    track, now = mido.MidiTrack(), 0
    for index in range(count):
        for time, message in sorted(notes_of_a_piece(), key=lambda event: event[0]):
            tick = max(now, round((index * SECONDS + time) * TICKS_PER_SECOND))
            track.append(message.copy(time=tick - now))
            now = tick
    with TemporaryDirectory() as folder:
        mido.MidiFile(tracks=[track]).save(f"{folder}/band.mid")
        options = ["-niq", "-R", "0", "-C", "0", "-r", "22050", "-F", f"{folder}/band.wav"]
        subprocess.run(["fluidsynth", *options, soundfont, f"{folder}/band.mid"], check=True)
        sound, rate = soundfile.read(f"{folder}/band.wav", dtype="float32")
    return np.resize(soxr.resample(sound.mean(1), rate, RATE), (count, LENGTH))


def in_a_place(sound: np.ndarray, noisiest_db: float) -> np.ndarray:
    """With a room's echo and steady noise, so that being clean is not what marks background."""
    decay = np.exp(-6.9 * np.arange(RATE) / RATE / random.uniform(0.15, 1.3))
    echo = fftconvolve(sound, random.normal(size=RATE) * decay)[:LENGTH]
    sound = unit(unit(sound) + unit(echo) * 10 ** random.uniform(-1.2, 0.3))
    sound += coloured_noise(random, LENGTH) * 10 ** (random.uniform(noisiest_db - 30, noisiest_db) / 20)
    return 0.5 * sound / np.abs(sound).max()


def main(out: Path, soundfont: str) -> None:
    voices = [utterance(child=random.random() < 0.35) for _ in range(UTTERANCES)]
    sounds = {
        "speech": (in_a_place(speech(voices), -10) for _ in range(CLIPS["speech"])),
        "crowd": (in_a_place(crowd(voices), 6) for _ in range(CLIPS["crowd"])),
        "music": (
            in_a_place(unit(piece) + unit(crowd(voices)) * random.choice([0, 0, 0.2, 0.5]), 0)
            for piece in music(CLIPS["music"], soundfont)
        ),
    }
    out.mkdir(parents=True, exist_ok=True)
    for kind, clips in sounds.items():
        for index, clip in enumerate(clips):
            # In the recordings' codec, so that its absence does not give the background away.
            soundfile.write(out / f"{kind}{index:03}.opus", clip, RATE, "OPUS", format="OGG")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2])
