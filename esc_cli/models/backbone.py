"""A pretrained image network from timm, looking at the log-mel spectrogram."""

from typing import Any

from torch import Tensor, nn

from esc_cli.errors import EscError, UsageError
from esc_cli.models.body import Body, log_level


class Backbone(Body):
    def __init__(self, name: str, pretrained: bool, outputs: int, dropout: float) -> None:
        network, self.image_size = _create(name, pretrained)
        super().__init__(getattr(network, "head_hidden_size", network.num_features), outputs)  # type: ignore[arg-type]
        self.network, self.dropout = network, nn.Dropout(dropout)

    def embed(self, features: Tensor) -> Tensor:
        image = log_level(features)
        if self.image_size:
            image = nn.functional.interpolate(image, self.image_size, mode="bilinear")
        embedding: Tensor = self.dropout(self.network(image))
        return embedding


def import_timm() -> Any:
    try:
        import timm
    except ImportError:
        raise UsageError("This recipe uses a network from timm. Install it with: pip install timm") from None
    return timm


def _create(name: str, pretrained: bool) -> tuple[nn.Module, tuple[int, int] | None]:
    """The network, and the size of image that it insists on, if it does."""
    timm = import_timm()
    if not timm.is_model(name):
        raise UsageError(f"model.backbone: timm has no model '{name}'. See https://huggingface.co/timm")
    try:
        network = timm.create_model(name, pretrained=pretrained, in_chans=1, num_classes=0)
    except (OSError, RuntimeError) as error:
        raise EscError(
            f"Cannot get the pretrained weights of '{name}': {str(error).splitlines()[0]}\n"
            "Check the name, and that this machine reaches huggingface.co."
        ) from None
    config = vars(network)["pretrained_cfg"]
    return network, config["input_size"][1:] if config.get("fixed_input_size") else None
