"""From a recipe to its body."""

import torch

from esc_cli.models.body import Backbone, Body, Ensemble
from esc_cli.models.cnn import ConvNet
from esc_cli.models.playitback.network import PlayItBack
from esc_cli.recipe.schema import TrainRecipe


def build_body(recipe: TrainRecipe, sample_rate: int, outputs: int) -> Body:
    members = [_build_one(recipe, sample_rate, outputs) for _ in range(recipe.network.members)]
    body = Ensemble(members, outputs) if len(members) > 1 else members[0]
    for module in body.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.to(memory_format=torch.channels_last)
    return body


def _build_one(recipe: TrainRecipe, sample_rate: int, outputs: int) -> Body:
    model = recipe.network
    if model.kind == "playitback":
        return PlayItBack(recipe, model.playback, outputs)
    if model.kind == "backbone":
        return Backbone(model.backbone, recipe.start_from is None, outputs, model.dropout)
    return ConvNet(recipe, sample_rate, outputs)


def count_parameters(body: Body) -> int:
    return sum(parameter.numel() for parameter in body.parameters())
