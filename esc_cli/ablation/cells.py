"""A table's cells, each as the recipe that trains it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from esc_cli.data.store import Store, find_store
from esc_cli.errors import UsageError
from esc_cli.recipe.load import find_recipe, load_recipe, merge, read_document, shipped_recipes, validate
from esc_cli.recipe.schema import Dynamic, Model, TrainRecipe
from esc_cli.recipe.tables import AblateRecipe, AblationTable

DEFAULT_BUDGET = "ptfmsan-short"


@dataclass(frozen=True)
class Cell:
    row: str
    column: str
    paper: float | None  # quoted, from 0 to 1
    recipe: TrainRecipe


def load_ablation(
    table: str | None,
    recipe: str | None,
    data: Path | None,
    fold: str | None,
    seeds: int | None,
    settings: Iterable[str],
) -> tuple[AblateRecipe, Store]:
    """`recipe` is a training recipe, which sets the budget, or an earlier ablation's, which sets everything."""
    is_repeat = recipe is not None and read_document(find_recipe(recipe)).get("command") == AblateRecipe.COMMAND
    values: dict[str, object] = {"seeds": seeds}
    if table is not None:
        values["name"], values["table"] = load_table(table)
    elif not is_repeat:
        raise UsageError("Say which table with --table: a number from 1 to 8, or a YAML file.")
    if is_repeat:
        options = {"data": data and str(data), "fold": fold}
        changes = [*settings, *(f"{key}={json.dumps(value)}" for key, value in options.items() if value)]
        loaded = load_recipe(AblateRecipe, recipe, values, [f"base.{change}" for change in changes])
        return loaded, find_store(loaded.base.data)
    base = load_recipe(TrainRecipe, recipe or DEFAULT_BUDGET, {"data": data}, settings)
    store = find_store(base.data)
    first = base.fold if "fold" in base.model_fields_set else store.folds[0]
    values["base"] = base.model_dump(by_alias=True) | {"fold": fold.lower() if fold else first}
    return load_recipe(AblateRecipe, None, values), store


def load_table(name: str) -> tuple[str, AblationTable]:
    """One of the paper's by its number, or a user's by its path."""
    shipped = shipped_recipes("tables")
    path = Path(name) if Path(name).is_file() else shipped.get(f"table{name}")
    if path is None:
        raise UsageError(f"--table takes a number from 1 to 8 or a YAML file, and '{name}' is neither.")
    return path.stem, validate(AblationTable, read_document(path), f"Table {path}")


def cells_of(table: AblationTable, base: TrainRecipe) -> list[Cell]:
    values = merge(base.model_dump(mode="json", by_alias=True), {"train": {"final_model": False}})
    cells = []
    for row in table.rows:
        for column, paper in zip(table.columns, row.paper or [None] * len(table.columns), strict=True):
            subject = f"The cell '{row.name}' × '{column.name}'"
            recipe = validate(TrainRecipe, merge(merge(values, row.set), column.set), subject)
            recipe = recipe.model_copy(update={"model": _canonical(recipe.model)})
            cells.append(Cell(row.name, column.name, paper and round(paper / 100, 6), recipe))
    return cells


def run_name(recipe: TrainRecipe, data_fingerprint: str) -> str:
    """The same for the same work, whichever table asks for it."""
    model, dynamic = recipe.model, recipe.model.dynamic
    kind = f"{dynamic.attention}-{dynamic.branches}" if model.dynamic_blocks else "plain"
    work = recipe.model_dump_json(exclude=recipe.INCIDENTAL - {"start_from"}) + data_fingerprint
    return f"{kind}-{hashlib.sha256(work.encode()).hexdigest()[:10]}"


def _canonical(model: Model) -> Model:
    """Settle the values that make no difference to this network, so that equal networks have equal recipes."""
    dynamic = model.dynamic if model.dynamic_blocks else Dynamic()
    if dynamic.branches != "parallel":
        dynamic = dynamic.model_copy(update={"learn_alpha": True})
    if dynamic.attention == "classic":  # which has no axis
        same = {"time": "frequency", "time_then_frequency": "frequency_then_time"}
        dynamic = dynamic.model_copy(update={"branches": same.get(dynamic.branches, dynamic.branches)})
    return model.model_copy(update={"dynamic": dynamic, "dynamic_blocks": tuple(sorted(set(model.dynamic_blocks)))})
