"""Stratified group k-fold: segments of one recording, one group or the same audio share a fold."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import cycle

import numpy as np

from esc_cli.audio.signature import matches
from esc_cli.data.clips import Findings
from esc_cli.data.ingest import NO_FOLD
from esc_cli.data.store import Segment

DEFAULT_FOLDS = 5


def assign_folds(segments: list[Segment], count: int | None, seed: int, findings: Findings) -> None:
    """Keep given folds and report their leaks, unless another number of folds is asked for."""
    groups = _linked_groups(segments, findings)
    given = sorted({segment.fold for segment in segments} - {NO_FOLD})
    if given and count in (None, len(given)):
        spare = cycle(given)
        for group in groups:
            folds = sorted({segment.fold for segment in group} - {NO_FOLD})
            if len(folds) > 1:
                examples = [next(f"{s.file} (fold {fold})" for s in group if s.fold == fold) for fold in folds]
                findings.remark("The same source in several given folds, which flatters results", ", ".join(examples))
            home = folds[0] if folds else next(spare)
            for segment in group:
                segment.fold = home if segment.fold == NO_FOLD else segment.fold
    else:
        if given:
            findings.remark(f"The {len(given)} given folds were replaced by {count} new ones, as --folds asks")
        _stratified_group_k_fold(groups, count or DEFAULT_FOLDS, seed, findings)
    _report_thin_classes(segments, findings)


def _linked_groups(segments: list[Segment], findings: Findings) -> list[list[Segment]]:
    """Sets of segments that are linked by a recording, a group or the same audio."""
    parents = list(range(len(segments)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    signatures = [segment.signature for segment in segments]
    copy_of = dict(matches(signatures, signatures))
    first: dict[Hashable, int] = {}
    for index, segment in enumerate(segments):
        original = min(first.setdefault(("audio", segment.digest), index), copy_of.get(index, index))
        recording = first.setdefault(("file", segment.recording), index)
        named = first.setdefault(("group", segment.group), index) if segment.group else index
        if original != index and segments[original].recording != segment.recording:
            differ = " (labelled differently)" if segments[original].labels != segment.labels else ""
            findings.remark("The same audio twice", f"{segments[original].file} and {segment.file}{differ}")
        for other in (original, recording, named):
            parents[root(other)] = root(index)
    groups = defaultdict(list)
    for index, segment in enumerate(segments):
        groups[root(index)].append(segment)
    return list(groups.values())


def _stratified_group_k_fold(groups: list[list[Segment]], wanted: int, seed: int, findings: Findings) -> None:
    """Largest group first, each to the fold with least of its classes. scikit-learn's would change stored folds."""
    labelled_groups = sum(any(segment.labels for segment in group) for group in groups)
    count = min(wanted, labelled_groups)
    if count < wanted:
        findings.remark(
            f"Only {count} fold(s), not {wanted}: there are no more independent recordings or groups"
            + (". One fold allows no estimate of accuracy; add recordings" if count == 1 else "")
        )
    held: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(count))
    sizes = np.zeros(count)
    totals = Counter(label for group in groups for segment in group for label in segment.labels or [""])
    shuffled = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    for group in sorted(shuffled, key=lambda group: -sum(bool(segment.labels) for segment in group)):
        brings = Counter(label for segment in group for label in segment.labels or [""])
        crowding = np.sum([held[label] * (number / totals[label] ** 2) for label, number in brings.items()], 0)
        labelled = len(group) - brings[""]
        # An empty fold fills first; ties go to the smallest fold.
        fold = int(np.lexsort((sizes, crowding, (sizes > 0) & bool(labelled)))[0])
        sizes[fold] += labelled
        for label, number in brings.items():
            held[label][fold] += number
        for segment in group:
            segment.fold = fold + 1


def _report_thin_classes(segments: list[Segment], findings: Findings) -> None:
    folds = defaultdict(set)
    for segment in segments:
        for label in segment.labels:
            folds[label].add(segment.fold)
    count = len(set().union(*folds.values()))
    if count > 1 and len({s.fold for s in segments if not s.labels and not s.absent}) == 1:
        findings.remark(
            "All background is in one fold, so only a model that was taught none is tested on it. Add a recording"
        )
    for label, present in sorted(folds.items()):
        if len(present) < count:
            never = ", so it is never tested by a model that has heard it" if len(present) == 1 else ""
            findings.remark(f"Too small for {count} folds", f"{label} is in {len(present)}{never}")
