"""From annotations to clips. The rules on overlap, background and grouping are here, whatever the labels' format."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unicodedata import normalize

from esc_cli.data.listing import Clip, FileIndex, Findings, piece_edges
from esc_cli.errors import UsageError
from esc_cli.files import safe_name
from esc_cli.labels.folders import cut_from, recording_tag
from esc_cli.labels.record import Annotation

ByRecording = dict[Path, list[Annotation]]

_SHORTEST_BACKGROUND_SECONDS = 1.0


def by_recording(annotations: Iterable[Annotation], index: FileIndex, findings: Findings) -> ByRecording:
    """For annotations that name their files from the source's folder."""
    found: ByRecording = defaultdict(list)
    missing = {}
    for annotation in annotations:
        if path := index.find(annotation.file, annotation.where):
            found[path].append(annotation)
        elif not annotation.label:
            findings.remark("Rows with no label, left out", annotation.where)
        elif annotation.file:
            missing[annotation.where] = f"there is no sound file '{annotation.file}' in {index.root}"
        else:
            missing[annotation.where] = "it names no file"
    findings.failures += [f"{where}: {cause}" for where, cause in missing.items()]
    return found


def make_clips(
    recordings: ByRecording,
    index: FileIndex,
    findings: Findings,
    exhaustive: Collection[Path] = (),
    background: bool = False,
    overlaps: bool = True,
) -> list[Clip]:
    """A clip for each annotated stretch. With `background`, also for the gaps of recordings annotated throughout."""
    clips = []
    for path, annotations in recordings.items():
        if path in exhaustive:
            annotations = sorted(annotations, key=lambda annotation: (annotation.start, annotation.end or math.inf))
        own = _joined(path, index.name(path), annotations, findings)
        if path in exhaustive or (overlaps and len(own) > 1):
            own = _with_overlaps(own, index, in_pieces=path in exhaustive)
        clips += own
        if background and path in exhaustive:
            group, fold = (own[0].group, own[0].fold) if own else ("", None)
            clips += [Clip(path, index.name(path), (), *gap, group, fold) for gap in _gaps(annotations)]
    return clips


def _joined(path: Path, name: str, annotations: list[Annotation], findings: Findings) -> list[Clip]:
    """Annotations of the same stretch join into one clip."""
    stretches: dict[tuple[float, float | None], dict[str, Annotation]] = defaultdict(dict)
    for new in annotations:
        if new.present is None:
            findings.remark("Rows left out, as they are marked unsure or not yet judged", new.where)
        elif new.present and not new.label:
            findings.remark("Rows with no label, left out", new.where)
        else:
            said = stretches[new.start, new.end]
            if (earlier := said.setdefault(new.label, new)).present != new.present:
                raise UsageError(f"{new.where}: '{new.label}' is both present and absent; see {earlier.where}.")
            if (fold := next(iter(said.values())).fold) != new.fold:
                raise UsageError(f"{new.where}: {name} is in fold {new.fold} here, and in fold {fold} above.")
    clips = []
    for (start, end), said in stretches.items():
        labels = tuple(sorted(label for label in said if said[label].present))
        absent = () if "" in said else tuple(sorted(said.keys() - labels))
        first = next(iter(said.values()))
        clips.append(Clip(path, name, labels, start, end, first.group, first.fold, absent))
    return clips


def _with_overlaps(clips: list[Clip], index: FileIndex, in_pieces: bool) -> list[Clip]:
    """A stretch also gets the labels of any other that shares half of the shorter one's time, unless it denies them."""
    pieces = []
    for number, clip in enumerate(clips):
        end = max(clip.start, index.seconds(clip.path) or 0) if clip.end is None else clip.end
        pieces += [(*edges, number) for edges in pairwise(piece_edges(clip.start, end))]
    pieces.sort()
    gains: list[set[str]] = [set() for _ in pieces]
    for first, (start, end, number) in enumerate(pieces):
        for second in range(first + 1, len(pieces)):
            later_start, later_end, later = pieces[second]
            if later_start >= end:
                break
            if 2 * (min(end, later_end) - later_start) >= min(end - start, later_end - later_start):
                gains[first].update(clips[later].labels)
                gains[second].update(clips[number].labels)
    parts: list[list[Clip]] = [[] for _ in clips]
    for (start, end, number), gained in zip(pieces, gains, strict=True):
        clip = clips[number]
        labels = tuple(sorted(gained.difference(clip.absent).union(clip.labels)))
        parts[number].append(replace(clip, labels=labels, start=start, end=end))
    result: dict[tuple[float, float | None], Clip] = {}
    for clip, own in zip(clips, parts, strict=True):
        is_whole = not in_pieces and all(part.labels == own[0].labels for part in own)
        for part in [replace(clip, labels=own[0].labels)] if is_whole else own:
            result.setdefault((part.start, part.end), part)
    return list(result.values())


