"""Training batches: cropped, augmented and mixed from the cached features, on the training device."""

from collections.abc import Callable

import torch
from torch import Tensor

from esc_cli.models.frontends import frame_count
from esc_cli.training import augment
from esc_cli.training.crops import Cropper
from esc_cli.training.features import Features
from esc_cli.training.mixing import mix_powers, mix_waves
from esc_cli.training.plan import Plan
from esc_cli.training.sampler import Sampler


class Batches:
    def __init__(self, plan: Plan, features: Features, fold: int | None, device: torch.device) -> None:
        recipe = plan.recipe
        self.config, self.rate, self.is_mel = recipe.augment, plan.sample_rate, recipe.frontend.kind == "mel"
        self.frame_seconds = plan.frontend.hop / plan.sample_rate
        self.sampler = Sampler(plan, fold, device)
        frames = frame_count(plan.frontend, recipe.crop)
        self.cropper = Cropper(features, frames, self.config.stretch, recipe.audio.fill, device)

    def draw(self, size: int) -> tuple[Tensor, Tensor]:
        """Features [size, frames, bands], and each class's share of them [size, classes]."""
        sampler = self.sampler
        # Random rounding, so that a small share still appears in small batches.
        background = min(int(size * sampler.background_share + torch.rand(())), size - 1)
        ranks = sampler.labelled(size - background)
        features = self._crops(torch.cat([sampler.segments(ranks), sampler.background(background)]))
        shares = torch.nn.functional.pad(sampler.targets(ranks), (0, 0, 0, background))
        if mixed := round(len(ranks) * self.config.mix) * sampler.can_mix:
            others = sampler.of_another_class(ranks[:mixed])
            ratio = torch.rand(mixed, device=ranks.device)
            features[:mixed] = self._mix(features[:mixed], self._crops(sampler.segments(others)), ratio)
            # The target is r, not p: how loud each sounds, not how much it was scaled.
            shares[:mixed] = torch.lerp(sampler.targets(others), shares[:mixed], ratio[:, None])
        return self._degrade(features) if self.is_mel else augment.vary_gain(features, self.config.gain_db), shares

    def _crops(self, segments: Tensor) -> Tensor:
        crops = self.cropper(segments)
        return augment.recolour(crops, self.config) if self.config.warp > 1 or self.config.equaliser_db else crops

    def _mix(self, first: Tensor, second: Tensor, ratio: Tensor) -> Tensor:
        if self.is_mel:
            return mix_powers(first, second, ratio)
        return mix_waves(first[..., 0], second[..., 0], ratio, self.rate)[..., None]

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
