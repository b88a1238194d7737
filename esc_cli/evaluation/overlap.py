"""Whether a model has already heard the clips that it is tested on."""

from esc_cli.audio.signature import matches
from esc_cli.data.benchmarks import FREESOUND
from esc_cli.data.store import Segment

_DIGEST = "sha:"


def marks_of(segments: list[Segment]) -> list[str]:
    """What a model file keeps of its training clips, to know them again."""
    sources = {segment.group for segment in segments if segment.group.startswith(FREESOUND)}
    return sorted(sources | {segment.signature or _DIGEST + segment.digest for segment in segments})


def already_heard(segments: list[Segment], marks: list[str]) -> set[int]:
    """The indices of segments that are marked audio, or come from a marked recording."""
    exact = {mark for mark in marks if ":" in mark}
    similar = matches([segment.signature for segment in segments], [mark for mark in marks if mark not in exact])
    same = {index for index, s in enumerate(segments) if s.group in exact or _DIGEST + s.digest in exact}
    return same | {index for index, _ in similar}


def is_fair(heard: int, tested: int) -> bool:
    """A few shared recordings, as ESC-50's official folds have, can barely move the figure."""
    return heard < 0.02 * tested
