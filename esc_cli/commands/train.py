from pathlib import Path
from typing import Any

import click

from esc_cli.commands.display import TerminalMeter, say, say_next
from esc_cli.commands.recipes import complete_recipe, show_recipes
from esc_cli.commands.resources import resource_options
from esc_cli.parallel import current_rank
from esc_cli.progress import Meter


@click.command(short_help="Train a classifier from a recipe, with cross-validation.")
@click.option("--recipe", metavar="NAME|FILE", shell_complete=complete_recipe, help="Leave it out to list the recipes.")
@click.option("--data", type=click.Path(path_type=Path), help="[default: the only set under data/]")
@click.option(
    "--fold", metavar="N|all|none", help="The fold to hold out.  [default: all, then a final model on all clips]"
)
@click.option("--from", "start", metavar="MODEL", help="A run or model file to start from, or `bundled`.")
@click.option("--out", type=click.Path(path_type=Path), help="[default: runs/DATA-RECIPE]")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Change a recipe value.")
@resource_options
def train(
    recipe: str | None,
    data: Path | None,
    fold: str | None,
    start: str | None,
    out: Path | None,
    settings: tuple[str, ...],
    **resources: Any,
) -> None:
    """Train a model for each fold, then a final one on all clips. The same command again resumes.

    \b
    Examples:
      esc train --recipe pretrained
      esc train --recipe quick
      esc train --recipe ptfmsan --fold 1 --set train.epochs=100
      esc train --recipe finetune --from runs/birds-best --data data/owls
      torchrun --nproc-per-node 4 -m esc_cli train --recipe playitback-x3
    """
    if recipe is None:
        show_recipes()
        say("Choose one with --recipe.")
        raise SystemExit(2)

    from esc_cli.data.store import find_store
    from esc_cli.recipe.load import load_recipe
    from esc_cli.recipe.schema import NETWORK_SECTIONS, TrainRecipe

    loaded = load_recipe(TrainRecipe, recipe, {"data": data, "fold": fold and fold.lower(), "from": start}, settings)
    if loaded.start_from and (fixed := [s for s in settings if s.lower().startswith(NETWORK_SECTIONS)]):
        raise click.UsageError(f"--set {fixed[0]} cannot apply: the starting model decides the network.")
    store = find_store(loaded.data)  # before torch, so that mistakes show at once

    if current_rank().index and loaded.model.kind == "pretrained":
        return  # one process fits heads in seconds
    with TerminalMeter() as meter:
        if loaded.model.kind == "pretrained":
            from esc_cli.training.pretrained import train_heads

            run = train_heads(loaded, loaded.model, store, out, meter)
        else:
            from esc_cli.training.hardware import Resources, join_process_group
            from esc_cli.training.run import train

            with join_process_group() as ranks:
                run = train(loaded, store, out, Resources(**resources), meter if ranks.is_main else Meter(), ranks)
    if not current_rank().index:
        evaluate = [["evaluate", run]] if run.fold_models() else []
        say_next(*evaluate, ["predict", "--model", run, "FILE.wav"])
