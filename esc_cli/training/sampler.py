"""Which segments go into a batch."""

from collections import Counter

import torch
from torch import Tensor

from esc_cli.data.steady import STEADY_CLIPS
from esc_cli.errors import UsageError
from esc_cli.training.plan import Plan

_BALANCE = 0.5  # a class is drawn in proportion to its size to this power, so rare ones are not drowned
_STEADY_SHARE = 0.25  # of background, where there are recordings of it too


class Sampler:
    """Draws indices into `Features`. It never holds anything of the test fold, not even a label."""

    def __init__(self, plan: Plan, fold: int | None, device: torch.device) -> None:
        segments = plan.store.segments
        training = {index: segment for index, segment in enumerate(segments) if segment.fold != fold}
        number = {label: index for index, label in enumerate(plan.store.classes)}
        sizes = Counter(label for segment in training.values() for label in segment.labels)
        if not sizes:
            raise UsageError(f"Without fold {fold} there is nothing to train on.")
        # Each segment stands under its rarest label, and each class is one stretch of the unit interval.
        ranked = sorted((min(s.labels, key=sizes.__getitem__), index) for index, s in training.items() if s.labels)
        weights = torch.tensor([sizes[label] ** (_BALANCE - 1) for label, _ in ranked], dtype=torch.float64)
        edges = torch.cat([weights.new_zeros(1), weights.cumsum(0) / weights.sum()]).float()
        classes = torch.tensor([number[label] for label, _ in ranked])
        self._labelled = torch.tensor([index for _, index in ranked], device=device)
        self._edges = edges[1:-1].to(device)
        self._class_from = edges[torch.searchsorted(classes, classes)].to(device)
        self._class_to = edges[torch.searchsorted(classes, classes, right=True)].to(device)
        self.can_mix = len(set(classes.tolist())) > 1

        most = max(len(segment.labels) for segment in training.values())
        unused = [len(number)] * most
        rows = [([number[label] for label in segments[index].labels] + unused)[:most] for _, index in ranked]
        self._labels, self._classes = torch.tensor(rows, device=device), len(number)

        recorded = [index for index, segment in training.items() if not segment.labels]
        steady = list(range(len(segments), len(segments) + STEADY_CLIPS))
        steady_share = _STEADY_SHARE * plan.recipe.augment.steady_negatives if recorded else 1
        chances = [(1 - steady_share) / len(recorded) for _ in recorded] + [steady_share / STEADY_CLIPS] * STEADY_CLIPS
        self._background = torch.tensor(recorded + steady, device=device)
        self._background_chances = torch.tensor(chances, device=device)
        share = plan.recipe.train.background_share
        self.background_share = share if recorded else share * _STEADY_SHARE * plan.recipe.augment.steady_negatives

    def labelled(self, count: int) -> Tensor:
        """Ranks, for `segments`, `targets` and `of_another_class`."""
        return torch.bucketize(torch.rand(count, device=self._edges.device), self._edges, right=True)

    def of_another_class(self, ranks: Tensor) -> Tensor:
        start, end = self._class_from[ranks], self._class_to[ranks]
        point = torch.rand_like(start) * (1 - (end - start))
        return torch.bucketize(torch.where(point < start, point, point - start + end), self._edges, right=True)

    def segments(self, ranks: Tensor) -> Tensor:
        return self._labelled[ranks]

    def targets(self, ranks: Tensor) -> Tensor:
        """[count, classes] of zeros and ones."""
        return torch.zeros(len(ranks), self._classes + 1, device=ranks.device).scatter_(1, self._labels[ranks], 1)[
            :, :-1
        ]

    def background(self, count: int) -> Tensor:
        if not count:
            return self._background[:0]
        return self._background[torch.multinomial(self._background_chances, count, replacement=True)]
