"""`esc prepare`: a source of labelled sound becomes a listing of clips, and that a prepared store."""

import hashlib
import json
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path

from filelock import FileLock

from esc_cli.audio.find import sound_files
from esc_cli.data.annotated import read_own_labels
from esc_cli.data.benchmarks import BENCHMARKS, read_benchmark, read_video_set
from esc_cli.data.clips import Clip, FileIndex, Findings, Listing, grouped_by, grouped_with_sources
from esc_cli.data.folds import assign_folds
from esc_cli.data.ingest import DECODED_FILE, Ingester
from esc_cli.data.store import DATA_FOLDER, EARLIER_FOLDER, MANIFEST_FILE, Store
from esc_cli.errors import EscError, UsageError
from esc_cli.files import atomic, exclusive, write_bytes, write_text
from esc_cli.progress import Meter
from esc_cli.recipe.load import load_recipe, save_recipe, suggestion
from esc_cli.recipe.schema import PrepareRecipe
from esc_cli.runs import RECIPE_FILE, resume_or_refuse

FINDINGS_FILE = "findings.json"
_UNPACKED = ".esc-unpacked-"


def prepare(recipe: PrepareRecipe, out: Path | None = None, meter: Meter | None = None) -> tuple[Store, Findings]:
    """Write the store whole or not at all. An existing one is updated, and keeps all that its runs need."""
    meter, findings = meter or Meter(), Findings()
    recipe = _with_absolute_paths(recipe)
    scratch = out.resolve().parent if out else DATA_FOLDER.resolve()
    with open_source(recipe, scratch, findings, meter) as listing:
        name = listing.benchmark or re.sub(r"(\.(zip|tar|tgz|gz|bz2|xz))+$", "", Path(recipe.source).name, flags=re.I)
        out = out or _default_folder(name, recipe)
        with exclusive(out.resolve()):
            existing = Store.open(out) if resume_or_refuse(out, recipe, "prepared data") else None
            with nullcontext(out) if existing else atomic(out.resolve()) as folder:
                sound = _ingest(folder, listing, recipe.source, existing, findings, meter)
                store, findings = _build(name, listing, sound, recipe), sound.findings
                write_text(folder / FINDINGS_FILE, json.dumps(asdict(findings), indent=2))
                if existing and _contents(existing) == _contents(store):
                    return existing, findings
                if existing:
                    earlier = folder / EARLIER_FOLDER / f"{existing.fingerprint}.json"
                    write_bytes(earlier, (folder / MANIFEST_FILE).read_bytes())
                    meter.say(f"Updating {out}. Runs that were trained on it keep the labels and sound that it had.")
                save_recipe(folder / RECIPE_FILE, recipe, data_fingerprint=store.fingerprint)
                write_text(folder / MANIFEST_FILE, store.manifest())
    return replace(store, folder=out), findings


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


def _ingest(
    folder: Path, listing: Listing, source: str, existing: Store | None, findings: Findings, meter: Meter
) -> Ingester:
    if not existing and (sibling := _sibling(folder.parent, source)):
        folder.mkdir()
        for file in [sibling.folder / DECODED_FILE, *sibling.folder.glob("audio*.i16")]:
            try:
                (folder / file.name).hardlink_to(file)
            except OSError:
                shutil.copyfile(file, folder / file.name)
        sound = Ingester(folder, listing, sibling, deepcopy(findings)).run(meter)
        used = {(segment.shard, segment.offset): 2 * segment.length for segment in sound.segments}
        if sum(used.values()) == sum(file.stat().st_size for file in folder.glob("audio*.i16")):
            return sound
        shutil.rmtree(folder)  # a new store may be passed on, so it holds no sound that was taken out of the source
    return Ingester(folder, listing, existing, findings).run(meter)


def _sibling(parent: Path, source: str) -> Store | None:
    """The newest store of the same source, whose sound a new one can share."""
    for file in sorted(parent.glob(f"[!.]*/{DECODED_FILE}"), key=lambda file: -file.stat().st_mtime):
        with suppress(UsageError, OSError):
            if load_recipe(PrepareRecipe, str(file.with_name(RECIPE_FILE))).source == source:
                return Store.open(file.parent)
    return None


