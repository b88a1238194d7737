"""Fitting a recipe to the data: everything that is settled before any training starts."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from esc_cli.data.store import Segment, Store
from esc_cli.errors import UsageError
from esc_cli.export.network import TrainedModel
from esc_cli.inference.model_file import BUNDLED_NAME, locate_model
from esc_cli.models.body import Body
from esc_cli.models.build import build_body, count_parameters
from esc_cli.models.cnn import MEL_STRIDE
from esc_cli.models.frontends import Frontend, build_frontend, frame_count
from esc_cli.recipe.schema import MEL_AUGMENTATIONS, NETWORK_SECTIONS, Augment, TrainRecipe
from esc_cli.runs import Run
from esc_cli.tasks import TASKS, SingleLabel, Task
from esc_cli.training.finish import folds_to_train, require_bandwidth

USUAL_RATE = 16_000
MAX_PARAMETERS = 500_000_000  # a model file holds 2 GiB at most

_ENERGY_WORTH_OWN_RATE = 0.25
_AUTO_EXAMPLES = (400, 4000)  # the least and most in an epoch


@dataclass(frozen=True)
class Plan:
    recipe: TrainRecipe
    store: Store
    sample_rate: int
    bandwidth_hz: int
    frontend_bandwidth_hz: int  # that the mel bands span; a starting model's, where there is one

    @cached_property
    def task(self) -> Task:
        return TASKS[self.store.task_name](self.store.classes)

    @property
    def has_background(self) -> bool:
        return self.store.has_background or self.recipe.augment.steady_negatives

    @property
    def rejects_unfamiliar(self) -> bool:
        """Recordings of real background teach the same thing better."""
        is_possible = self.recipe.augment.steady_negatives and isinstance(self.task, SingleLabel)
        return self.recipe.train.reject_unfamiliar and is_possible and not self.store.has_background

    @cached_property
    def frontend(self) -> Frontend:
        return build_frontend(self.recipe.analysis, self.sample_rate, self.frontend_bandwidth_hz)

    @property
    def crop_steps(self) -> int:
        """How many steps in time the convolutional blocks leave of a training crop."""
        frames = frame_count(self.frontend, self.recipe.crop)
        return math.ceil(frames / MEL_STRIDE[1]) >> len(self.recipe.network.widths)

    def new_body(self) -> Body:
        outputs = self.task.outputs(len(self.store.classes), self.has_background)
        return build_body(self.recipe, self.sample_rate, outputs)

    def training_segments(self, fold: int | None) -> list[Segment]:
        return [segment for segment in self.store.segments if segment.fold != fold]

    def batch_sizes(self, fold: int | None) -> list[int]:
        """One epoch's examples, spread evenly over its steps."""
        train = self.recipe.train
        examples = train.examples_per_epoch
        if examples == "auto":
            clips = sum(bool(segment.labels) for segment in self.training_segments(fold))
            examples = min(max(clips, _AUTO_EXAMPLES[0]), _AUTO_EXAMPLES[1])
        steps = max(1, min(math.ceil(examples / train.batch_size), examples // 2))
        return [max(2, (examples + step) // steps) for step in range(steps)]

    def starting_model(self, fold: int | None) -> TrainedModel | None:
        """From a run, a fold starts at that fold's own model: on the same data, that never saw the test clips."""
        start = self.recipe.start_from
        if start is None:
            return None
        own = None if fold is None else Run(Path(start)).fold_models().get(fold)
        path = own or locate_model(start, as_trained=True)
        if path not in self._starting_models:
            self._starting_models[path] = TrainedModel.read(path)
        return self._starting_models[path]

    @property
    def start_digest(self) -> str | None:
        """Names the starting model by its contents, so that a run may move but never mixes two of them."""
        start = self.starting_model(self.store.folds[0])
        return start.digest if start else None

    @cached_property
    def _starting_models(self) -> dict[Path, TrainedModel]:
        return {}


def make_plan(recipe: TrainRecipe, store: Store) -> Plan:
    recipe = recipe.model_copy(update={"data": store.folder.resolve(), "model": recipe.network})
    plan = _from_model(recipe, store) if recipe.start_from else _from_scratch(recipe, store)
    folds_to_train(recipe, store)
    _check_shapes(plan)
    _check_size(plan)
    return plan


def _from_scratch(recipe: TrainRecipe, store: Store) -> Plan:
    rate = recipe.audio.sample_rate
    if rate == "auto":
        is_high = store.share_above(USUAL_RATE / 2) > _ENERGY_WORTH_OWN_RATE
        rate = store.sample_rate if is_high else USUAL_RATE
    bandwidth_hz = min(store.bandwidth_hz, rate // 2)
    require_bandwidth(store, bandwidth_hz, f"recipe '{recipe.name}'")
    audio = recipe.audio.model_copy(update={"sample_rate": rate})
    return Plan(recipe.model_copy(update={"audio": audio}), store, rate, bandwidth_hz, bandwidth_hz)


def _from_model(recipe: TrainRecipe, store: Store) -> Plan:
    """The starting model decides the network; the recipe decides how it is trained."""
    base = TrainedModel.read(locate_model(recipe.start_from, as_trained=True))
    require_bandwidth(store, base.info.bandwidth_hz, f"the starting model ({base.info.name})")
    changes = {key: getattr(base.network, key) for key in NETWORK_SECTIONS}
    if recipe.start_from != BUNDLED_NAME:
        changes["start_from"] = str(Path(recipe.start_from or "").resolve())
    if base.network.frontend.kind == "waveform":
        # What only makes sense on a spectrogram falls away, so that any model can be fine-tuned.
        changes["augment"] = Augment(**recipe.augment.model_dump(exclude={*MEL_AUGMENTATIONS, "crop"}))
    bandwidth_hz = min(store.bandwidth_hz, base.info.bandwidth_hz)
    return Plan(recipe.model_copy(update=changes), store, base.info.sample_rate, bandwidth_hz, base.mel_top_hz)


def _check_size(plan: Plan) -> None:
    if plan.recipe.network.kind == "backbone":
        return  # timm's are all of a sane size
    with torch.device("meta"):
        parameters = count_parameters(plan.new_body())
    if parameters > MAX_PARAMETERS:
        raise UsageError(f"This network has {parameters:,} parameters, and the limit is {MAX_PARAMETERS:,}.")


def _check_shapes(plan: Plan) -> None:
    recipe, network = plan.recipe, plan.recipe.network
    has_frames = network.kind == "convolutional" and network.embedding and network.members == 1
    if recipe.augment.scenes and not (has_frames and plan.has_background):
        raise UsageError(
            "augment.scenes needs one convolutional network with a model.embedding, "
            "and either background or augment.steady_negatives."
        )
    if not network.has_blocks:
        return
    if recipe.frontend.kind == "waveform":
        frames = (recipe.crop - 17) // 4 // (plan.sample_rate // 400)
    else:
        frames = (recipe.crop - recipe.frontend.frame) // recipe.frontend.hop + 1
    if frames // (2 if recipe.frontend.kind == "waveform" else MEL_STRIDE[1]) >> len(recipe.network.widths) < 1:
        raise UsageError(
            f"{recipe.crop} samples are too few to be pooled by {len(recipe.network.widths)} blocks. "
            "Raise audio.window and augment.crop, or shorten model.widths."
        )
