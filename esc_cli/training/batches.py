"""Training batches: cropped, augmented and mixed from the cached features, on the training device."""

import torch
from torch import Tensor

from esc_cli.models.body import loudest_frame
from esc_cli.models.frontends import frame_count
from esc_cli.training import augment
from esc_cli.training.augment import chosen, uniform
from esc_cli.training.features import Features
from esc_cli.training.mixing import mix_powers, mix_waves
from esc_cli.training.plan import Plan
from esc_cli.training.sampler import Sampler

_NOISE_DB = (-45, -10)  # of added background, against the loudest frame
_LOOPED_SHARE = 0.5  # of short clips under `fill: loop`; the rest stand alone, as events do in a recording


class Batches:
    def __init__(self, plan: Plan, features: Features, fold: int | None, device: torch.device) -> None:
        self.config, self.rate = plan.recipe.augment, plan.sample_rate
        self.is_mel = plan.recipe.frontend.kind == "mel"
        self.loops = plan.recipe.audio.fill == "loop"
        self.frame_seconds = plan.frontend.hop / plan.sample_rate
        self.sampler = Sampler(plan, fold, device)
        self.frames = features.frames
        self.starts, self.lengths = features.starts.to(device), features.lengths.to(device)
        self.steps = torch.arange(frame_count(plan.frontend, plan.recipe.crop), device=device).float()

    def draw(self, size: int) -> tuple[Tensor, Tensor]:
        """Features [size, frames, bands], and each class's share of them [size, classes]."""
        sampler, config = self.sampler, self.config
        # Random rounding, so that a small share still appears in small batches.
        background = min(int(size * sampler.background_share + torch.rand(())), size - 1)
        ranks = sampler.labelled(size - background)
        features = self._crops(torch.cat([sampler.segments(ranks), sampler.background(background)]))
        shares = torch.nn.functional.pad(sampler.targets(ranks), (0, 0, 0, background))

        if mixed := round(len(ranks) * config.mix) * sampler.can_mix:
            others = sampler.of_another_class(ranks[:mixed])
            first, second = features[:mixed], self._crops(sampler.segments(others))
            ratio = torch.rand(mixed, device=ranks.device)
            features[:mixed] = (
                mix_powers(first, second, ratio)
                if self.is_mel
                else mix_waves(first[..., 0], second[..., 0], ratio, self.rate)[..., None]
            )
            # The target is r, not p: how loud each sounds, not how much it was scaled.
            shares[:mixed] = torch.lerp(sampler.targets(others), shares[:mixed], ratio[:, None])
        return self._degrade(features) if self.is_mel else self._vary_gain(features), shares

    def _crops(self, segments: Tensor) -> Tensor:
        """A random crop of each segment, stretched in time."""
        lengths, size = self.lengths[segments, None, None], len(self.steps)
        floats = lengths.float()
        speed = self.config.stretch ** uniform(floats, -1, 1)
        where, span = uniform(floats, 0, 1), speed * size
        if self.loops:
            looped = chosen(floats, _LOOPED_SHARE) & (floats < span)
            positions = torch.where(looped, where * floats, where * (floats - span)) + speed * self.steps
            positions = torch.where(looped, positions % floats, positions)
        else:
            positions = torch.addcmul(where * floats - span / 2, speed, self.steps)
        # Whatever lies outside a segment reads the frame of zeros beside it.
        positions = torch.minimum(positions.clamp_(min=-1), floats)[:, 0]
        below = positions.floor()
        if self.is_mel:
            crops = self._read(below.long() + self.starts[segments, None])
            return augment.recolour(crops, self.config) if self.config.warp > 1 or self.config.equaliser_db else crops
        rows = below.long().add_(self.starts[segments, None])
        return self._read(rows).lerp_(
            self._read(rows.add_(1).clamp_(max=len(self.frames) - 1)), positions.sub_(below)[..., None]
        )

    def _read(self, rows: Tensor) -> Tensor:
        source = self.frames.squeeze(1)  # one band reads much faster as a vector
        return source.index_select(0, rows.flatten().to(source.device)).view(*rows.shape, -1).to(rows.device)

    def _vary_gain(self, waves: Tensor) -> Tensor:
        return waves.mul_(10 ** (uniform(waves, -1, 1) * self.config.gain_db / 20))

    def _degrade(self, power: Tensor) -> Tensor:
        config = self.config
        if config.reverb:
            power = augment.reverberate(power, config.reverb, self.frame_seconds)
        if config.noise:
            noise = self._crops(self.sampler.background(len(power)))
            level = 10 ** (uniform(power, *_NOISE_DB) / 10) * chosen(power, config.noise)
            power = power + noise * (level * loudest_frame(power) / loudest_frame(noise))
        if config.lowpass:
            power = augment.lowpass(power, config.lowpass)
        if config.contrast:
            power = augment.vary_contrast(power, config.contrast)
        return augment.mask(power, config.mask) if config.mask else power
