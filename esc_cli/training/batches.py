"""Training batches: sampled, cropped, augmented and mixed from the cached features, on the training device."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from esc_cli.audio.windows import Fill
from esc_cli.data.steady import STEADY_CLIPS
from esc_cli.errors import UsageError
from esc_cli.models.frontends import frame_count
from esc_cli.tasks import UNJUDGED
from esc_cli.training import augment, scenes
from esc_cli.training.features import Features
from esc_cli.training.plan import Plan

_BALANCE = 0.5  # a class is drawn in proportion to its size to this power, so rare ones are not drowned
_STEADY_SHARE = 0.25  # of background, where there are recordings of it too
_EVENT_CHANCES = (0.9, 0.7)  # that each of a scene's two events is of a class, and not a burst of background
_LOOPED_SHARE = 0.5  # of short clips under `fill: loop`; the rest stand alone, as events do in a recording


class Composition(NamedTuple):
    """How many examples of each kind a batch has. Every shape in a step follows from it."""

    labelled: int
    background: int
    scenes: int


class Batches:
    def __init__(self, plan: Plan, features: Features, fold: int | None, device: torch.device) -> None:
        recipe = plan.recipe
        self.config, self.rate, self.is_mel = recipe.augment, plan.sample_rate, recipe.frontend.kind == "mel"
        self.frame_seconds, self.steps = plan.frontend.hop / plan.sample_rate, plan.crop_steps
        self.sampler = Sampler(plan, fold, device)
        frames = frame_count(plan.frontend, recipe.crop)
        self.cropper = Cropper(features, frames, self.config.stretch, recipe.audio.fill, device)

    def draw(self, size: int) -> tuple[Tensor, Tensor]:
        """Features [size, frames, bands], and their soft targets [size, classes]."""
        features, soft_targets = self.draw_for_loss(self.composition(size))
        return features, soft_targets[:, 0] if self.config.scenes else soft_targets

    def composition(self, size: int) -> Composition:
        in_scenes = min(round(size * self.config.scenes), size - 1)
        clips = size - in_scenes
        # Random rounding, so that a small share still appears in small batches.
        background = min(int(clips * self.sampler.background_share + torch.rand(())), clips - 1)
        return Composition(clips - background, background, in_scenes)

    def draw_for_loss(self, composition: Composition) -> tuple[Tensor, Tensor]:
        """With `augment.scenes`, targets are [size, 1 + steps, classes]: the window's, then each frame's."""
        labelled, background, in_scenes = composition
        features, soft_targets = self._clips(labelled, background)
        if in_scenes:
            more, their_targets = self._scenes(in_scenes)
            features, soft_targets = torch.cat([features, more]), torch.cat([soft_targets, their_targets])
        degraded = self._degrade(features) if self.is_mel else augment.vary_gain(features, self.config.gain_db)
        return degraded, soft_targets

    def _clips(self, labelled: int, background: int) -> tuple[Tensor, Tensor]:
        sampler = self.sampler
        ranks = sampler.labelled(labelled)
        negatives, negative_targets = sampler.negatives(background)
        features = self._crops(torch.cat([sampler.segments(ranks), negatives]))
        soft_targets = torch.cat([sampler.targets(ranks), negative_targets])
        by_step = scenes.frame_targets([(features, soft_targets)], self.steps) if self.config.scenes else None
        if mixed := round(len(ranks) * self.config.mix) * sampler.can_mix:
            others = sampler.of_another_class(ranks[:mixed])
            ratio = torch.rand(mixed, device=ranks.device)
            second, second_targets = self._crops(sampler.segments(others)), sampler.targets(others)
            if by_step is not None:
                parts = [(features[:mixed], soft_targets[:mixed]), (second, second_targets)]
                by_step[:mixed] = scenes.frame_targets(parts, self.steps, gains=torch.stack([ratio, 1 - ratio]))
            features[:mixed] = self._mix(features[:mixed], second, ratio)
            # The target is r, not p: how loud each sounds, not how much it was scaled.
            soft_targets[:mixed] = torch.lerp(second_targets, soft_targets[:mixed], ratio[:, None])
        return features, soft_targets if by_step is None else scenes.timed(soft_targets, by_step)

    def _scenes(self, size: int) -> tuple[Tensor, Tensor]:
        sampler, sounds = self.sampler, []
        for chance in _EVENT_CHANCES:
            ranks = sampler.labelled(size)
            is_class = torch.rand(size, device=ranks.device) < chance
            segments = torch.where(is_class, sampler.segments(ranks), sampler.background(size))
            sounds.append((self._crops(segments), sampler.targets(ranks) * is_class[:, None]))
        return scenes.lay_scenes(self._crops(sampler.background(size)), sounds, self.frame_seconds, self.steps)

    def _crops(self, segments: Tensor) -> Tensor:
        crops = self.cropper(segments)
        return augment.recolour(crops, self.config) if self.config.warp > 1 or self.config.equaliser_db else crops

    def _mix(self, first: Tensor, second: Tensor, ratio: Tensor) -> Tensor:
        if self.is_mel:
            return augment.mix_powers(first, second, ratio)
        return augment.mix_waves(first[..., 0], second[..., 0], ratio, self.rate)[..., None]

    def _degrade(self, power: Tensor) -> Tensor:
        config = self.config
        changes: list[tuple[float, Callable[[Tensor], Tensor]]] = [
            (config.reverb, lambda some: augment.reverberate(some, self.frame_seconds)),
            (
                config.noise,
                lambda some: augment.add_noise(some, self._crops(self.sampler.background(len(some))), config.noise_db),
            ),
            (config.lowpass, augment.lowpass),
        ]
        for share, change in changes:
            if count := round(share * len(power)):
                chosen = torch.randperm(len(power), device=power.device)[:count]
                power[chosen] = change(power[chosen])
        if config.contrast:
            power = augment.vary_contrast(power, config.contrast)
        return augment.mask(power, config.mask) if config.mask else power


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
        self._unlabelled = torch.tensor(recorded + steady, device=device)
        self._negative_chances = torch.tensor(chances, device=device)
        judged = [segments[index].judged_for(plan.store.classes) for index in recorded] + [list(number)] * STEADY_CLIPS
        is_judged = torch.tensor([[name in own for name in number] for own in map(set, judged)])
        # Added noise is taught as no class, so it must be known to hold none. The steady sounds always are.
        known = torch.tensor(chances) * is_judged.all(1)
        self._background_chances = (known if known.any() else is_judged.all(1).float()).to(device)
        self._negative_targets = torch.where(is_judged, 0.0, UNJUDGED).to(device)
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
        zeros = torch.zeros(len(ranks), self._classes + 1, device=ranks.device)
        return zeros.scatter_(1, self._labels[ranks], 1)[:, :-1]

    def negatives(self, count: int) -> tuple[Tensor, Tensor]:
        """Segments with no label, and their targets."""
        drawn = torch.multinomial(self._negative_chances, count, replacement=True) if count else self._labelled[:0]
        return self._unlabelled[drawn], self._negative_targets[drawn]

    def background(self, count: int) -> Tensor:
        return self._unlabelled[torch.multinomial(self._background_chances, count, replacement=True)]


class Cropper:
    def __init__(self, features: Features, frames: int, stretch: float, fill: Fill, device: torch.device) -> None:
        self.stretch, self.fill = stretch, fill
        self.source = features.frames.squeeze(1)  # one band reads much faster as a vector
        self.starts, self.lengths = features.starts.to(device), features.lengths.to(device)
        self.steps = torch.arange(frames, device=device).float()

    def __call__(self, segments: Tensor) -> Tensor:
        """[segments, frames, bands]"""
        positions = self._positions(self.lengths[segments, None, None].float())
        below = positions.floor()
        rows = below.long().add_(self.starts[segments, None])
        if self.source.ndim == 2:
            return self._read(rows)  # interpolating spectra would blur clicks
        first = self._read(rows)
        second = self._read(rows.add_(1).clamp_(max=len(self.source) - 1))
        return first.lerp_(second, positions.sub_(below)[..., None])

    def _positions(self, lengths: Tensor) -> Tensor:
        speed = self.stretch ** augment.uniform(lengths, -1, 1)
        where, span = augment.uniform(lengths, 0, 1), speed * len(self.steps)
        if self.fill == "loop":
            looped = (augment.uniform(lengths, 0, 1) < _LOOPED_SHARE) & (lengths < span)
            positions = where * torch.where(looped, lengths, lengths - span) + speed * self.steps
            positions = torch.where(looped, positions % lengths, positions)
        else:
            positions = torch.addcmul(where * lengths - span / 2, speed, self.steps)
        # Whatever lies outside a segment reads the frame of zeros beside it.
        return positions.clamp_(min=-1).clamp_(max=lengths)[:, 0]

    def _read(self, rows: Tensor) -> Tensor:
        return self.source.index_select(0, rows.flatten().to(self.source.device)).view(*rows.shape, -1).to(rows.device)
