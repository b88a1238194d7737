"""From a recipe to its body."""

import torch

from esc_cli.models.backbone import Backbone
from esc_cli.models.body import Body
from esc_cli.models.cnn import ConvNet
from esc_cli.models.playitback.network import PlayItBack
from esc_cli.recipe.schema import TrainRecipe


def build_body(recipe: TrainRecipe, sample_rate: int, outputs: int) -> Body:
    body: Body
    if recipe.model.playback:
        body = PlayItBack(recipe, recipe.model.playback, outputs)
    elif recipe.model.backbone:
        body = Backbone(recipe.model.backbone, recipe.start_from is None, outputs, recipe.model.dropout)
    else:
        body = ConvNet(recipe, sample_rate, outputs)
    for module in body.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.to(memory_format=torch.channels_last)
    return body


def count_parameters(body: Body) -> int:
    return sum(parameter.numel() for parameter in body.parameters())
