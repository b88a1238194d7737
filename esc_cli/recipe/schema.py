"""Every recipe key, with its type, range and default. The defaults of training are PTFMSAN's."""

from operator import not_
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from esc_cli.errors import UsageError

FORMAT = 1
LABELLED_SHARE = 0.9
NETWORK_SECTIONS = ("audio", "frontend", "model")
_FOR_ANY_MODEL = ("final_model", "reject_unfamiliar", "labelled_share", "false_alarm_cost")
MEL_AUGMENTATIONS = ("warp", "equaliser_db", "reverb", "noise", "noise_db", "lowpass", "contrast", "mask", "scenes")


def _not_yes_or_no(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not yes or no")
    return value


# Keys added since recipe format 1 are not stored at their defaults, as the names of ablation cells hash what is.
_is_off, _is_on = not_, bool

Whole = Annotated[int, BeforeValidator(_not_yes_or_no)]
Number = Annotated[float, BeforeValidator(_not_yes_or_no)]
Count = Annotated[Whole, Field(ge=1, le=10**8)]
Width = Annotated[Whole, Field(ge=4, le=4096)]
Share = Annotated[Number, Field(ge=0, le=1)]
Amount = Annotated[Number, Field(ge=0)]
Factor = Annotated[Number, Field(ge=1, le=4)]
Rate = Annotated[Whole, Field(ge=1000, le=1_536_000)]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, populate_by_name=True, coerce_numbers_to_str=True
    )


class Audio(Section):
    sample_rate: Rate | Literal["auto"] = 20_000
    window: Annotated[Whole, Field(ge=256, le=2**22)] = 30_225  # samples that a prediction hears at once
    windows: Annotated[Whole, Field(ge=2, le=100)] = 10  # that vote on a clip
    fill: Literal["zeros", "loop"] = "zeros"  # what surrounds a clip


class Frontend(Section):
    kind: Literal["waveform", "mel"] = "waveform"
    bands: Annotated[Whole, Field(ge=8, le=256)] = 96
    frame: Annotated[Whole, Field(ge=32, le=4096)] = 512  # samples
    hop: Annotated[Whole, Field(ge=8, le=4096)] = 160


class Dynamic(Section):
    """The first layer of a dynamic block. The defaults make PTFMSA."""

    attention: Literal["classic", "per_position", "improved"] = "improved"
    branches: Literal["frequency", "time", "frequency_then_time", "time_then_frequency", "parallel"] = "parallel"
    multi_scale: bool = True
    kernels: Annotated[Whole, Field(ge=1, le=32)] = 4
    activation: Literal["glu", "relu"] = "glu"
    learn_alpha: bool = True


class Playback(Section):
    """PlayItBack. The defaults are the paper's X3."""

    replays: Annotated[Whole, Field(ge=0, le=8)] = 3
    encoder: Literal["mvitv2_tiny", "mvitv2_small", "mvitv2_base", "convolutional"] = "mvitv2_base"
    hop_step: Annotated[Whole, Field(ge=0)] = 16  # samples by which each replay's hop is shorter
    selection: Literal["learned", "random"] = "learned"
    least_kept: Annotated[Share, Field(exclude_if=lambda share: not share)] = 0.0  # of a playback, for the next
    slot_iterations: Annotated[Whole, Field(ge=1, le=16)] = 3
    positions: Width = 50  # in time, of a slot
    latents: Annotated[Whole, Field(ge=1, le=4096)] = 256
    width: Width = 512
    depth: Annotated[Whole, Field(ge=0, le=24)] = 3
    margin: Share = 0.05  # γ
    beta: Share = 0.7  # of the later playbacks' losses; the rank loss gets the rest
    rank_loss: Annotated[bool, Field(exclude_if=_is_on)] = True


