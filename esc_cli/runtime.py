"""Running an ONNX graph, and the names of the inputs and outputs that esc's graphs share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from esc_cli.errors import UsageError

INPUT, EMBEDDING, PROBABILITIES = "waveform", "embedding", "probabilities"
PLAYBACK_OUTPUTS = ["playback_probabilities", "playback_power", "playback_times", "saliency"]
FRAME_EMBEDDINGS, FRAME_PROBABILITIES = "frame_embeddings", "frame_probabilities"
FRAME_ACTIVITY = "frame_activity"  # in place of those probabilities: each class's share of the window's, frame by frame

# For a program that loaded onnxruntime before esc_cli could turn its telemetry off, and for older Windows builds.
onnxruntime.disable_telemetry_events()


class Session:
    """May be shared between threads."""

    def __init__(self, model: Path | bytes, is_trusted: bool = False) -> None:
        """A graph from elsewhere is loaded as bytes, so that it cannot name other files to read."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # threads get far more done on a window each than on one together
        options.log_severity_level = 4
        content = model.read_bytes() if isinstance(model, Path) and not is_trusted else model
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception:  # onnxruntime's errors share no narrower base
            if is_trusted and isinstance(model, Path):
                raise UsageError(
                    f"{model} is damaged. Delete it and repeat the command, which converts it again."
                ) from None
            raise UsageError(
                f"{model if isinstance(model, Path) else 'This'} is not a model file, or it is damaged. If it is part "
                "of a run, delete it and repeat that `esc train`, which writes it again."
            ) from None
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.inputs: dict[str, list[Any]] = {each.name: each.shape for each in self._session.get_inputs()}
        self.outputs: dict[str, list[Any]] = {each.name: each.shape for each in self._session.get_outputs()}

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[np.float32]]:
        """Inputs that the graph does not take are passed over."""
        found = self._session.run(None, {name: inputs[name] for name in self.inputs})
        return dict(zip(self.outputs, found, strict=True))
