"""`esc export` for a head on a frozen encoder: both in one file."""

import json
from pathlib import Path

import numpy as np
import onnx

from esc_cli.clap.checkpoint import AUDIO_FILE
from esc_cli.errors import EscError
from esc_cli.files import atomic, refuse_to_overwrite
from esc_cli.inference.head import join
from esc_cli.inference.model_file import ENCODER_KEY
from esc_cli.inference.scorer import Scorer
from esc_cli.runtime import PROBABILITIES

_TOLERANCE = 2e-3  # in probability


def is_joined(path: Path) -> bool:
    """Whether `join` made it, as for a review on a trained network."""
    return any(f"head.{PROBABILITIES}" in node.output for node in onnx.load_from_string(path.read_bytes()).graph.node)


def export_joined(scorer: Scorer, out: Path) -> None:
    """The file appears only once it agrees with the head and the encoder run apart."""
    window = np.random.default_rng(0).normal(0, 0.1, scorer.info.window).astype(np.float32)
    expected, model = scorer.outputs(window)[PROBABILITIES], onnx.load_from_string(scorer.path.read_bytes())
    if scorer.is_head_alone and (checkpoint := scorer.checkpoint):
        encoder = {ENCODER_KEY: json.dumps({"source": checkpoint.name, "digest": checkpoint.digest})}
        onnx.helper.set_model_props(model, dict(sorted((scorer.metadata | encoder).items())))
        model = join(onnx.load(checkpoint.folder / AUDIO_FILE), model)
    with atomic(out) as draft:
        draft.write_bytes(model.SerializeToString())
        refuse_to_overwrite(out, draft)
        difference = float(np.abs(Scorer(draft).outputs(window)[PROBABILITIES] - expected).max())
        if not difference <= _TOLERANCE:
            raise EscError(f"The joined model differs from its parts by {difference:.2g}, so it was not written.")