class Network(Section):
    """Keys that every trained kind accepts, as recipes extend those of other kinds. `kind` is inferred, not stored."""

    backbone: str | None = None
    playback: Playback | None = None
    members: Annotated[Whole, Field(ge=1, le=16)] = 1
    stem: Width = 32
    widths: Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)] = (32, 64, 80, 128)
    block: Literal["plain", "residual"] = "plain"
    dynamic_blocks: tuple[Count, ...] = (1, 2, 3, 4)
    dynamic: Dynamic = Dynamic()
    embedding: Width | None = None  # none: ACDNet's tail
    dropout: Annotated[Number, Field(ge=0, lt=1)] = 0.2

    @property
    def has_blocks(self) -> bool:
        """Whether `widths` describes the network, which otherwise comes from timm."""
        return not self.backbone and (not self.playback or self.playback.encoder == "convolutional")

    @model_validator(mode="after")
    def _blocks_fit(self) -> Self:
        if self.members > 1 and (self.playback or not (self.embedding or self.backbone)):
            raise ValueError("several members need an embedding or a backbone, and no playback")
        for block in self.dynamic_blocks:
            if block > len(self.widths):
                raise ValueError(f"dynamic_blocks names block {block}, but widths has {len(self.widths)}")
            if self.dynamic.multi_scale and self.widths[block - 1] % 4:
                raise ValueError(f"block {block} has four scales, so its width must be a multiple of 4")
        return self


class ConvolutionalModel(Network):
    kind: Literal["convolutional"] = Field(default="convolutional", exclude=True)
    backbone: None = None
    playback: None = None


class BackboneModel(Network):
    kind: Literal["backbone"] = Field(default="backbone", exclude=True)
    backbone: Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$")]  # a timm name
    playback: None = None


class PlayItBackModel(Network):
    kind: Literal["playitback"] = Field(default="playitback", exclude=True)
    backbone: None = None
    playback: Playback = Playback()


class PretrainedModel(Section):
    """A linear head on a frozen encoder."""

    kind: Literal["pretrained"]
    encoder: str = "general"
    names: bool = True
    overlays: Annotated[Whole, Field(ge=0, le=100)] | Literal["auto"] = "auto"
    weight_decay: Annotated[Number, Field(gt=0)] = 1.0


def _with_kind(values: object) -> object:
    if not isinstance(values, dict):
        return values
    has_backbone, has_playback = (values.get(key) is not None for key in ("backbone", "playback"))
    if has_backbone and has_playback:
        raise ValueError("give backbone or playback, not both; PlayItBack's network is playback.encoder")
    given = {key: value for key, value in values.items() if value is not None or key not in ("kind", "playback")}
    return {"kind": "playitback" if has_playback else "backbone" if has_backbone else "convolutional"} | given


Model = Annotated[
    ConvolutionalModel | BackboneModel | PlayItBackModel | PretrainedModel,
    Field(discriminator="kind"),
    BeforeValidator(_with_kind),
]


class Augment(Section):
    crop: Annotated[Whole, Field(ge=256, le=2**22)] | None = None  # samples; none: audio.window
    mix: Share = 1.0
    stretch: Factor = 1.25
    gain_db: Amount = 6.0
    warp: Factor = 1.0
    equaliser_db: Amount = 0.0
    reverb: Share = 0.0
    noise: Share = 0.0
    noise_db: tuple[Number, Number] = (-45, -10)  # its loudest frame against the sound's
    lowpass: Share = 0.0
    contrast: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    mask: Share = 0.0
    steady_negatives: bool = False
    scenes: Annotated[Number, Field(ge=0, le=0.8, exclude_if=_is_off)] = 0.0


class Train(Section):
    epochs: Count = 2000
    examples_per_epoch: Count | Literal["auto"] = 2000
    batch_size: Annotated[Whole, Field(ge=2, le=65_536)] = 64
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    learning_rate: Annotated[Number, Field(gt=0)] = 0.1
    muon_rate: Annotated[Number, Field(gt=0)] = 0.02
    weight_decay: Amount = 5e-4
    schedule: Literal["steps", "linear", "cosine"] = "steps"
    warmup: Annotated[Number, Field(ge=0, lt=1)] = 0.005
    background_share: Annotated[Number, Field(gt=0, lt=1)] = 0.1
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    final_model: bool = True
    reject_unfamiliar: bool = False
    labelled_share: Annotated[Number, Field(gt=0, le=1)] = LABELLED_SHARE
    false_alarm_cost: Annotated[Number, Field(ge=0.01, le=100, exclude_if=lambda cost: cost == 1)] = 1.0  # in misses


class Recipe(Section):
    """What all commands' recipes share."""

    COMMAND: ClassVar[str]
    # Where things lie and which part to do now do not change a result, so two recipes may differ in them.
    INCIDENTAL: ClassVar[set[str]] = {"description", "provenance"}

    description: str = ""
    seed: Seed = 0
    provenance: dict[str, JsonValue] = {}

    def essentials(self) -> dict[str, JsonValue]:
        return self.model_dump(mode="json", exclude=self.INCIDENTAL)


