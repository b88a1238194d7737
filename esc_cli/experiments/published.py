"""Tables 1 and 3, which train nothing: the classes, and published results beside this machine's runs."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from esc_cli.data.store import DATA_FOLDER, Store, find_store
from esc_cli.evaluation.evaluate import evaluate, percent_range
from esc_cli.experiments.formats import Sheet
from esc_cli.progress import Meter
from esc_cli.recipe.schema import EvaluateRecipe
from esc_cli.runs import RUNS_FOLDER, Run

_CLASSES = {
    "Animals": "dog rooster pig cow frog cat hen insects sheep crow",
    "Nature and water": "rain sea_waves crackling_fire crickets chirping_birds water_drops wind pouring_water "
    "toilet_flush thunderstorm",
    "Human, not speech": "crying_baby sneezing clapping breathing coughing footsteps laughing brushing_teeth snoring "
    "drinking_sipping",
    "Indoors": "door_wood_knock mouse_click keyboard_typing door_wood_creaks can_opening washing_machine "
    "vacuum_cleaner clock_alarm clock_tick glass_breaking",
    "Outdoors, urban": "helicopter chainsaw siren car_horn engine train church_bells airplane fireworks hand_saw",
}
_QUOTED = {  # accuracy and parameters, as the paper's Table 3 gives them
    "EnvNet-v2 + BC learning": (0.818, 18_000_000),
    "AemNet-DW (scratch)": (0.768, 3_000_000),
    "LGTFB-EN-CNN": (0.862, None),
    "MSARN": (0.816, 3_100_000),
    "M-LM-C CNN": (0.856, 11_300_000),
    "TSCNN": (0.873, None),
    "Mixup augmentation": (0.839, None),
    "CNN + Fusion Global": (0.8865, None),
    "PTFMSAN": (0.9, 3_700_000),
}


@dataclass(frozen=True)
class _Row:
    row: str
    accuracy: float | None
    paper: float | None
    parameters: int | None
    basis: str
    column: str = "accuracy"


def classes_sheet() -> Sheet:
    columns = {category: names.split() for category, names in _CLASSES.items()}
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    records = [{"category": category, "class": name} for category, names in columns.items() for name in names]
    return Sheet("Table 1. The classes of ESC-50", list(columns), rows, [], {"cells": records})


def comparison_sheet(data: Path | None, meter: Meter) -> Sheet:
    cells = [_Row(name, None, figure, size, "quoted") for name, (figure, size) in _QUOTED.items()]
    if data is None and (DATA_FOLDER / "esc50").exists():
        data = DATA_FOLDER / "esc50"
    notes = [] if data else ["To list your runs too, prepare esc50 or give --data."]
    measured = list(_measured(find_store(data), meter)) if data else []
    if data and not measured:
        notes.append("No run of `esc train` on this data is finished. An ablation's cells stay in its own table.")
    cells += measured
    rows = [
        [cell.row, f"{cell.paper or cell.accuracy:.2%}", f"{cell.parameters:,}" if cell.parameters else "-", cell.basis]
        for cell in cells
    ]
    title = f"Table 3. Published results on ESC-50, and the runs under {RUNS_FOLDER}/"
    return Sheet(
        title, ["model", ">accuracy", ">parameters", "source"], rows, notes, {"cells": list(map(asdict, cells))}
    )


def _measured(store: Store, meter: Meter) -> Iterator[_Row]:
    for run in Run.all_in():
        if run.fold_models() and run.was_trained_on(store.fingerprint):
            evaluation = evaluate(EvaluateRecipe(run=run.folder, data=store.folder), meter)
            scored, metrics = evaluation.scored, evaluation.metrics
            basis = f"measured on {store.name} up to {scored.info.bandwidth_hz:,} Hz, {len(metrics.folds)} fold(s)"
            basis += f"; 95% interval {percent_range(metrics.interval)}"
            if not scored.is_fair:
                basis += "; not fair, as its starting model heard these clips"
            yield _Row(run.folder.name, metrics.accuracy, None, scored.info.parameters, basis)
