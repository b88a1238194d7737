"""From whatever `esc prepare` was given to a listing of clips."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unicodedata import normalize

from esc_cli.audio.find import is_sound, sound_files, visible_files
from esc_cli.data.annotated import annotation_files, read_annotated
from esc_cli.data.benchmarks import BENCHMARKS, read_benchmark
from esc_cli.data.label_table import read_label_table
from esc_cli.data.listing import Clip, FileIndex, Findings, Listing
from esc_cli.data.video_sets import read_video_set
from esc_cli.errors import UsageError
from esc_cli.labels.formats import holds_annotations
from esc_cli.progress import Meter
from esc_cli.recipe.problems import suggestion
from esc_cli.recipe.schema import PrepareRecipe


def benchmark_name(source: str) -> str | None:
    """The benchmark that a bare name asks to download. A folder of that name comes first."""
    name = re.sub(r"[-_ ]", "", source.lower())
    return name if name in BENCHMARKS and not Path(source).exists() else None


@contextmanager
def open_source(recipe: PrepareRecipe, scratch: Path, findings: Findings, meter: Meter) -> Iterator[Listing]:
    """The listing's files exist only inside the `with` block, as they may come from an archive."""
    name, path = benchmark_name(recipe.source), Path(recipe.source)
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
    with TemporaryDirectory(dir=scratch) as folder:
        root = unpack_download(BENCHMARKS[name], archive, Path(folder)) if name else unpack(archive, Path(folder))
        yield _list(root, name or recipe.benchmark, recipe, findings)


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
    listing = listing or Listing(_one_spelling(_own_clips(index, recipe, findings), findings))
    listing.clips += background
    if recipe.group_by:
        listing.clips = _group_by(listing.clips, recipe.group_by, findings)
    return listing


def _own_clips(index: FileIndex, recipe: PrepareRecipe, findings: Findings) -> list[Clip]:
    labels = recipe.labels
    if labels is None or labels.is_dir():
        tables, others = annotation_files(labels or index.root, index)
        if labels and not tables:
            raise UsageError(f"{labels} holds no Raven table or Audacity label file named after a recording.")
        if not labels and not any(map(holds_annotations, tables)):
            tables = []  # only notes
    else:
        is_annotation = labels.is_file() and labels in annotation_files(labels.parent, index)[0]
        tables, others = [labels] * is_annotation, []
    if tables:
        for path in filter(holds_annotations, others):
            findings.failures.append(f"{path} holds annotations, but is named after no recording, so it is not used")
        return read_annotated(tables, index, findings, recipe.label_column, recipe.unannotated == "background")
    if labels:
        return read_label_table(labels, index, findings, recipe.label_column, recipe.label_separator)
    return _class_folders(index, findings)


def _class_folders(index: FileIndex, findings: Findings) -> list[Clip]:
    clips = []
    for path in index.files:
        label, inside, _ = index.name(path).partition("/")
        if inside:
            clips.append(Clip(path, index.name(path), (label,)))
        else:
            findings.remark("Left out, as they are in no class folder", label)
    if not clips:
        raise UsageError(
            f"The sounds in {index.root} have no labels. Sort them into a folder per class, give a table "
            "with --labels, or put a Raven table or Audacity labels beside each recording."
        )
    if others := [
        name for path in visible_files(index.root) if not is_sound(path) and "/" in (name := index.name(path))
    ]:
        findings.remark("Left out, as their names are not those of sound files", *others)
    return clips


def _background(folder: Path) -> list[Clip]:
    paths = sound_files(folder) if folder.is_dir() else []
    if not paths:
        raise UsageError(f"--background {folder} is not a folder with sound files in it.")
    return [Clip(path, f"{folder.resolve().name}/{path.relative_to(folder).as_posix()}", ()) for path in paths]


def _one_spelling(clips: list[Clip], findings: Findings) -> list[Clip]:
    """`Dog` and `dog` are one class, under its usual spelling. Single letters are codes, and stay apart."""
    spellings: dict[str, list[str]] = defaultdict(list)
    for label, _ in Counter(label for clip in clips for label in clip.labels).most_common():
        spellings[" ".join(normalize("NFC", label).casefold().split()) if len(label) > 1 else label].append(label)
    usual = {other: labels[0] for labels in spellings.values() for other in labels[1:]}
    if not usual:
        return clips
    findings.remark("Spellings taken as one class", *(f"'{other}' as '{label}'" for other, label in usual.items()))
    return [replace(clip, labels=tuple(sorted({usual.get(label, label) for label in clip.labels}))) for clip in clips]


def _group_by(clips: list[Clip], pattern: str, findings: Findings) -> list[Clip]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UsageError(f"--group-by '{pattern}' is not a regular expression: {error}.") from None
    if any(clip.group for clip in clips):
        raise UsageError("These clips have groups already, from their table. Use either those or --group-by.")
    found = [expression.search(clip.path.name) or expression.search(clip.name) for clip in clips]
    if not any(found):
        raise UsageError(f"--group-by '{pattern}' matches no file name, such as '{clips[0].name}'.")
    if unmatched := [clip.name for clip, match in zip(clips, found, strict=True) if clip.labels and not match]:
        findings.remark("In no group, as --group-by does not match them", *unmatched)
    return [
        replace(clip, group=(match[min(expression.groups, 1)] or "").casefold()) if match else clip
        for clip, match in zip(clips, found, strict=True)
    ]