class PrepareRecipe(Recipe):
    COMMAND = "prepare"

    source: str = "esc50"
    benchmark: Literal["esc50", "esc10", "urbansound8k"] | None = None
    labels: Path | None = None
    label_column: str | None = None
    label_separator: Annotated[str, Field(min_length=1)] | None = None
    background: Path | None = None
    unannotated: Literal["background", "ignore"] = "background"
    group_by: str | None = None
    sample_rate: Rate | None = None
    folds: Annotated[Whole, Field(ge=2, le=100)] | None = None


class TrainRecipe(Recipe):
    COMMAND = "train"
    INCIDENTAL = Recipe.INCIDENTAL | {"name", "data", "fold", "start_from"}

    name: str = "custom"
    data: Path | None = None
    fold: Annotated[Whole, Field(ge=0)] | Literal["all", "none"] = "all"
    start_from: str | None = Field(None, alias="from")
    audio: Audio = Audio()
    frontend: Frontend = Frontend()
    model: Model = ConvolutionalModel()
    augment: Augment = Augment()
    train: Train = Train()

    @property
    def network(self) -> ConvolutionalModel | BackboneModel | PlayItBackModel:
        if self.model.kind == "pretrained":
            raise UsageError(
                f"Recipe '{self.name}' fits a head on a frozen encoder. This needs one that trains a network."
            )
        return self.model

    @property
    def crop(self) -> int:
        return min(self.augment.crop or self.audio.window, self.audio.window)

    @property
    def analysis(self) -> Frontend:
        """The front end as it is computed: at the finest hop that any playback needs."""
        playback = self.network.playback
        shorter = playback.replays * playback.hop_step if playback else 0
        return self.frontend.model_copy(update={"hop": self.frontend.hop - shorter})

    @model_serializer(mode="wrap")
    def _less_what_does_not_apply(self, dump: SerializerFunctionWrapHandler) -> Any:
        values = dump(self)
        if self.model.kind != "pretrained":
            return values
        values = {key: value for key, value in values.items() if key not in ("audio", "frontend", "augment")}
        return values | {"train": self.train.model_dump(include=set(_FOR_ANY_MODEL))}

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.model.kind == "pretrained":
            sections = ("audio", "frontend", "augment", "train")
            given = ((section, key) for section in sections for key in sorted(getattr(self, section).model_fields_set))
            keys = [f"{section}.{key}" for section, key in given if key not in _FOR_ANY_MODEL]
            keys += ["from"] if self.start_from else []
            if keys:
                raise ValueError(f"{', '.join(keys)}: not for model.kind pretrained, whose encoder is frozen")
            return self
        if self.start_from:
            return self  # the starting model brings its own front end
        needs = [f"augment.{key}" for key in MEL_AUGMENTATIONS if getattr(self.augment, key) != getattr(Augment(), key)]
        needs += [f"model.{key}" for key in ("backbone", "playback") if getattr(self.model, key)]
        if self.analysis.hop < 8:
            raise ValueError("frontend.hop is too short to lose model.playback.hop_step at every replay")
        if self.frontend.kind != "mel" and needs:
            raise ValueError(f"{', '.join(needs)}: only for frontend.kind mel")
        if self.frontend.kind == "mel" and self.crop < self.frontend.frame:
            raise ValueError("audio.window and augment.crop must hold at least one frontend.frame")
        return self


class MixRecipe(Recipe):
    COMMAND = "mix"

    files: tuple[Path, ...] = ()
    data: Path | None = None
    classes: tuple[str, ...] = ()
    ratio: Share | None = None  # none: drawn at random, as in training
    sweep: Annotated[Whole, Field(ge=2, le=21)] | None = None
    batch: TrainRecipe | None = None

    @model_validator(mode="after")
    def _one_kind_of_source(self) -> Self:
        if sorted([len(self.files), len(self.classes), 2 * bool(self.batch)]) != [0, 0, 2]:
            raise ValueError("give two files, or two --classes, or a --batch recipe")
        if self.sweep and self.ratio is not None:
            raise ValueError("give --ratio or --sweep, not both")
        return self


class EvaluateRecipe(Recipe):
    COMMAND = "evaluate"

    run: Path
    data: Path | None = None
