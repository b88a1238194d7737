"""Which files hold a source's labels, and which recording each annotation belongs to."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path, PureWindowsPath

from esc_cli.audio.find import is_sound, visible_files
from esc_cli.data.clips import ByRecording, FileIndex, Findings, Listing, by_recording, make_clips, settle_classes
from esc_cli.errors import UsageError
from esc_cli.labels.folders import read_folders
from esc_cli.labels.read import LabelFile, NoLabelsError, read_label_file
from esc_cli.labels.record import TRAINING_FOLD, Annotation
from esc_cli.recipe.schema import PrepareRecipe

UNNAMED_CLASS = "event"

_SUFFIXES = (".txt", ".csv", ".tsv", ".ann", ".lab", ".xlsx", ".json", ".jsonl")
_TABLE_WORDS = re.compile(r"([._ -](birdnet|results|table[._ ]?\d*|selections?|labels?|annotations?))*$", re.IGNORECASE)
_ANNOTATION_FOLDER = re.compile("annot|label|selection|table|raven|audacity|txt|csv", re.IGNORECASE)
_ROWS_PROBED = 40
_FAR_PAST_THE_END = 10  # times a recording's length
_ROUNDING_SECONDS = 0.01


def read_own_labels(index: FileIndex, recipe: PrepareRecipe, findings: Findings) -> Listing:
    """From `--labels`, or else the annotation files among the recordings, or else the folders' names."""
    if recipe.labels and not recipe.labels.is_dir():
        files = [read_label_file(recipe.labels, recipe.label_column, recipe.label_separator)]
        if not files[0].annotations and not files[0].remarks:
            raise UsageError(f"{recipe.labels} has no rows of labels.")
    elif not (files := _label_files(index, recipe, findings)):
        if recipe.labels:
            raise UsageError(f"{recipe.labels} holds no label table, Raven table or Audacity label file.")
        return _class_folders(index, findings)
    if all(file.exhaustive and not any(found.label for found in file.annotations) for file in files):
        findings.remark(f"No annotation has a label, so all are of one class, '{UNNAMED_CLASS}'")
        for file in files:
            file.annotations = [replace(found, label=UNNAMED_CLASS) for found in file.annotations]
    owners = _owners(files, index, findings, is_given=files[0].path == recipe.labels)
    recordings: ByRecording = defaultdict(list)
    exhaustive: set[Path] = set()
    for file in files:
        for kind, where in file.remarks:
            findings.remark(kind, where)
        located = _locate(file, owners.get(file.path), index, findings, is_given=file.path == recipe.labels)
        _refuse_other_units(located, index)
        for path, annotations in located.items():
            recordings[path] += annotations
        exhaustive.update(located if file.exhaustive else ())
    in_order = dict(sorted(recordings.items())) if exhaustive else recordings
    clips = make_clips(in_order, index, findings, exhaustive, recipe.unannotated == "background")
    used = exhaustive | {clip.path for clip in clips}
    if unused := [index.name(path) for path in index.files if path not in used]:
        cause = "they have no annotation file" if exhaustive else "the table gives them no label"
        findings.remark(f"Left out, as {cause}", *unused)
    training_fold = TRAINING_FOLD if all(file.is_split for file in files) else None
    return Listing(settle_classes(clips, findings), training_fold=training_fold)


def _class_folders(index: FileIndex, findings: Findings) -> Listing:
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
    names = (index.name(path) for path in visible_files(index.root) if not is_sound(path))
    if others := [name for name in names if "/" in name]:
        findings.remark("Left out, as their names are not those of sound files", *others)
    return Listing(settle_classes(clips, findings), training_fold=TRAINING_FOLD if is_split else None)


