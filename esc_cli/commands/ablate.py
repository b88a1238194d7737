from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from esc_cli.commands.display import TerminalMeter, say, say_next, show, show_table
from esc_cli.commands.recipes import complete_recipe
from esc_cli.commands.resources import resource_options
from esc_cli.parallel import current_rank

if TYPE_CHECKING:
    from esc_cli.experiments.formats import Sheet


@click.command(short_help="Reproduce one of the papers' tables, or run a table of your own.")
@click.option(
    "--table",
    metavar="N|NAME|FILE",
    help="1 to 8 of the PTFMSAN paper; playbacks, selection, slots, rank-loss or sample-rate for PlayItBack; "
    "or a YAML file of your own.",
)
@click.option(
    "--recipe",
    metavar="NAME|FILE",
    shell_complete=complete_recipe,
    help="The budget, or an ablation's recipe.yaml.  [default: ptfmsan-short, or playitback-small]",
)
@click.option("--data", type=click.Path(path_type=Path), help="[default: the only set under data/]")
@click.option("--fold", metavar="N|all", help="[default: the first]")
@click.option("--seeds", type=int, help="Train each cell this many times.  [default: 1]")
@click.option("--out", type=click.Path(path_type=Path), help="[default: runs/DATA-RECIPE-TABLE]")
@click.option(
    "--set", "settings", metavar="KEY=VALUE", multiple=True, help="Change the recipe that the cells start from."
)
@click.option("--dry-run", is_flag=True, help="Train nothing: show finished cells, and what the rest will cost.")
@click.option("--format", "form", type=click.Choice(["table", "markdown", "latex", "csv", "json"]), default="table")
@resource_options
def ablate(
    table: str | None,
    recipe: str | None,
    data: Path | None,
    fold: str | None,
    seeds: int | None,
    out: Path | None,
    settings: tuple[str, ...],
    dry_run: bool,
    form: str,
    **resources: Any,
) -> None:
    """Train a table's cells, and test the paper's claims on them. The same command again resumes.

    \b
    Examples:
      esc ablate --table 6
      esc ablate --table 6 --recipe ptfmsan --fold all --dry-run
      esc ablate --table playbacks
      esc ablate --table my_table.yaml --recipe quick --seeds 3 --format latex
    """
    if table in ("1", "3"):
        from esc_cli.experiments.published import classes_sheet, comparison_sheet

        if current_rank().index:
            return
        with TerminalMeter() as meter:
            sheet = classes_sheet() if table == "1" else comparison_sheet(data, meter)
        _print(sheet, form)
        return

    from esc_cli.experiments.cells import load_ablation

    loaded, store = load_ablation(table, recipe, data, fold, seeds, settings)

    from esc_cli.experiments.formats import save_table, sheet_of
    from esc_cli.experiments.sweep import Sweep
    from esc_cli.training.hardware import Resources, join_process_group

    with TerminalMeter() as meter:
        sweep = Sweep(loaded, store, out, Resources(**resources), meter)
        with join_process_group() as ranks:
            ranks.on_main(sweep.forecast)
            if not dry_run:
                sweep.train(ranks)
        if not ranks.is_main:
            return
        result = sweep.result()
    _print(sheet_of(result), form)
    if dry_run:
        return
    save_table(result, sweep.out / loaded.name)
    say(f"Every format, and a bar chart: {sweep.out / loaded.name}.*")
    if done := [cell for cell in result.cells if cell.status == "done"]:
        say_next(["evaluate", done[-1].runs[0]])
    if any(cell.error for cell in result.cells):
        raise SystemExit(1)


def _print(sheet: "Sheet", form: str) -> None:
    from esc_cli.experiments.formats import FORMATS

    if form != "table":
        click.echo(FORMATS[form](sheet), nl=False)
        return
    show(sheet.title, bold=True)
    show_table(sheet.headings, sheet.rows)
    for note in sheet.notes:
        show(note)
