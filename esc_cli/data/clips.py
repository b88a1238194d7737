"""Clips, and how annotations become them: the rules on overlap, background and grouping, whatever the format."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path, PureWindowsPath
from unicodedata import normalize

from esc_cli.audio.decode import Recording
from esc_cli.audio.find import PROPRIETARY, SOUND_SUFFIXES, sound_files
from esc_cli.audio.windows import CLIP_SECONDS
from esc_cli.errors import AudioError, UsageError
from esc_cli.files import safe_name
from esc_cli.labels.folders import cut_from, recording_tag
from esc_cli.labels.record import Annotation, plain_name
from esc_cli.labels.table import tidy

_PIECE_SECONDS = 10

_Parts = tuple[str, ...]
ByRecording = dict[Path, list[Annotation]]

_SHORTEST_BACKGROUND_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Clip:
    """A file, or a stretch of one. With no `labels` and nothing `absent`, it is background."""

    path: Path
    name: str  # as reports show it
    labels: tuple[str, ...]
    start: float = 0.0
    end: float | None = None
    group: str = ""  # clips of one group share a fold
    fold: int | None = None
    absent: tuple[str, ...] = ()  # classes that it is said not to hold


@dataclass
class Findings:
    """What the user should know, by kind. Failures are inputs that could not be used in full."""

    failures: list[str] = field(default_factory=list)
    remarks: dict[str, list[str]] = field(default_factory=dict)

    def remark(self, kind: str, *details: str) -> None:
        self.remarks.setdefault(kind, []).extend(details)


@dataclass
class Listing:
    clips: list[Clip]
    benchmark: str | None = None
    sample_rate: int | None = None  # the user's, or that of the benchmark's paper
    task: str | None = None
    training_fold: int | None = None


def piece_edges(start: float, end: float) -> list[float]:
    """A long stretch becomes equal pieces, so that every segment can be scored as one clip."""
    count = math.ceil((end - start) / _PIECE_SECONDS) if end - start > CLIP_SECONDS else 1
    return [*(start + (end - start) * index / count for index in range(count)), end]


def recording_seconds(path: Path) -> float:
    """From its header, where that says."""
    with Recording(path) as recording:
        return recording.declared_seconds or sum(map(len, recording.blocks())) / recording.rate


def _readable_seconds(path: Path) -> float | None:
    with suppress(AudioError):  # reported when it is decoded
        return recording_seconds(path)
    return None


class FileIndex:
    """Finds the sound file that a table means, whatever the slashes, letter case or extension."""

    def __init__(self, root: Path) -> None:
        self.root, self.files = root, sound_files(root)
        self._by_name = {self.name(path): path for path in self.files}
        self.seconds = cache(_readable_seconds)

    def name(self, path: Path) -> str:
        return "/".join(path.parts[len(self.root.parts) :]) if path.is_relative_to(self.root) else str(path)

    def find(self, written: str, where: str) -> Path | None:
        if found := self._by_name.get(written) or self._by_name.get(written.replace("\\", "/")):
            return found
        if Path(written).is_absolute() and Path(written).is_file():
            return Path(written)
        # Either path may hold more leading folders than the other, but those that both hold must agree.
        parts, (whole, endings) = _parts(written), self._by_parts
        fits = endings.get(parts) or next((whole[end] for end in _endings(parts) if end in whole), [])
        suffix = PureWindowsPath(written).suffix.lower()
        readable = [path for path in fits if path.suffix.lower() not in PROPRIETARY]
        best = [path for path in fits if path.suffix.lower() == suffix] or readable or fits
        if len(best) > 1:
            choices = " or ".join(self.name(path) for path in best[:3])
            raise UsageError(f"{where}: '{written}' could be {choices}. Write its full name, with its folder.")
        return best[0] if best else None

    @cached_property
    def _by_parts(self) -> tuple[dict[_Parts, list[Path]], dict[_Parts, list[Path]]]:
        """Files by their whole path, and by each of its endings."""
        whole: dict[_Parts, list[Path]] = defaultdict(list)
        endings: dict[_Parts, list[Path]] = defaultdict(list)
        for name, path in self._by_name.items():
            whole[parts := _parts(name)].append(path)
            for ending in _endings(parts):
                endings[ending].append(path)
        return whole, endings

    @cached_property
    def by_folder(self) -> dict[Path, list[Path]]:
        folders = defaultdict(list)
        for path in self.files:
            folders[path.parent].append(path)
        return folders


def _parts(written: str) -> _Parts:
    path = PureWindowsPath(unicodedata.normalize("NFC", tidy(written)).casefold())
    return (path.with_suffix("") if path.suffix in SOUND_SUFFIXES else path).parts


def _endings(parts: _Parts) -> list[_Parts]:
    """Longest first."""
    return [parts[first:] for first in range(len(parts))]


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


def settle_classes(clips: list[Clip], findings: Findings) -> list[Clip]:
    """`Dog` and `dog` are one class, under its usual spelling. Single letters are codes, and stay apart."""
    spellings: dict[str, list[str]] = defaultdict(list)
    present = [label for label, _ in Counter(label for clip in clips for label in clip.labels).most_common()]
    for label in dict.fromkeys([*present, *(label for clip in clips for label in clip.absent)]):
        spellings[plain_name(label) if len(label) > 1 else label].append(label)
    usual = {other: labels[0] for labels in spellings.values() for other in labels[1:]}
    if usual:
        findings.remark("Spellings taken as one class", *(f"'{other}' as '{label}'" for other, label in usual.items()))

    def respelled(labels: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted({usual.get(label, label) for label in labels}))

    clips = [replace(clip, labels=respelled(clip.labels), absent=respelled(clip.absent)) for clip in clips]
    for clip in clips:
        if both := set(clip.labels) & set(clip.absent):
            raise UsageError(f"{clip.name}, from {clip.start:g} s: '{min(both)}' is both present and absent.")
    # A clip that only lacks a class of which there is no example teaches nothing.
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