def _label_files(index: FileIndex, recipe: PrepareRecipe, findings: Findings) -> list[LabelFile]:
    """Those in a folder, as against its notes and licences."""
    files, problems, tables = [], [], []
    for path in visible_files(recipe.labels or index.root):
        if path.suffix.lower() not in _SUFFIXES or not path.is_file():
            continue
        is_meant = "selection" in path.name.lower() or bool(_named_after(path, index))
        try:
            file = read_label_file(path, recipe.label_column, recipe.label_separator)
        except NoLabelsError as error:
            if is_meant and (path.suffix.lower() == ".txt" or recipe.labels):
                problems.append(error)
            else:
                tables.append(path)
        except UsageError as error:
            if is_meant or recipe.labels:
                raise
            findings.remark("Left out, as they cannot be read as labels", str(error))
        else:
            if not file.exhaustive and not recipe.labels:
                findings.remark("Label tables that are not used, as --labels does not name them", str(path))
            elif file.annotations or is_meant:
                files.append(file)
    if not recipe.labels and not any(file.annotations for file in files):
        return []  # only notes
    if problems:
        raise problems[0]
    if tables:
        findings.remark("Left out, as they hold no labels", *map(str, tables))
    return files


def _named_after(table: Path, index: FileIndex) -> Path | None:
    name = (index.name(table) if table.is_relative_to(index.root) else table.name).removesuffix(table.suffix)
    names = [name, _TABLE_WORDS.sub("", name)]
    # Recorders give the same names at every site, so a bare name counts only in a folder of annotations.
    if _ANNOTATION_FOLDER.search(table.parent.name):
        names.append(_TABLE_WORDS.sub("", table.stem))
    return next((found for written in names if (found := index.find(written, str(table)))), None)


def _owners(files: list[LabelFile], index: FileIndex, findings: Findings, is_given: bool) -> dict[Path, Path]:
    """The recording of each file that names none: its namesake, or the only one that it can mean."""
    nameless = [file.path for file in files if not any(found.file not in ("", "-") for found in file.annotations)]
    owners = {path: owner for path in nameless if (owner := _named_after(path, index))}
    strays = [path for path in nameless if path not in owners]
    taken, in_folder = set(owners.values()), Counter(path.parent for path in strays)
    for path in strays:
        near = index.files if is_given else index.by_folder[path.parent]
        if len(near) == 1 and near[0] not in taken and in_folder[path.parent] == 1:
            owners[path] = near[0]
            findings.remark("Taken as the labels of the only recording there", f"{path}: {index.name(near[0])}")
    return owners


def _locate(file: LabelFile, owner: Path | None, index: FileIndex, findings: Findings, is_given: bool) -> ByRecording:
    if owner and (file.annotations or file.exhaustive):
        return {owner: file.annotations}  # an empty file says that someone listened and heard nothing
    if not file.exhaustive:
        return by_recording(file.annotations, index, findings)
    names = {found.file for found in file.annotations}
    if names and names <= {"", "-"}:
        if is_given:
            return _through_the_source(file, index, findings)
        findings.failures.append(f"{file.path} holds annotations, but is named after no recording, so it is not used")
        return {}
    namesakes = Counter(PureWindowsPath(name).name for name in names)
    paths = {name: _find_near(name, file.path, index, namesakes[PureWindowsPath(name).name] == 1) for name in names}
    located: ByRecording = defaultdict(list)
    for found in file.annotations:
        if path := paths[found.file]:
            located[path].append(found)
    missing = sorted(name for name in names if not paths[name])
    findings.failures += [f"{file.path}: there is no recording '{name}' in {index.root}" for name in missing]
    return _from_each_start(file, located, index, complete=not missing) if file.runs_on else located


def _find_near(written: str, table: Path, index: FileIndex, may_have_moved: bool) -> Path | None:
    """Raven stores the path that a recording had then. Once that leads nowhere, it is the one beside the table."""
    name = PureWindowsPath(written).name
    beside = index.find(index.name(table.parent / name), str(table)) if table.is_relative_to(index.root) else None
    beside = beside if beside and beside.parent == table.parent and may_have_moved else None
    if not written or (beside and name == written):
        return beside or _named_after(table, index)
    found = None
    with suppress(*([UsageError] if beside else [])):
        found = index.find(written, str(table))
    return found if found and found.is_relative_to(index.root) else beside or found


