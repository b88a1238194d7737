"""Environmental sound classification.

>>> import esc_cli
>>> esc_cli.Classifier().classify("bark.wav").label
"""

import os
from typing import TYPE_CHECKING

from esc_cli.errors import AudioError, EscError, UsageError

if TYPE_CHECKING:
    from esc_cli.inference.classifier import Classifier, Options, Prediction
    from esc_cli.inference.events import Event

__all__ = ["AudioError", "Classifier", "EscError", "Event", "Options", "Prediction", "UsageError"]

# onnxruntime reads this as it loads, and otherwise reports to Microsoft. Here it comes before every module of ours,
# whichever library they reach onnxruntime through, and child processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `esc --help` does not wait for numpy.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from esc_cli.inference import classifier

    return getattr(classifier, name)
