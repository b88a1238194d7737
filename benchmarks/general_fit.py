"""Fit the constants of the general model's heads, on fold 1 of ESC-50 and of UrbanSound8K.

Usage: python -m benchmarks.general_fit ESC50_FOLDER URBANSOUND8K_FOLDER

Scales have the least log loss. The vocabulary's threshold has the best F1. That for a user's names is the lowest at
which sixteen names give a false event in no more than one window of background in a hundred.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logsumexp, softmax

from benchmarks import scenes
from esc_cli.audio.windows import window_at
from esc_cli.clap.checkpoint import GENERAL_SOURCE, open_checkpoint, vocabulary
from esc_cli.data.steady import steady_sounds
from esc_cli.inference.classifier import open_model
from esc_cli.inference.general import SYNONYM_COSINE
from esc_cli.inference.head import smoothing
from esc_cli.parallel import ordered_map

NOISE = "noise"
# The vocabulary's names that are right for a class, where its own name is not the only one.
RIGHT = {
    "insects": "insect buzzing", "chirping_birds": "birdsong", "crackling_fire": "fire",
    "water_drops": "water dripping", "pouring_water": "water pouring, tap running", "toilet_flush": "toilet flushing",
    "thunderstorm": "thunder, rain", "crying_baby": "baby crying", "laughing": "laughter",
    "drinking_sipping": "drinking", "clock_tick": "clock ticking", "door_wood_knock": "knocking",
    "door_wood_creaks": "door creaking, squeaking", "mouse_click": "mouse click, clicking",
    "clock_alarm": "alarm clock, beeping", "train": "train, train horn, tram", "engine": "engine, truck, motorcycle",
    "dog_bark": "dog", "drilling": "drill, circular saw, grinder", "gun_shot": "gunshot",
    "street_music": "music, drums", "children_playing": "children playing, speech, shouting, crowd",
    "air_conditioner": "air conditioner, fan, hum", "engine_idling": "engine, truck, bus, motorcycle, generator",
    NOISE: ", hum, rumble, radio static, tone",
}  # fmt: skip


def embed_sounds(clips: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Labels, and the text-facing embeddings [sounds, 1 + frames, shared] of clips, of scenes, and of hiss and hum."""
    scorer, random = open_model("general"), np.random.default_rng(0)
    sounds = list(zip(clips.label, ordered_map(scenes.read, clips.file), strict=True))
    beds = [scenes.as_background(sound, 5) for label, sound in sounds if label in scenes.STEADY]
    noises = [scenes.as_background(sound, 5) for sound in steady_sounds(scenes.RATE)]
    for label, sound in [each for each in sounds if each[0] in scenes.BRIEF] * 2:
        pool = beds if random.random() < 0.5 else noises
        scene = pool[random.integers(len(pool))].copy()
        scenes.lay(scene, scenes.loudest_part(sound, 1.5), random.uniform(0, 3.5), random.uniform(10, 30))
        sounds.append((label if pool is noises else f"{label}+", scene))
    sounds += [(NOISE, noise) for noise in noises]

    def embed(sound: np.ndarray) -> np.ndarray:
        found = scorer.outputs(window_at(sound, 0, scorer.info.window, "loop"))
        frames = found["frame_embeddings"]
        return np.vstack([found["embedding"], smoothing(len(frames)) @ frames])[:, -512:].astype(np.float32)

    return np.array([label for label, _ in sounds]), np.stack(list(ordered_map(embed, (s for _, s in sounds))))


