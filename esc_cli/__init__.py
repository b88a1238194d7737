"""Environmental sound classification.

>>> import esc_cli
>>> esc_cli.Classifier().classify("bark.wav").label
>>> esc_cli.Archive("recordings").search("a dog barking")
"""

import importlib
import os
from typing import TYPE_CHECKING

from esc_cli.errors import AudioError, EscError, UsageError

if TYPE_CHECKING:
    from esc_cli.inference.classifier import Classifier, Options, Prediction
    from esc_cli.inference.events import Event
    from esc_cli.search.archive import Archive, Hit

__all__ = ["Archive", "AudioError", "Classifier", "EscError", "Event", "Hit", "Options", "Prediction", "UsageError"]

# onnxruntime reads this as it loads, and otherwise reports to Microsoft. Here it comes before every module of ours,
# whichever library they reach onnxruntime through, and child processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # or a download would also say what runs here


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `esc --help` does not wait for numpy.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "search.archive" if name in ("Archive", "Hit") else "inference.classifier"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