def _gaps(annotations: list[Annotation]) -> Iterator[tuple[float, float | None]]:
    covered_until = 0.0
    for annotation in annotations:
        if annotation.start - covered_until >= _SHORTEST_BACKGROUND_SECONDS:
            yield covered_until, annotation.start
        if annotation.end is None:
            return
        covered_until = max(covered_until, annotation.end)
    yield covered_until, None


def with_one_spelling(clips: list[Clip], findings: Findings) -> list[Clip]:
    """`Dog` and `dog` are one class, under its usual spelling. Single letters are codes, and stay apart."""
    spellings: dict[str, list[str]] = defaultdict(list)
    present = [label for label, _ in Counter(label for clip in clips for label in clip.labels).most_common()]
    for label in dict.fromkeys([*present, *(label for clip in clips for label in clip.absent)]):
        spellings[" ".join(normalize("NFC", label).casefold().split()) if len(label) > 1 else label].append(label)
    usual = {other: labels[0] for labels in spellings.values() for other in labels[1:]}
    if not usual:
        return clips
    findings.remark("Spellings taken as one class", *(f"'{other}' as '{label}'" for other, label in usual.items()))

    def respelled(labels: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted({usual.get(label, label) for label in labels}))

    clips = [replace(clip, labels=respelled(clip.labels), absent=respelled(clip.absent)) for clip in clips]
    for clip in clips:
        if both := set(clip.labels) & set(clip.absent):
            raise UsageError(f"{clip.name}, from {clip.start:g} s: '{min(both)}' is both present and absent.")
    return clips


def without_unknown_absences(clips: list[Clip], findings: Findings) -> list[Clip]:
    """A clip that only lacks a class of which there is no example teaches nothing."""
    classes = {label for clip in clips for label in clip.labels}
    if unknown := sorted({label for clip in clips for label in clip.absent} - classes):
        findings.remark("Left out, as these classes are only ever absent", *unknown)
    return [clip for clip in clips if clip.labels or not clip.absent or classes.intersection(clip.absent)]


def grouped_by(clips: list[Clip], pattern: str, findings: Findings) -> list[Clip]:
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


def grouped_with_sources(clips: list[Clip]) -> list[Clip]:
    """What `esc predict --clips` cut from one recording is one group, with that recording and the groups of either."""
    origins = {clip.path: origin for clip in clips if (origin := cut_from(clip.path.name))}
    if not origins:
        return clips
    from scipy.cluster.hierarchy import DisjointSet

    namesakes: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in {clip.path for clip in clips} - origins.keys():
        namesakes[normalize("NFC", safe_name(path.stem))][recording_tag(path)] = path
    links: list[tuple[Path, str]] = [(path, "-".join(origin)) for path, origin in origins.items()]
    for stem, tag in set(origins.values()):
        # Once a recording has moved, its tag no longer fits, and any of that name may be the one.
        sources = namesakes[normalize("NFC", stem)]
        links += [(path, f"{stem}-{tag}") for path in ([sources[tag]] if tag in sources else sources.values())]
    linked = {path for path, _ in links}
    links += [(clip.path, clip.group) for clip in clips if clip.group and clip.path in linked]
    sets = DisjointSet([member for link in links for member in link])
    for link in links:
        sets.merge(*link)
    given = {clip.group for clip in clips}
    groups: dict[Path | str, str] = {}
    for members in sets.subsets():
        names = {member for member in members if isinstance(member, str)}
        groups |= dict.fromkeys(members, min(names & given or names))
    return [replace(clip, group=groups.get(clip.path) or groups.get(clip.group, clip.group)) for clip in clips]
