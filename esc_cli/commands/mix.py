from pathlib import Path
from typing import Any

import click

from esc_cli.commands.display import TerminalMeter, say_next, show_table

_PATH = click.Path(path_type=Path)


@click.command(short_help="Hear and see between-class mixing.")
@click.argument("files", nargs=-1, type=_PATH, metavar="[A B]")
@click.option("--data", type=_PATH, help="For --classes and --batch.  [default: the only set under data/]")
@click.option(
    "--classes", metavar="A,B", multiple=True, help="Mix a random clip of each. Give it twice for names with commas."
)
@click.option(
    "--ratio", type=float, metavar="R", help="How much of the first is heard, from 0 to 1.  [default: random]"
)
@click.option("--sweep", type=int, metavar="N", help="Mix at N ratios from 0 to 1.")
@click.option("--batch", metavar="RECIPE", help="Show a batch as this training recipe makes it.")
@click.option("--seed", type=int, help="[default: 0]")
@click.option("--out", type=_PATH, required=True, metavar="DIR")
@click.option("--recipe", metavar="FILE", help="The recipe.yaml of an earlier mix, to repeat it.")
def mix(
    files: tuple[Path, ...], classes: tuple[str, ...], batch: str | None, out: Path, recipe: str | None, **options: Any
) -> None:
    """Mix two sounds as PTFMSAN's training does, and write the sources, the mixture and a picture.

    \b
    Examples:
      esc mix dog.wav cat.wav --ratio 0.7 --out mixed/
      esc mix --classes dog,cat --sweep 5 --out sweep/
      esc mix --batch quick --out batch/
    """
    if batch and (options["ratio"] is not None or options["sweep"]):
        raise click.UsageError("--batch draws its own ratios, so it takes no --ratio or --sweep.")

    from esc_cli.recipe.load import load_recipe
    from esc_cli.recipe.schema import MixRecipe, TrainRecipe

    options |= {"files": files or None, "classes": classes[0].split(",") if len(classes) == 1 else classes or None}
    loaded = load_recipe(MixRecipe, recipe, options | {"batch": batch and load_recipe(TrainRecipe, batch)})

    from esc_cli.experiments.mix import mix

    with TerminalMeter() as meter:
        written = mix(loaded, out, meter)
    show_table(["", ""], [(out / file, about) for file, about in written])
    say_next(["train", "--recipe", batch or "ptfmsan-short", "--fold", 1])
