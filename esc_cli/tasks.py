"""What a model is asked to do. A task owns the loss, the activation and what counts as a right answer.

Only tensors' own methods are used, so that importing this does not import torch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Scores = NDArray[np.float32]  # [..., classes]
Truth = NDArray[np.bool_]  # [clips, classes]; a row with nothing set is background

UNJUDGED = -1.0  # the soft target of a class that a clip was never judged for; only in multi-label data
HEAD_MARK = ":"  # as in "verb:0 take"

_TINY = 1e-7


class Task(ABC):
    name: ClassVar[str]

    def __init__(self, classes: Sequence[str] = ()) -> None:
        self.heads = {"": slice(None)}  # each question that a clip answers, and its classes

    def outputs(self, classes: int, background: bool) -> int:
        return classes

    def identity(self, label: str) -> str:
        """The part of a class's name that another data set must share."""
        return label

    @abstractmethod
    def loss(self, logits: Tensor, soft_targets: Tensor) -> Tensor:
        """`soft_targets` is [clips, classes]: each class's proportion of a mixture."""

    @abstractmethod
    def activate(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def scale_logits(self, probabilities: Scores, inverse_temperature: float) -> Scores:
        """What `activate` would have given for logits multiplied by `inverse_temperature`."""

    @abstractmethod
    def log_losses(self, probabilities: Scores, truth: Truth) -> Scores:
        """One for each clip."""

    def chosen(self, probabilities: Scores) -> Truth:
        """Each head's most probable class."""
        parts = (probabilities[:, head] for head in self.heads.values())
        return np.concatenate([np.arange(part.shape[1]) == part.argmax(1)[:, None] for part in parts], 1)

    def in_top(self, count: int, probabilities: Scores, truth: Truth) -> NDArray[np.bool_]:
        """[clips, heads]: whether a true class is among the head's `count` most probable."""
        hits = [
            np.take_along_axis(truth[:, head], np.argsort(-probabilities[:, head], 1, kind="stable")[:, :count], 1)
            for head in self.heads.values()
        ]
        return np.stack([hit.any(1) for hit in hits], 1)


class SingleLabel(Task):
    """One class a clip. Background is one more output, learned but never reported."""

    name = "single-label"

    def outputs(self, classes: int, background: bool) -> int:
        return classes + background

    def loss(self, logits: Tensor, soft_targets: Tensor) -> Tensor:
        targets = logits.new_zeros(logits.shape)
        targets[:, -1] = (1 - soft_targets.sum(1)).clamp(min=0) * (logits.shape[1] > soft_targets.shape[1])
        targets[:, : soft_targets.shape[1]] += soft_targets
        return _divergence(targets, logits)

    def activate(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def scale_logits(self, probabilities: Scores, inverse_temperature: float) -> Scores:
        background = 1 - probabilities.sum(-1, keepdims=True)
        return _scaled(np.concatenate([probabilities, background], -1), inverse_temperature)[..., :-1]

    def log_losses(self, probabilities: Scores, truth: Truth) -> Scores:
        of_truth = np.where(truth.any(1), (probabilities * truth).sum(1), 1 - probabilities.sum(1))
        return np.asarray(-np.log(of_truth.clip(_TINY)))


class MultiLabel(Task):
    """Any number of classes a clip. Background is none of them."""

    name = "multi-label"

    def loss(self, logits: Tensor, soft_targets: Tensor) -> Tensor:
        # Both parts of a mixture are present; a part's target fades only once it is much the quieter.
        targets = (2 * soft_targets).clamp(max=1)
        return ((logits.logaddexp(logits.new_zeros(())) - targets * logits) * (targets >= 0)).sum(1).mean()

    def activate(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def scale_logits(self, probabilities: Scores, inverse_temperature: float) -> Scores:
        return _scaled(np.stack([probabilities, 1 - probabilities], -1), inverse_temperature)[..., 0]

    def log_losses(self, probabilities: Scores, truth: Truth) -> Scores:
        return np.asarray(-np.log(np.where(truth, probabilities, 1 - probabilities).clip(_TINY)).sum(1))


class SeveralHeads(Task):
    """One class a clip from each head, such as a verb and a noun. Background is an even guess."""

    name = "several heads"

    def __init__(self, classes: Sequence[str] = ()) -> None:
        self.heads, start = {}, 0
        for head, members in groupby(label.partition(HEAD_MARK)[0] for label in classes):
            self.heads[head] = slice(start, start := start + len(list(members)))

    def identity(self, label: str) -> str:
        return label.split()[0]  # in "verb:0 take", the word may vary

    def loss(self, logits: Tensor, soft_targets: Tensor) -> Tensor:
        total = logits.new_zeros(())
        for head in self.heads.values():
            held = soft_targets[:, head].sum(1, keepdim=True)
            targets = soft_targets[:, head] / held.clamp(min=1) + (1 - held).clamp(min=0) / (head.stop - head.start)
            total = total + _divergence(targets, logits[:, head])
        return total

    def activate(self, logits: Tensor) -> Tensor:
        probabilities = logits.new_zeros(logits.shape)
        for head in self.heads.values():
            probabilities[:, head] = logits[:, head].softmax(1)
        return probabilities

    def scale_logits(self, probabilities: Scores, inverse_temperature: float) -> Scores:
        return np.concatenate(
            [_scaled(probabilities[..., head], inverse_temperature) for head in self.heads.values()], -1
        )

    def log_losses(self, probabilities: Scores, truth: Truth) -> Scores:
        return np.asarray(-(np.log(probabilities.clip(_TINY)) * truth).sum(1))


TASKS: dict[str, type[Task]] = {kind.name: kind for kind in (SingleLabel, MultiLabel, SeveralHeads)}


def _divergence(targets: Tensor, logits: Tensor) -> Tensor:
    """Eq. 18 of the PTFMSAN paper."""
    return (targets.xlogy(targets) - targets * logits.log_softmax(1)).sum(1).mean()


def _scaled(probabilities: Scores, inverse_temperature: float) -> Scores:
    powers = probabilities.clip(_TINY).astype(np.float64) ** inverse_temperature
    return np.asarray(powers / powers.sum(-1, keepdims=True), np.float32)
