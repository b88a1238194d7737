"""The general model: CLAP's encoder under a head that is made from words.

`python -m benchmarks.general_fit` fits the constants.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from esc_cli.clap.checkpoint import GENERAL, Checkpoint, vocabulary
from esc_cli.files import write_bytes
from esc_cli.inference.model_file import ENCODER_KEY, HEARD_KEY, SHORTEST_SECONDS, ModelInfo
from esc_cli.inference.scorer import audio_encoder
from esc_cli.labels.record import plain_name
from esc_cli.runtime import EMBEDDING, INPUT
from esc_cli.tasks import Scores, SingleLabel

VOCABULARY_SCALE, VOCABULARY_THRESHOLD = 20.9, 0.6
NAME_SCALE = 20.2  # logits for a cosine of 1, among the user's names
RIVAL_SCALE, NAME_BONUS = 18.7, 3.08  # and between the best of those and the vocabulary
NAME_THRESHOLD = 0.8
SYNONYM_COSINE = 0.75

_VERSION = 2  # raise whenever the same constants would give another head


def encoder_info(checkpoint: Checkpoint, name: str, classes: list[str], threshold: float) -> ModelInfo:
    """Of a single-label model on this encoder."""
    encoder = audio_encoder(checkpoint)
    return ModelInfo(
        name=name,
        classes=classes,
        task=SingleLabel.name,
        window=encoder.inputs[INPUT][1],
        windows=2,
        fill="loop",
        shortest_seconds=SHORTEST_SECONDS,
        thresholds=[threshold] * len(classes),
        **{key: int(encoder.metadata[key]) for key in ("sample_rate", "bandwidth_hz", "parameters")},  # type: ignore[arg-type]
    )


def general_model(checkpoint: Checkpoint, names: Sequence[str] = ()) -> Path:
    """A model file in the cache that listens for these names or, with none, for the whole vocabulary."""
    constants = [value for name, value in globals().items() if name.isupper() and isinstance(value, int | float)]
    path = checkpoint.kept("heads", ".onnx", checkpoint, list(names), vocabulary(), constants)
    if not path.exists():
        write_bytes(path, _build(checkpoint, list({plain_name(name): name for name in reversed(names)}.values())[::-1]))
    return path


def _build(checkpoint: Checkpoint, names: list[str]) -> bytes:
    from esc_cli.inference.head import Head, Linear  # onnx takes longer to import than a clip takes to hear

    rivals, own = checkpoint.embed_vocabulary(), checkpoint.embed_text(names) if names else None
    encoder = audio_encoder(checkpoint)

    def layer(directions: Scores, scale: float, bias: float = 0) -> Linear:
        return Linear.on_last(scale * directions, encoder.outputs[EMBEDDING][1], bias)

    if own is not None:
        # Among a few names one always wins, so it must also stand up to the vocabulary, less its own synonyms.
        classes, likeness = names, (rivals @ own.T).max(1)
        rivals = rivals[likeness <= max(SYNONYM_COSINE, likeness.min())]
        bias = np.pad(0 * own[:, 0], (0, 1), constant_values=-NAME_SCALE)
        logits = layer(np.pad(own, ((0, 1), (0, 0))), NAME_SCALE)._replace(bias=bias)
        head = Head(
            logits, known=layer(own, RIVAL_SCALE, NAME_BONUS), rivals=layer(rivals, RIVAL_SCALE), may_overlap=True
        )
    else:
        labels = np.array([name for name, _ in vocabulary()])
        classes = list(dict.fromkeys(filter(None, labels.tolist())))
        head = Head(layer(rivals, VOCABULARY_SCALE), labels[:, None] == np.array(classes))
    name = f"{GENERAL} ({checkpoint.name})" if checkpoint.is_general else checkpoint.name
    info = encoder_info(checkpoint, name, classes, NAME_THRESHOLD if names else VOCABULARY_THRESHOLD)
    info = replace(info, calibrated=checkpoint.is_general)
    metadata = {ENCODER_KEY: json.dumps(asdict(checkpoint)), HEARD_KEY: json.dumps({"own": [], "inherited": []})}
    return bytes(head.model(info, encoder, metadata).SerializeToString())
