"""A table's cells, each as the recipe that trains it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from esc_cli.data.store import Store, find_store
from esc_cli.errors import UsageError
from esc_cli.recipe.load import Values, find_recipe, load_recipe, merge, read_document, shipped_recipes, validate
from esc_cli.recipe.schema import Dynamic, Network, Playback, TrainRecipe
from esc_cli.recipe.tables import AblateRecipe, AblationTable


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
        values["name"], loaded_table = load_table(table)
        values["table"] = loaded_table
    elif not is_repeat:
        raise UsageError(f"Say which table with --table: {_choices()}.")
    if is_repeat:
        options = {"data": data and str(data), "fold": fold}
        changes = [*settings, *(f"{key}={json.dumps(value)}" for key, value in options.items() if value)]
        loaded = load_recipe(AblateRecipe, recipe, values, [f"base.{change}" for change in changes])
        return loaded, find_store(loaded.base.data)
    base = load_recipe(TrainRecipe, recipe or loaded_table.recipe, {"data": data}, settings)
    store = find_store(base.data)
    first = base.fold if "fold" in base.model_fields_set else store.folds[0]
    values["base"] = base.model_dump(by_alias=True) | {"fold": fold.lower() if fold else first}
    return load_recipe(AblateRecipe, None, values), store


def load_table(name: str) -> tuple[str, AblationTable]:
    """A shipped one by its number or name, or a user's by its path: its name, and itself."""
    shipped = shipped_recipes("tables")
    path = Path(name) if Path(name).is_file() else shipped.get(f"table{name}") or shipped.get(name.lower())
    if path is None:
        raise UsageError(f"There is no table '{name}'. --table takes {_choices()}.")
    table = validate(AblationTable, read_document(path), f"Table {path}")
    _check_quotes(table, path)
    beside = path.parent / table.recipe
    return path.stem, table.model_copy(update={"recipe": str(beside)}) if beside.is_file() else table


def _check_quotes(table: AblationTable, path: Path) -> None:
    """Not in the schema, which must open whatever an ablation has stored."""
    if column := next((column for column in table.columns if column.paper), None):
        raise UsageError(f"Table {path}: the column '{column.name}' has `paper`, which belongs to rows.")
    for row in table.rows:
        if any(figure is not None and not 1 < figure <= 100 for figure in row.paper):
            raise UsageError(f"Table {path}: `paper` in the row '{row.name}' should be in percent, such as 87.5.")


def _choices() -> str:
    named = [name for name in shipped_recipes("tables") if not name.startswith("table")]
    return f"a number from 1 to 8, {', '.join(named)}, or a YAML file"


def cells_of(table: AblationTable, base: TrainRecipe, store: Store) -> list[Cell]:
    values = merge(base.model_dump(mode="json", by_alias=True), {"train": {"final_model": False}})
    cells = []
    for row in table.rows:
        for column, paper in zip(table.columns, row.paper or [None] * len(table.columns), strict=True):
            subject = f"The cell '{row.name}' × '{column.name}'"
            deeper = _with_blocks(base.network, column.blocks or row.blocks or 0)
            recipe = validate(TrainRecipe, reduce(merge, (deeper, row.set, column.set), values), subject)
            playback = recipe.network.playback
            if playback and not base.network.playback and "encoder" not in playback.model_fields_set:
                raise UsageError(f"{subject} changes PlayItBack, and the recipe '{base.name}' is no PlayItBack.")
            if rate := column.sample_rate or row.sample_rate:
                recipe = validate(TrainRecipe, _at_rate(recipe, rate, store), subject)
            recipe = recipe.model_copy(update={"model": _canonical(recipe.network)})
            cells.append(Cell(row.name, column.name, paper and round(paper / 100, 6), recipe))
    return cells


def _with_blocks(model: Network, count: int) -> Values:
    return {"model": {"widths": [*model.widths, *model.widths[-1:] * (count - len(model.widths))]}}


def _at_rate(recipe: TrainRecipe, rate: int, store: Store) -> Values:
    """The same durations at another rate."""
    if store.bandwidth_hz < rate // 2:
        raise UsageError(
            f"This table listens at {rate:,} Hz, but {store.folder} holds nothing above {store.bandwidth_hz:,} Hz.\n"
            f"Prepare full-band sound for it, as in: esc prepare esc10 --sample-rate {rate}"
        )
    if recipe.audio.sample_rate == "auto":
        raise UsageError("A table that changes the sample rate needs a number, not auto, as audio.sample_rate.")
    values, factor = recipe.model_dump(mode="json", by_alias=True), rate / recipe.audio.sample_rate
    values["audio"]["sample_rate"] = rate
    for section, keys in (
        (values["audio"], ["window"]),
        (values["frontend"], ["frame", "hop"]),
        (values["augment"], ["crop"]),
        (values["model"]["playback"] or {}, ["hop_step"]),
    ):
        section |= {key: round(section[key] * factor) for key in keys if section.get(key)}
    return values


def run_name(recipe: TrainRecipe, data_fingerprint: str, start_digest: str = "") -> str:
    """The same for the same work, whichever table asks for it."""
    model, dynamic = recipe.network, recipe.network.dynamic
    kind = f"{dynamic.attention}-{dynamic.branches}" if model.dynamic_blocks else "plain"
    kind = f"x{model.playback.replays}" if model.playback else kind
    work = recipe.model_dump_json(exclude=recipe.INCIDENTAL - {"start_from"}) + data_fingerprint + start_digest
    return f"{kind}-{hashlib.sha256(work.encode()).hexdigest()[:10]}"


def _canonical(model: Network) -> Network:
    """Settle the values that make no difference to this network, so that equal networks have equal recipes."""
    dynamic = model.dynamic if model.dynamic_blocks else Dynamic()
    if dynamic.branches != "parallel":
        dynamic = dynamic.model_copy(update={"learn_alpha": True})
    if dynamic.attention == "classic":  # which has no axis
        same = {"time": "frequency", "time_then_frequency": "frequency_then_time"}
        dynamic = dynamic.model_copy(update={"branches": same.get(dynamic.branches, dynamic.branches)})
    playback = model.playback
    if playback and not playback.replays:
        unused = {"hop_step", "selection", "least_kept", "slot_iterations", "positions", "margin", "beta", "rank_loss"}
        playback = Playback(**playback.model_dump(exclude=unused))
    blocks = tuple(sorted(set(model.dynamic_blocks)))
    return model.model_copy(update={"dynamic": dynamic, "dynamic_blocks": blocks, "playback": playback})
