"""A detector for one class: a linear head, fitted to examples and answers on the frames of an index.

`python -m benchmarks.search ... tune-answers` shows what the constants do.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache

import numpy as np
import onnx

from esc_cli.inference.head import Head, Linear, join
from esc_cli.inference.model_file import ENCODER_KEY, HEARD_KEY, TrainingClips
from esc_cli.progress import Meter
from esc_cli.search.encoder import Encoder
from esc_cli.search.query import Query
from esc_cli.search.windows import Numbers, Span, Windows
from esc_cli.tasks import MultiLabel, Scores
from esc_cli.training.probe import fit_head

THRESHOLD = 0.5

_WEIGHT_DECAY = 0.4
_PRIOR_WEIGHT = 0.5  # logits for one standard deviation along the query
_BIAS = -1.0  # a detection needs only one frame of very many to pass, so each must be surer than even odds
_ORDINARY_FRAMES, _SUSPECT_SHARE = 256, 0.08
_VECTORS_AN_ANSWER, _MOST_VECTORS = 3, 560
_SCAN_WINDOWS = 2**14


@dataclass(frozen=True)
class Detector:
    weights: Scores
    bias: float
    ordinary: float  # the logit of the archive's usual sound

    def logits(self, windows: Windows, numbers: Numbers) -> Scores:
        return windows.project(numbers, self.weights) + np.float32(self.bias)

    def detections(self, windows: Windows, meter: Meter) -> Iterator[Span]:
        """From every frame of the index, in order of file and time."""
        meter.start("Detecting", len(windows))
        found = []
        for at in range(0, len(windows), _SCAN_WINDOWS):
            logits = self.logits(windows, numbers := np.arange(at, min(len(windows), at + _SCAN_WINDOWS)))
            found.append((numbers[is_present := logits.max(1) >= 0], logits[is_present]))
            meter.advance(len(numbers))
        numbers, logits = map(np.concatenate, zip(*found, strict=True))
        return windows.events(numbers, logits, THRESHOLD)

    def model(self, encoder: Encoder, label: str) -> bytes:
        """A model file. A pretrained encoder is named in it, as in any head's; another is joined to it."""
        scorer, head = encoder.scorer, Head(Linear(self.weights[:, None], self.bias))
        info = replace(scorer.info, name=label, classes=[label], task=MultiLabel.name, thresholds=[THRESHOLD])
        info = replace(info, calibrated=False, inverse_temperature=1.0)
        heard = TrainingClips([], TrainingClips.from_metadata(scorer.metadata).fingerprints)
        metadata = {key: value for key, value in scorer.metadata.items() if key == ENCODER_KEY}
        model = head.model(info, scorer.encoder, metadata | {HEARD_KEY: json.dumps(asdict(heard))})
        if not scorer.is_head_alone:
            model = join(onnx.load_from_string(scorer.path.read_bytes()), model)
        return bytes(model.SerializeToString())


class Learner:
    def __init__(self, windows: Windows, query: Query) -> None:
        self._windows, self._query = windows, query
        self._frames_in = cache(self._read_frames)
        numbers = np.resize(windows.sample(_ORDINARY_FRAMES, seed=1), _ORDINARY_FRAMES)
        steps = np.random.default_rng(0).integers(windows.layout.frames, size=len(numbers))
        self._ordinary = np.einsum("wt,wtd->wd", windows.layout.basis[steps], windows.terms(numbers))
        self._ordinary_windows = numbers

    def fit(self, answers: Sequence[tuple[Span, bool | None]]) -> Detector | None:
        """None until there is an example or a yes. Random frames of the archive stand for all other sound."""
        heard = self._query.heard.reshape(-1, self._ordinary.shape[1])
        sure = [(self._frames_in(span)[1], present) for span, present in answers if present is not None]
        sure = [(frames, present) for frames, present in sure if len(frames)]
        each = int(np.clip(_MOST_VECTORS // max(1, len(sure)), 1, _VECTORS_AN_ANSWER))

        def vectors(verdict: bool) -> list[Scores]:
            own = [frames for frames, present in sure if present is verdict][-_MOST_VECTORS:]
            return [part.mean(0) for frames in own for part in np.array_split(frames, min(each, len(frames)))]

        if not (yes := [*heard, *vectors(True)]):
            return None
        # Some of those frames hold the very sound. The likeliest are left out, and all that were heard to.
        likeness = self._ordinary @ (np.mean(yes, 0) - self._ordinary.mean(0))
        taken = [number for span, present in answers if present is not False for number in self._frames_in(span)[0]]
        is_other = (likeness <= np.quantile(likeness, 1 - _SUSPECT_SHARE)) & ~np.isin(self._ordinary_windows, taken)
        embeddings = np.array([*yes, *vectors(False), *self._ordinary[is_other]], np.float32)
        if len(embeddings) == len(yes):
            return None
        truth = (np.arange(len(embeddings)) < len(yes))[:, None]
        lean = _PRIOR_WEIGHT * self._query.direction
        prior = Linear(lean[:, None], -float(np.mean(yes, 0) @ lean + self._ordinary.mean(0) @ lean) / 2)
        shared = self._windows.layout.shared
        weights, bias = fit_head(embeddings, truth, truth | True, MultiLabel([""]), _WEIGHT_DECAY, prior, shared).logits
        weights, bias = weights[:, 0].astype(np.float32), float(np.ravel(bias)[0]) + _BIAS
        return Detector(weights, bias, float(np.median(self._ordinary @ weights)) + bias)

    def _read_frames(self, span: Span) -> tuple[list[int], Scores]:
        """The windows that hold a stretch, and its frames, from those that hold it best."""
        windows, found = self._windows, [self._ordinary[:0]]
        places = windows.spans(numbers := windows.over(span))
        shares = np.array([place.shares(span) for place in places])
        step = windows.info.window / windows.info.sample_rate / windows.layout.frames
        for at in np.flatnonzero(shares >= max(1e-3, 0.6 * shares.max(initial=0)))[:8]:
            first, last = ((time - places[at].start) / step for time in (span.start, min(span.end, places[at].end)))
            first = int(np.clip(round(first), 0, windows.layout.frames - 1))
            found.append(windows.frames(numbers[at, None])[0, first : max(first + 1, round(last))])
        return numbers.tolist(), np.concatenate(found)