def _from_each_start(file: LabelFile, located: ByRecording, index: FileIndex, complete: bool) -> ByRecording:
    """Raven's times run on through the files that were open together. Only those with a selection are named."""

    def fits(starts: dict[Path, float]) -> bool:
        return all(
            -_ROUNDING_SECONDS <= found.start - starts[path] < (index.seconds(path) or 0)
            for path, annotations in located.items()
            for found in annotations
        )

    apart = fits(dict.fromkeys(located, 0.0))
    if not located or (len(located) == 1 and apart and complete):
        return located
    named = sorted(located, key=lambda path: min(found.start for found in located[path]))
    folders = {path.parent for path in named}
    whole_folders = sorted({*named, *(other for folder in folders for other in index.by_folder[folder])})
    layouts = []
    for order in (named, whole_folders):
        starts = dict(zip(order, _starts(order, index), strict=False))
        if (layout := {path: starts[path] for path in named}) not in layouts and fits(layout):
            layouts.append(layout)
    if not layouts and (apart or (len(located) == 1 and complete)):
        return located
    if len(layouts) != 1 or not complete:
        raise UsageError(
            f"{file.path}: its times run on across recordings, and it does not show which were open. "
            "In Raven, add the measurement File Offset (s), and save the table again."
        )
    return {path: [_earlier(found, layouts[0][path]) for found in located[path]] for path in located}


def _through_the_source(file: LabelFile, index: FileIndex, findings: Findings) -> ByRecording:
    """`esc predict` lays a folder's recordings end to end in a label track. It fits only if it reaches the last."""
    starts = _starts(index.files, index) if file.runs_on else [0.0]
    located: ByRecording = {path: [] for path in index.files}
    for found in file.annotations:
        at = bisect_right(starts, found.start + _ROUNDING_SECONDS) - 1
        if at + 1 == len(starts) or (found.end or 0) > starts[at + 1] + _ROUNDING_SECONDS:
            break
        located[index.files[at]].append(_earlier(found, starts[at]))
    else:
        last = max(start for start in starts if start < starts[-1])
        if any(found.start + _ROUNDING_SECONDS >= last for found in file.annotations):
            findings.remark(f"{file.path} names no recordings, so its times run through all of them in name order")
            return located
    raise UsageError(
        f"{file.path} does not say which of the {len(index.files):,} recordings in {index.root} it describes. Name it "
        "after its recording, or use a table with a `file` column, as `esc predict --format csv` writes."
    )


def _starts(paths: list[Path], index: FileIndex) -> list[float]:
    """Of recordings laid end to end, and then the end of the last."""
    return list(accumulate((index.seconds(path) or 0 for path in paths), initial=0.0))


def _earlier(found: Annotation, seconds: float) -> Annotation:
    return replace(found, start=max(0, round(found.start - seconds, 6)), end=round((found.end or 0) - seconds, 6))


def _refuse_other_units(located: ByRecording, index: FileIndex) -> None:
    """Times in samples or milliseconds show from the recordings' headers, before any is decoded."""
    timed = [(path, found) for path in located for found in located[path] if found.end or found.start]
    probed = [(found, index.seconds(path)) for path, found in timed[:: len(timed) // _ROWS_PROBED + 1]]
    far = [
        (a, seconds) for a, seconds in probed if seconds and (a.end or a.start) > _FAR_PAST_THE_END * max(seconds, 1)
    ]
    if 2 * len(far) > len(probed):
        found, seconds = far[0]
        raise UsageError(
            f"{found.where}: {found.end or found.start:,.0f} s lies far past its recording's end at {seconds:,.1f} s, "
            "as do most times in this file. Are they samples or milliseconds? Write seconds."
        )
