"""The model file: one ONNX graph, with all else in its metadata. A head alone names its pretrained encoder there."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Self

from esc_cli.audio.windows import Fill
from esc_cli.errors import UsageError, require_known_format
from esc_cli.labels.record import plain_name
from esc_cli.runs import MODEL_FILE, Run
from esc_cli.tasks import TASKS, Task

FORMAT = 2  # in version 1, a file always holds its encoder, and has no frames
SHORTEST_SECONDS = 0.1
BUNDLED_NAME = "bundled"
BUNDLED = Path(__file__).parent.parent / "bundled" / "model-int8.onnx"
BUNDLED_FLOAT = BUNDLED.with_name(MODEL_FILE)
EXAMPLE_SOUND = BUNDLED.with_name("example.flac")

# Metadata keys. Predicting parses only the first and the last.
INFO_KEY, RECIPE_KEY, HEARD_KEY = "esc.info", "esc.recipe", "esc.heard"
ENCODER_KEY = "esc.encoder"  # only where that is pretrained


@dataclass(frozen=True)
class ModelInfo:
    name: str
    classes: list[str]
    task: str
    sample_rate: int
    bandwidth_hz: int
    window: int  # samples
    windows: int  # that vote on a clip
    fill: Fill
    parameters: int
    shortest_seconds: float  # shorter sound gets no label
    thresholds: list[float]  # per class
    calibrated: bool = False
    inverse_temperature: float = 1.0  # already applied in the graph; stored as "sharpness"

    def new_task(self) -> Task:
        return TASKS[self.task](self.classes)

    def to_json(self) -> str:
        values = {"sharpness" if key == "inverse_temperature" else key: value for key, value in asdict(self).items()}
        return json.dumps({"format": FORMAT, **values})

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> Self:
        try:
            values = json.loads(metadata[INFO_KEY])
            require_known_format(f"The model {path}", values.pop("format"), FORMAT)
            return cls(inverse_temperature=values.pop("sharpness", 1.0), **values)
        except (KeyError, ValueError, TypeError):
            raise UsageError(f"{path} is an ONNX file, but not one that esc wrote.") from None


@dataclass(frozen=True)
class TrainingClips:
    """What a model was trained on, as audio signatures and public source ids; never file names."""

    own: list[str]
    inherited: list[str]  # by the models that it started from

    @property
    def fingerprints(self) -> list[str]:
        return sorted({*self.own, *self.inherited})

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Self:
        return cls(**json.loads(metadata[HEARD_KEY]))


def locate_model(model: str | Path | None, as_trained: bool = False) -> Path:
    """A model file; or a run's final model, else its first fold's; or the bundled one: 8 bits, unless `as_trained`."""
    bundled = BUNDLED_FLOAT if as_trained else BUNDLED
    path = bundled if model is None or str(model) == BUNDLED_NAME else Path(model or "")
    for candidate in (path, path / MODEL_FILE, Run(path).model(None), *Run(path).fold_models().values()):
        if candidate.is_file():
            return candidate
    if path.is_dir():
        raise UsageError(f"{path} holds no finished model. If it is a run, repeat its `esc train` to finish it.")
    raise UsageError(f"There is no model file or run at {path}.")


def class_index(name: str, classes: list[str], owner: str) -> int:
    plain = list(map(plain_name, classes))
    if name in classes or plain_name(name) in plain:
        return classes.index(name) if name in classes else plain.index(plain_name(name))
    close = get_close_matches(name, classes, n=3)
    raise UsageError(f"{owner} has no class '{name}'. It has {', '.join([*close, '...'] if close else classes)}")
