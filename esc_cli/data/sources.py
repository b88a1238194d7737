"""From whatever `esc prepare` was given to a listing of clips."""

import re
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from esc_cli.audio.find import is_sound, sound_files, visible_files
from esc_cli.data.annotated import read_labelled
from esc_cli.data.benchmarks import BENCHMARKS, read_benchmark
from esc_cli.data.clips import (
    ByRecording,
    grouped_by,
    grouped_with_sources,
    make_clips,
    with_one_spelling,
    without_unknown_absences,
)
from esc_cli.data.listing import Clip, FileIndex, Findings, Listing
from esc_cli.data.video_sets import read_video_set
from esc_cli.errors import UsageError
from esc_cli.labels.folders import read_folders
from esc_cli.labels.record import TRAINING_FOLD
from esc_cli.progress import Meter
from esc_cli.recipe.load import suggestion
from esc_cli.recipe.schema import PrepareRecipe

_UNPACKED = ".esc-unpacked-"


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
    with _unpacking_folder(scratch) as folder:
        root = unpack_download(BENCHMARKS[name], archive, folder) if name else unpack(archive, folder)
        yield _list(root, name or recipe.benchmark, recipe, findings)


@contextmanager
def _unpacking_folder(scratch: Path) -> Iterator[Path]:
    """Its lock, which the system lets go if the process is killed, tells another prepare that it is in use."""
    folder = scratch / f"{_UNPACKED}{uuid.uuid4().hex[:8]}"
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(f"{folder}.lock"):
            folder.mkdir()
            yield folder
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
    listing = listing or _own_listing(index, recipe, findings)
    listing.clips += background
    if recipe.group_by:
        listing.clips = grouped_by(listing.clips, recipe.group_by, findings)
    listing.clips = grouped_with_sources(listing.clips)
    return listing


def _own_listing(index: FileIndex, recipe: PrepareRecipe, findings: Findings) -> Listing:
    clips, is_split = read_labelled(index, recipe, findings) or _class_folders(index, findings)
    clips = without_unknown_absences(with_one_spelling(clips, findings), findings)
    return Listing(clips, training_fold=TRAINING_FOLD if is_split else None)


def _class_folders(index: FileIndex, findings: Findings) -> tuple[list[Clip], bool]:
    """The clips, and whether their folds are a training and a test set."""
    paths = {index.name(path): path for path in index.files}
    annotations, is_split = read_folders(list(paths))
    recordings: ByRecording = defaultdict(list)
    for annotation in annotations:
        if annotation.label or not annotation.present:
            recordings[paths[annotation.file]].append(annotation)
        else:
            findings.remark("Left out, as they are in no class folder", annotation.file)
    clips = make_clips(recordings, index, findings)
    if not clips:
        raise UsageError(
            f"The sounds in {index.root} have no labels. Sort them into a folder per class, give a table "
            "with --labels, or put a Raven table or Audacity labels beside each recording."
        )
    if others := [
        name for path in visible_files(index.root) if not is_sound(path) and "/" in (name := index.name(path))
    ]:
        findings.remark("Left out, as their names are not those of sound files", *others)
    return clips, is_split


def _background(folder: Path) -> list[Clip]:
    paths = sound_files(folder) if folder.is_dir() else []
    if not paths:
        raise UsageError(f"--background {folder} is not a folder with sound files in it.")
    return [Clip(path, f"{folder.resolve().name}/{path.relative_to(folder).as_posix()}", ()) for path in paths]
