"""Long recordings with Raven tables or Audacity labels."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from esc_cli.audio.find import visible_files
from esc_cli.data.listing import Clip, FileIndex, Findings, piece_edges
from esc_cli.labels.formats import Annotation, read_annotations

_TABLE_SUFFIX = re.compile(r"([._ -](birdnet|table[._ ]?\d*|selections?|labels?|annotations?))*\.txt$", re.IGNORECASE)
_ANNOTATION_FOLDER = re.compile("annot|label|selection|table|raven|audacity|txt", re.IGNORECASE)
_SHORTEST_BACKGROUND_SECONDS = 1.0


def annotation_files(folder: Path, index: FileIndex) -> tuple[list[Path], list[Path]]:
    """A folder's text files: Raven tables and those named after a recording, and the others."""
    texts = [path for path in visible_files(folder) if path.suffix.lower() == ".txt"]
    tables = [path for path in texts if "selection" in path.name.lower() or _recording_of(path, index)]
    return tables, sorted(set(texts) - set(tables))


def read_annotated(
    tables: list[Path], index: FileIndex, findings: Findings, label_column: str | None, background: bool
) -> list[Clip]:
    by_recording: dict[Path, list[Annotation]] = defaultdict(list)
    for table in tables:
        own, annotations = _recording_of(table, index), read_annotations(table, label_column)
        if own and not annotations:
            by_recording.setdefault(own, [])  # an empty table says that someone listened and heard nothing
        missing = set()
        for annotation in annotations:
            recording = index.find(annotation.file, annotation.where) if annotation.file else own
            if recording:
                by_recording[recording].append(annotation)
            else:
                missing.add(annotation.file or _TABLE_SUFFIX.sub("", table.name))
        findings.failures += [f"{table}: there is no recording '{name}' in {index.root}" for name in sorted(missing)]
    if unannotated := [index.name(path) for path in index.files if path not in by_recording]:
        findings.remark("Left out, as they have no annotation file", *unannotated)
    clips: list[Clip] = []
    for path, annotations in sorted(by_recording.items()):
        annotations.sort(key=lambda annotation: (annotation.start, annotation.end))
        if blank := [annotation.where for annotation in annotations if not annotation.label]:
            findings.remark("Rows with no label, left out", *blank)
        spans = {**_labelled_spans(annotations), **dict.fromkeys(_gaps(annotations) if background else (), ())}
        clips += [Clip(path, index.name(path), labels, *span) for span, labels in spans.items()]
    return clips


def _recording_of(table: Path, index: FileIndex) -> Path | None:
    name = index.name(table) if table.is_relative_to(index.root) else table.name
    names = [name[: -len(".txt")], _TABLE_SUFFIX.sub("", name)]
    # Recorders give the same names at every site, so a bare name counts only in a folder of annotations.
    if _ANNOTATION_FOLDER.search(table.parent.name):
        names.append(_TABLE_SUFFIX.sub("", table.name))
    return next((found for written in names if (found := index.find(written, str(table)))), None)


def _labelled_spans(annotations: list[Annotation]) -> dict[tuple[float, float | None], tuple[str, ...]]:
    """A span also carries the label of any other that shares half of the shorter one's time."""
    pieces = (
        replace(whole, start=start, end=end)
        for whole in annotations
        if whole.label
        for start, end in pairwise(piece_edges(whole.start, whole.end))
    )
    labelled = sorted(pieces, key=lambda piece: (piece.start, piece.end))
    labels = [{annotation.label} for annotation in labelled]
    for first, earlier in enumerate(labelled):
        for second in range(first + 1, len(labelled)):
            later = labelled[second]
            if later.start >= earlier.end:
                break
            if 2 * (min(earlier.end, later.end) - later.start) >= min(a.end - a.start for a in (earlier, later)):
                labels[first].add(later.label)
                labels[second].add(earlier.label)
    return {(a.start, a.end): tuple(sorted(names)) for a, names in zip(labelled, labels, strict=True)}


def _gaps(annotations: list[Annotation]) -> Iterator[tuple[float, float | None]]:
    covered_until = 0.0
    for annotation in annotations:
        if annotation.start - covered_until >= _SHORTEST_BACKGROUND_SECONDS:
            yield covered_until, annotation.start
        covered_until = max(covered_until, annotation.end)
    yield covered_until, None