def _build(name: str, listing: Listing, sound: Ingester, recipe: PrepareRecipe) -> Store:
    findings = sound.findings
    segments, spectrum = sound.segments, (sound.spectrum / (sound.spectrum.sum() or 1)).round(6).tolist()
    store = Store(sound.folder, name, sound.rate, sound.bandwidth_hz, spectrum, "", segments, listing.task)
    if len(store.classes) + store.has_background < 2 or not store.classes:
        found = f"only '{store.classes[0]}'" if store.classes else "no usable labelled sound"
        advice = f"A classifier needs two classes, or one and --background, but {recipe.source} has {found}."
        remarks = [f"{kind}: {', '.join(details[:3])}" for kind, details in findings.remarks.items()]
        raise EscError("\n".join([*findings.failures[:10], *remarks, advice]))
    assign_folds(segments, recipe.folds, recipe.seed, findings)
    if recipe.folds in (None, 2) and {segment.fold for segment in segments if segment.labels} > {listing.training_fold}:
        store.training_fold = listing.training_fold
    store.fingerprint = fingerprint(store)
    return store


def benchmark_name(source: str) -> str | None:
    """The benchmark that a bare name asks to download. A folder of that name comes first."""
    name = re.sub(r"[-_ ]", "", source.lower())
    return name if name in BENCHMARKS and not Path(source).exists() else None


@contextmanager
def open_source(recipe: PrepareRecipe, scratch: Path, findings: Findings, meter: Meter) -> Iterator[Listing]:
    """The listing's files exist only inside the `with` block, as they may come from an archive."""
    name, path = benchmark_name(recipe.source), Path(recipe.source)
    _remove_abandoned(scratch)
    if path.is_dir():
        yield _list(path, recipe.benchmark, recipe, findings)
        return
    if not name and not path.exists():
        raise UsageError(
            f"'{recipe.source}' is no folder or archive, and none of {', '.join(BENCHMARKS)}."
            + suggestion(recipe.source, BENCHMARKS)
        )
    from esc_cli.data.download import download, unpack, unpack_download

    archive = download(BENCHMARKS[name], meter) if name else path
    meter.start("Unpacking", None)
    # Its lock, which the system lets go if the process is killed, tells another prepare that it is in use.
    folder = scratch / f"{_UNPACKED}{uuid.uuid4().hex[:8]}"
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(f"{folder}.lock"):
            folder.mkdir()
            root = unpack_download(BENCHMARKS[name], archive, folder) if name else unpack(archive, folder)
            yield _list(root, name or recipe.benchmark, recipe, findings)
    finally:
        _remove_abandoned(scratch)


def _remove_abandoned(scratch: Path) -> None:
    for folder in scratch.glob(f"{_UNPACKED}????????"):
        with suppress(OSError):  # in use, or another user's
            with FileLock(f"{folder}.lock", timeout=0):
                shutil.rmtree(folder)
            Path(f"{folder}.lock").unlink(missing_ok=True)


def _list(root: Path, benchmark: str | None, recipe: PrepareRecipe, findings: Findings) -> Listing:
    background = _background(recipe.background) if recipe.background else []
    index = FileIndex(root)
    # The background folder may well lie among the class folders.
    taken = {clip.path.resolve() for clip in background}
    index.files = [path for path in index.files if not taken or path.resolve() not in taken]
    if not index.files:
        raise UsageError(f"There are no sound files in {recipe.source}.")
    listing = None if recipe.labels else read_benchmark(index, findings, benchmark)
    if benchmark and not listing and not recipe.labels:
        raise UsageError(f"{recipe.source} is not {benchmark}: it has no {BENCHMARKS[benchmark].table}.")
    if not listing and not recipe.label_column:
        listing = read_video_set(recipe.labels or root, index, findings)
    listing = listing or read_own_labels(index, recipe, findings)
    listing.clips += background
    listing.sample_rate = recipe.sample_rate or listing.sample_rate
    if recipe.group_by:
        listing.clips = grouped_by(listing.clips, recipe.group_by, findings)
    listing.clips = grouped_with_sources(listing.clips)
    return listing


def _background(folder: Path) -> list[Clip]:
    paths = sound_files(folder) if folder.is_dir() else []
    if not paths:
        raise UsageError(f"--background {folder} is not a folder with sound files in it.")
    return [Clip(path, f"{folder.resolve().name}/{path.relative_to(folder).as_posix()}", ()) for path in paths]
