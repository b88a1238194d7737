"""What a model is asked to do. A task owns the loss, the activation and what counts as a right answer.

Only tensors' own methods are used, so that importing this does not import torch.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Scores = NDArray[np.float32]  # [..., classes]
Truth = NDArray[np.bool_]  # [clips, classes]; a row with nothing set is background

_TINY = 1e-7


class SingleLabel:
    """One class a clip. Background is one more output, learned but never reported."""

    name = "single-label"

    def outputs(self, classes: int, background: bool) -> int:
        return classes + background

    def loss(self, logits: Tensor, shares: Tensor) -> Tensor:
        """Eq. 18. `shares` is [clips, classes]: how much of each class a mixture holds."""
        targets = logits.new_zeros(logits.shape)
        targets[:, -1] = (1 - shares.sum(1)).clamp(min=0) * (logits.shape[1] > shares.shape[1])
        targets[:, : shares.shape[1]] += shares
        return (targets.xlogy(targets) - targets * logits.log_softmax(1)).sum(1).mean()

    def activate(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def sharpen(self, probabilities: Scores, sharpness: float) -> Scores:
        """What `activate` would have given for logits multiplied by `sharpness`."""
        background = 1 - probabilities.sum(-1, keepdims=True)
        powers = np.concatenate([probabilities, background], -1).clip(_TINY).astype(np.float64) ** sharpness
        return np.asarray(powers[..., :-1] / powers.sum(-1, keepdims=True), np.float32)

    def log_loss(self, probabilities: Scores, truth: Truth) -> float:
        of_truth = np.where(truth.any(1), (probabilities * truth).sum(1), 1 - probabilities.sum(1))
        return float(-np.log(of_truth.clip(_TINY)).mean())


class MultiLabel:
    """Any number of classes a clip. Background is none of them."""

    name = "multi-label"

    def outputs(self, classes: int, background: bool) -> int:
        return classes

    def loss(self, logits: Tensor, shares: Tensor) -> Tensor:
        # Both parts of a mixture are present; a part's target fades only once it is much the quieter.
        targets = (2 * shares).clamp(max=1)
        return (logits.logaddexp(logits.new_zeros(())) - targets * logits).sum(1).mean()

    def activate(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def sharpen(self, probabilities: Scores, sharpness: float) -> Scores:
        yes, no = (side.clip(_TINY).astype(np.float64) ** sharpness for side in (probabilities, 1 - probabilities))
        return np.asarray(yes / (yes + no), np.float32)

    def log_loss(self, probabilities: Scores, truth: Truth) -> float:
        return float(-np.log(np.where(truth, probabilities, 1 - probabilities).clip(_TINY)).sum(1).mean())


Task = SingleLabel | MultiLabel
TASKS: dict[str, Task] = {SingleLabel.name: SingleLabel(), MultiLabel.name: MultiLabel()}
