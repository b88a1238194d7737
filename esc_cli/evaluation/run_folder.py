"""A run folder belongs to one recipe, one data set and one starting model."""

from pathlib import Path

from esc_cli.data.store import DATA_FOLDER, Store, find_store
from esc_cli.errors import UsageError
from esc_cli.files import exclusive
from esc_cli.recipe.load import load_recipe
from esc_cli.recipe.save import RECIPE_FILE, differences, save_recipe
from esc_cli.recipe.schema import TrainRecipe

RUNS_FOLDER = Path("runs")
LOG_FILE = "log.csv"


def list_runs() -> list[Path]:
    return sorted(path.parent for path in RUNS_FOLDER.glob(f"*/{RECIPE_FILE}"))


def read_run(run: Path) -> TrainRecipe:
    if not (run / RECIPE_FILE).is_file():
        raise UsageError(f"{run} is not a run: it has no {RECIPE_FILE}. `esc train` makes runs, under {RUNS_FOLDER}/.")
    return load_recipe(TrainRecipe, str(run / RECIPE_FILE))


def claim_run(run: Path, recipe: TrainRecipe, store: Store, hardware: str, start: str | None) -> None:
    """Record the recipe in a new folder, or make sure that an existing one is for the same work."""
    if not (run / RECIPE_FILE).exists() and run.exists() and (run.is_file() or any(run.glob("[!.]*"))):
        raise UsageError(f"{run} exists and is not a run. Choose another --out.")
    with exclusive(run / RECIPE_FILE, wait=True):
        if (run / RECIPE_FILE).exists():
            stored = read_run(run)
            changes = differences(stored, recipe)
            if not was_trained_on(stored, store):
                changes.append(f"  data: what is in {store.folder} is not what it was trained on")
            if stored.provenance.get("starting_model") != start:
                changes.append("  from: another starting model")
            if changes:
                raise UsageError("\n".join([f"{run} holds a different run:", *changes, "Choose another --out."]))
            if stored.fold == recipe.fold and stored.data == recipe.data:
                return
            if stored.fold != recipe.fold:
                recipe = recipe.model_copy(update={"fold": "all"})  # so that the file repeats every model here
        save_recipe(
            run / RECIPE_FILE, recipe, data_fingerprint=store.fingerprint, starting_model=start, hardware=hardware
        )


def was_trained_on(recipe: TrainRecipe, store: Store) -> bool:
    return recipe.provenance.get("data_fingerprint") == store.fingerprint


def is_run_on(run: Path, store: Store) -> bool:
    """Whether the path is a run, and these are its own folds."""
    return (run / RECIPE_FILE).is_file() and was_trained_on(read_run(run), store)


def training_data(run: Path) -> Store:
    recipe = read_run(run)
    folder = recipe.data
    if folder and not folder.exists():
        folder = DATA_FOLDER / folder.name  # the project may have moved
        if not folder.exists():
            raise UsageError(f"{run} was trained on {recipe.data}, which is gone. Say where it is with --data.")
    store = find_store(folder)
    if not was_trained_on(recipe, store):
        raise UsageError(
            f"{store.folder} has changed since {run} was trained on it, so its folds no longer hold. "
            "Give the original with --data, or train again."
        )
    return store
