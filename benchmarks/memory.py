"""The GPU memory that a training step of each full-size PlayItBack recipe needs, counted on fake CUDA tensors.

Usage: python -m benchmarks.memory [RECIPE...]

It needs a CUDA build of torch, but no GPU. A real card adds its context, workspaces and fragmentation.
"""

import sys

import torch
from torch._subclasses import FakeTensorMode
from torch.multiprocessing.reductions import StorageWeakRef

from benchmarks.common import record
from esc_cli.models.build import build_body, count_parameters
from esc_cli.models.frontends import build_frontend, frame_count
from esc_cli.recipe.load import load_recipe
from esc_cli.recipe.schema import TrainRecipe
from esc_cli.tasks import SingleLabel

RECIPES = ("playitback-x0", "playitback-x3", "vggsound", "epic-kitchens", "audioset")
CLASSES, GIB = 527, 2**30


def activation_bytes(body: torch.nn.Module, recipe: TrainRecipe, clips: int) -> int:
    """What the forward pass keeps for the backward pass, in bf16."""
    frames = frame_count(build_frontend(recipe.analysis, 16_000, 8000), recipe.crop)
    saved, shapes = {}, {name: weight.shape for name, weight in body.state_dict().items()}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        saved[StorageWeakRef(tensor.untyped_storage())] = tensor.untyped_storage().nbytes()
        return tensor

    with FakeTensorMode(), torch.device("cuda"):
        body.load_state_dict({name: torch.empty(shape) for name, shape in shapes.items()}, assign=True)
        batch = torch.rand(clips, frames, recipe.frontend.bands), torch.rand(clips, CLASSES)
        # `torch.autocast` turns itself off where it finds no card.
        torch.set_autocast_dtype("cuda", torch.bfloat16)
        torch.set_autocast_enabled("cuda", True)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            body.loss(*batch, SingleLabel())
        torch.set_autocast_enabled("cuda", False)
    return sum(saved.values())


def main(name: str) -> None:
    recipe = load_recipe(TrainRecipe, name)
    with torch.device("meta"):
        body, batch = build_body(recipe, 16_000, CLASSES), recipe.train.batch_size
    parts = -(-batch // body.most_at_once)
    clips, state = -(-batch // parts), 3 * 4 * count_parameters(body)  # weights, gradients and momentum
    row = {"recipe": name, "batch": batch, "parts": parts, "gib": (activation_bytes(body, recipe, clips) + state) / GIB}
    record("memory", [row], machine="fake CUDA tensors")


if __name__ == "__main__":
    for name in sys.argv[1:] or RECIPES:
        main(name)
