"""Sources that pass their channels through a level meter, before any is mixed, shifted or resampled."""

from collections.abc import Iterator
from pathlib import Path

from numpy.typing import ArrayLike

from esc_cli.audio.decode import Recording
from esc_cli.audio.levels import LevelMeter
from esc_cli.audio.samples import Samples
from esc_cli.audio.source import SampleArray, Source


class Metered(Source):
    meter: LevelMeter

    def _clean_blocks(self) -> Iterator[Samples]:
        for channels in super()._clean_blocks():
            chosen = channels if self.channel is None else channels[:, self.channel - 1 : self.channel]
            if chosen.size:  # a channel that is not there is reported as the block is mixed
                self.meter.add(chosen)
            yield channels
        self.meter.finish()


class MeteredRecording(Metered, Recording):
    def __init__(self, path: Path, channel: int | None, keeps_log: bool) -> None:
        super().__init__(path, channel)
        self.meter = LevelMeter(self.rate, keeps_log, is_lossy=not self._stream.codec_context.codec.lossless)


class MeteredArray(Metered, SampleArray):
    def __init__(self, samples: ArrayLike, rate: int, channel: int | None, keeps_log: bool) -> None:
        super().__init__(samples, rate, channel)
        self.meter = LevelMeter(rate, keeps_log)

    def _reread(self) -> Iterator[Samples]:
        return SampleArray._clean_blocks(self)  # past the meter
