"""`esc prepare`: a source of labelled sound becomes a prepared store."""

import hashlib
import json
import re
from dataclasses import asdict, replace
from pathlib import Path

from esc_cli.data import benchmarks
from esc_cli.data.folds import assign_folds
from esc_cli.data.ingest import Ingester, usual_rate
from esc_cli.data.listing import Findings, Listing
from esc_cli.data.sources import benchmark_name, open_source
from esc_cli.data.store import AUDIO_FILE, DATA_FOLDER, MANIFEST_FILE, Store
from esc_cli.errors import EscError, UsageError
from esc_cli.files import atomic, exclusive
from esc_cli.progress import Meter
from esc_cli.recipe.load import load_recipe
from esc_cli.recipe.save import RECIPE_FILE, differences, save_recipe
from esc_cli.recipe.schema import PrepareRecipe

FINDINGS_FILE = "findings.json"


def prepare(recipe: PrepareRecipe, out: Path | None = None, meter: Meter | None = None) -> tuple[Store, Findings]:
    """Write the store whole or not at all. An existing one is never changed."""
    meter, findings = meter or Meter(), Findings()
    recipe = _with_absolute_paths(recipe)
    scratch = out.resolve().parent if out else DATA_FOLDER.resolve()
    with open_source(recipe, scratch, findings, meter) as listing:
        name = listing.benchmark or re.sub(r"(\.(zip|tar|tgz|gz|bz2|xz))+$", "", Path(recipe.source).name, flags=re.I)
        out = out or _default_folder(name, recipe)
        with exclusive(out.resolve()):
            existing = _existing_store(out, recipe)
            with atomic(out.resolve(), keep=existing is None) as draft:
                store = _build(draft, name, listing, recipe, findings, meter)
    if existing and _contents(existing) != _contents(store):
        raise UsageError(
            f"The sounds, labels or groups have changed since {out} was prepared, and runs may depend on it. "
            "Choose another --out, or delete that folder."
        )
    return existing or replace(store, folder=out), findings


def fingerprint(store: Store) -> str:
    """Of all that training learns from. Runs hold it, so the same data must give the same one in every version."""
    segments = ((s.digest, s.peak, s.labels, s.fold, *s.absent) for s in store.segments)
    return hashlib.sha256(json.dumps([store.sample_rate, *segments]).encode()).hexdigest()[:16]


def _contents(store: Store) -> object:
    return store.fingerprint, store.training_fold, [(segment.file, segment.group) for segment in store.segments]


def _with_absolute_paths(recipe: PrepareRecipe) -> PrepareRecipe:
    source = benchmark_name(recipe.source) or recipe.source
    changes: dict[str, object] = {"source": str(Path(source).resolve()) if Path(source).exists() else source}
    changes |= {key: path.resolve() for key in ("labels", "background") if (path := getattr(recipe, key))}
    return recipe.model_copy(update=changes)


def _default_folder(name: str, recipe: PrepareRecipe) -> Path:
    # People keep their raw sound under data/ too.
    is_source = Path(recipe.source).is_relative_to((DATA_FOLDER / name).resolve())
    return DATA_FOLDER / (f"{name}-prepared" if is_source else name)


def _existing_store(out: Path, recipe: PrepareRecipe) -> Store | None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return None
    if not (out / MANIFEST_FILE).is_file():
        raise UsageError(f"{out} exists and is not prepared data. Choose another --out.")
    if changes := differences(load_recipe(PrepareRecipe, str(out / RECIPE_FILE)), recipe):
        raise UsageError("\n".join([f"{out} was prepared differently:", *changes, "Choose another --out."]))
    return Store.open(out)


def _build(folder: Path, name: str, listing: Listing, recipe: PrepareRecipe, findings: Findings, meter: Meter) -> Store:
    source_rate = usual_rate(listing.clips) or benchmarks.SAMPLE_RATE
    rate = recipe.sample_rate or listing.sample_rate or source_rate
    bandwidth_hz = min(rate, source_rate) // 2
    folder.mkdir()
    with (folder / AUDIO_FILE).open("wb") as audio:
        segments, spectrum = Ingester(audio, rate, bandwidth_hz).run(listing.clips, findings, meter)
    store = Store(folder, name, rate, bandwidth_hz, spectrum, "", segments, listing.task)
    if len(store.classes) + store.has_background < 2 or not store.classes:
        found = f"only '{store.classes[0]}'" if store.classes else "no usable labelled sound"
        advice = f"A classifier needs two classes, or one and --background, but {recipe.source} has {found}."
        remarks = [f"{kind}: {', '.join(details[:3])}" for kind, details in findings.remarks.items()]
        raise EscError("\n".join([*findings.failures[:10], *remarks, advice]))
    assign_folds(segments, recipe.folds, recipe.seed, findings)
    if recipe.folds in (None, 2) and {segment.fold for segment in segments if segment.labels} > {listing.training_fold}:
        store.training_fold = listing.training_fold
    store.fingerprint = fingerprint(store)
    (folder / MANIFEST_FILE).write_text(store.manifest(), encoding="utf-8")
    (folder / FINDINGS_FILE).write_text(json.dumps(asdict(findings), indent=2), encoding="utf-8")
    save_recipe(folder / RECIPE_FILE, recipe, data_fingerprint=store.fingerprint)
    return store
