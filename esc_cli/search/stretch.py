"""Reading a few seconds from anywhere in a long recording, without decoding all that comes before."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import av

from esc_cli.audio.decode import Recording
from esc_cli.audio.samples import Samples, cut_spans
from esc_cli.errors import AudioError

_RUN_UP_SECONDS = 1.0  # a lossy decoder needs some to settle
# In the others, a packet's time after a seek may be a guess from the bit rate.
_EXACT_CONTAINERS = {"wav", "w64", "aiff", "au", "flac", "ogg", "mp3", "mov", "matroska", "wv"}


class _Seeking(Recording):
    _ahead: Iterator[av.AudioFrame] | None = None

    def skip_towards(self, seconds: float) -> float | None:
        """Returns the time at which `blocks` will now begin, or None if that is unknown."""
        if self._triggered or self._container.format.name.split(",")[0] not in _EXACT_CONTAINERS:
            return None
        first = next(self._frames(), None)
        if first is None or first.time is None or not self._stream.time_base:
            return None
        try:
            self._container.seek(int((first.time + seconds) / self._stream.time_base), stream=self._stream)
        except av.FFmpegError:
            return None
        frames = self._frames()
        if (landed := next(frames, None)) is None or landed.time is None:
            return None
        self._ahead = chain([landed], frames)
        return landed.time - first.time

    def _frames(self) -> Iterator[av.AudioFrame]:
        return self._ahead or super()._frames()

    def _can_reread(self) -> bool:
        return False  # the channels' polarity is judged by the stretch alone


def read_stretch(path: Path, start: float, end: float, is_damaged: bool = False) -> tuple[Samples, int]:
    """The samples and their rate. A damaged file is read from its beginning, as its own clock cannot be trusted."""
    if start > 2 * _RUN_UP_SECONDS and not is_damaged:
        with _Seeking(path) as recording:
            begins = recording.skip_towards(start - _RUN_UP_SECONDS)
            if begins is not None and begins <= start:
                return _cut(recording, start - begins, end - begins)
    with Recording(path) as whole:
        return _cut(whole, start, end)


def _cut(recording: Recording, start: float, end: float) -> tuple[Samples, int]:
    (samples,) = cut_spans(recording.blocks(), [(round(start * recording.rate), round(end * recording.rate))])
    if not len(samples):
        raise AudioError("ends before that time")
    return samples, recording.rate