def fit_vocabulary(labels: np.ndarray, embeddings: np.ndarray, wordings: np.ndarray) -> None:
    alone = ~np.char.endswith(labels, "+")  # over a real background, that is a right answer too
    names, wording_names = np.unique([name for name, _ in vocabulary()], return_inverse=True)
    right = np.array([np.isin(names, RIGHT.get(label, label.replace("_", " ")).split(", ")) for label in labels[alone]])
    assert right.any(1).all(), set(labels[alone][~right.any(1)])
    cosines, members = embeddings[alone] @ wordings.T, np.eye(len(names), dtype=np.float32)[wording_names]

    def loss(scale: float) -> float:
        return -np.log((softmax(scale * cosines[:, 0], 1) @ members * right).sum(1)).mean()

    scale = minimize_scalar(loss, bounds=(5, 100)).x
    peaks = (softmax(scale * cosines[:, 1:], 2) @ members).max(1) * (names != "")
    is_sound = labels[alone] != NOISE

    def scores(threshold: float) -> tuple[float, float, float]:
        recall = ((peaks >= threshold) & right).any(1)[is_sound].mean()
        precision = right[peaks >= threshold].mean()
        return 2 * recall * precision / (recall + precision), precision, recall

    threshold = max(np.arange(0.1, 0.95, 0.05), key=scores)
    print(f"VOCABULARY_SCALE {scale:.1f}, VOCABULARY_THRESHOLD {threshold:.2f}")
    print("  F1 {:.3f}, precision {:.3f}, recall {:.3f}".format(*scores(threshold)))


def fit_names(labels: np.ndarray, embeddings: np.ndarray, wordings: np.ndarray, embed_text) -> None:
    random, labels = np.random.default_rng(0), np.char.rstrip(labels, "+")
    classes = sorted(set(labels) - {NOISE, "dog_bark", "engine_idling"})  # less those that ESC-50 has by another name
    truth_of = np.array([{"dog_bark": "dog", "engine_idling": "engine"}.get(label, label) for label in labels])
    vectors, to_wordings = dict(zip(classes, embed_text(classes), strict=True)), embeddings @ wordings.T

    def cosines(names: list[str], rows: np.ndarray, frames: slice) -> tuple[np.ndarray, np.ndarray]:
        own = np.array([vectors[name] for name in names])
        is_rival = (wordings @ own.T).max(1) <= SYNONYM_COSINE
        return embeddings[rows, frames] @ own.T, to_wordings[rows, frames][..., is_rival]

    def probabilities(
        own: np.ndarray, rivals: np.ndarray, scale: float, rival_scale: float, bonus: float
    ) -> np.ndarray:
        best = own.max(-1, keepdims=True)
        strangeness = logsumexp(rival_scale * rivals, -1, keepdims=True) - rival_scale * best - bonus
        return softmax(np.concatenate([scale * own, scale * best + strangeness], -1), -1)

    trials = []
    for count in (1, 2, 4, 8, 16) * 8:
        names = list(random.choice(classes, count, replace=False))
        is_named = np.isin(truth_of, names)
        rows = np.concatenate(
            [random.choice(np.flatnonzero(own), size) for own, size in ((is_named, 30), (~is_named, 90))]
        )
        trials.append((*cosines(names, rows, slice(1)), [[*names, label].index(label) for label in truth_of[rows]]))

    def loss(values: np.ndarray) -> float:
        chances = (probabilities(own, rivals, *values)[range(len(own)), 0, truth] for own, rivals, truth in trials)
        return -np.mean([np.log(each.clip(1e-6)).mean() for each in chances])

    values = minimize(loss, [30, 16, 4], method="Nelder-Mead", options={"xatol": 0.05}).x
    frames = probabilities(*cosines(scenes.BRIEF, np.arange(len(labels)), slice(1, None)), *values)[..., :-1]
    peaks = ((frames == frames.max(2, keepdims=True)) * frames.sum(2, keepdims=True)).max(1)
    threshold = np.quantile(peaks[np.isin(labels, [*scenes.STEADY, NOISE])].max(1), 0.99)
    found = (peaks >= threshold)[truth_of[:, None] == np.array(scenes.BRIEF)].mean()
    print("NAME_SCALE {:.1f}, RIVAL_SCALE {:.1f}, NAME_BONUS {:.2f}".format(*values), f"NAME_THRESHOLD {threshold:.2f}")
    print(f"  recall {found:.3f}")


def main(folders: list[Path]) -> None:
    clips = pd.concat(map(scenes.clip_table, folders)).query("fold == 1")
    labels, embeddings = embed_sounds(clips.groupby(["label", "group"]).head(3))
    checkpoint = open_checkpoint(GENERAL_SOURCE)
    fit_vocabulary(labels, embeddings, checkpoint.embed_vocabulary())
    fit_names(labels, embeddings, checkpoint.embed_vocabulary(), checkpoint.embed_text)


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:]))) if len(sys.argv) == 3 else sys.exit(__doc__)
