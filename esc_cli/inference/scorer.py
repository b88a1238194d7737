"""The one window scorer, behind both `evaluate` and `predict`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from esc_cli.audio.samples import Samples, sounding_span
from esc_cli.audio.windows import clip_starts, slide, window_at
from esc_cli.errors import UsageError
from esc_cli.files import file_digest
from esc_cli.inference.model_file import ModelInfo
from esc_cli.parallel import ordered_map
from esc_cli.tasks import Scores

INPUT, PROBABILITIES, EMBEDDING = "waveform", "probabilities", "embedding"
PLAYBACK_OUTPUTS = ["playback_probabilities", "playback_power", "playback_times", "saliency"]

# For a program that loaded onnxruntime before esc_cli could turn its telemetry off, and for older Windows builds.
onnxruntime.disable_telemetry_events()


@dataclass(frozen=True)
class Window:
    start: int  # in the file, in samples at the model's rate
    samples: Samples  # the file's own, without fill
    filled: Samples  # as the model heard them
    scores: Scores  # each class's probability, unless another output was asked for


class Scorer:
    """Takes samples at the model's rate and within its band. May be shared between threads."""

    def __init__(self, path: Path, threads: int | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # threads get far more done on a window each than on one together
        options.log_severity_level = 4
        try:
            # From bytes, so that a graph cannot name other files to read.
            self._session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
        except OSError:
            raise
        except Exception:  # onnxruntime's errors share no narrower base
            raise UsageError(
                f"{path} is not a model file, or it is damaged. If it is part of a run, delete it and "
                "repeat that `esc train`, which writes it again from the checkpoint."
            ) from None
        self.path, self._threads = path, threads
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.info = ModelInfo.from_metadata(self.metadata, path)

    def digest(self) -> str:
        return file_digest(self.path)[:16]

    def run(self, windows: Samples, output: str = PROBABILITIES) -> Scores:
        """[windows, samples] to a row for each. One at a time stays in cache, and suits folded kernels."""
        threads = self._threads if len(windows) > 1 else 1
        return np.stack(list(ordered_map(lambda window: self.outputs(window, [output])[0], windows, threads)))

    def offers(self, outputs: list[str]) -> bool:
        return set(outputs) <= {output.name for output in self._session.get_outputs()}

    def outputs(self, window: Samples, names: list[str]) -> list[Scores]:
        return [batch[0] for batch in self._session.run(names, {INPUT: window[None]})]

    def clip_windows(self, samples: Samples) -> tuple[list[int], Samples]:
        """The windows that vote on a clip, after trimming, and where each starts in the untrimmed clip."""
        span, info = sounding_span(samples), self.info
        starts = clip_starts(span.stop - span.start, info.window, info.windows, info.fill)
        windows = np.stack([window_at(samples[span], start, info.window, info.fill) for start in starts])
        return [span.start + start for start in starts], windows

    def score_clip(self, samples: Samples, output: str = PROBABILITIES) -> list[Window]:
        starts, windows = self.clip_windows(samples)
        return [
            Window(max(start, 0), samples[max(start, 0) : start + self.info.window], window, scores)
            for start, window, scores in zip(starts, windows, self.run(windows, output), strict=True)
        ]

    def score_stream(
        self, blocks: Iterable[Samples], hop: int, output: str = PROBABILITIES, is_live: bool = False
    ) -> Iterator[Window]:
        def score(piece: tuple[int, Samples]) -> Window:
            start, samples = piece
            is_whole = len(samples) == self.info.window
            window = samples if is_whole else window_at(samples, 0, self.info.window, self.info.fill)
            return Window(start, samples, window, self.outputs(window, [output])[0])

        return ordered_map(score, slide(blocks, self.info.window, hop), 1 if is_live else self._threads)
