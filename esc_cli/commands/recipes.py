import click
from click.shell_completion import CompletionItem

from esc_cli.commands.display import show_table


def complete_recipe(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    from esc_cli.recipe.load import shipped_recipes

    names = sorted(name for name in shipped_recipes() if name.startswith(typed))
    return [CompletionItem(name) for name in names] or [CompletionItem(typed, "file")]


@click.command(short_help="List the recipes, or print one to copy.")
@click.argument("name", required=False, shell_complete=complete_recipe)
def recipes(name: str | None) -> None:
    """List the recipes that ship with esc, or print one, by its name or file.

    \b
    Example:
      esc recipes quick > mine.yaml
    """
    if name is None:
        show_recipes()
    else:
        from esc_cli.recipe.load import find_recipe, read_document, shipped_recipes

        path = find_recipe(name)
        if not path.stat().st_size:  # as the shell leaves it for `esc recipes quick.yaml > quick.yaml`
            path = shipped_recipes().get(path.stem.lower(), path)
        read_document(path)  # refuses what is no recipe
        click.echo(path.read_bytes(), nl=False)


def show_recipes() -> None:
    from esc_cli.recipe.load import load_recipe, shipped_recipes
    from esc_cli.recipe.schema import TrainRecipe

    rows = [(name, load_recipe(TrainRecipe, str(path)).description) for name, path in shipped_recipes().items()]
    show_table(["recipe", "what it is for"], rows)
