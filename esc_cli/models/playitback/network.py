"""The PlayItBack body.

    for each playback    spectrogram at its times and hop → encoder → decoder → shared classifier
    between playbacks    slot attention → saliency → frames above its mean → the next playback's times

Cutting has no gradient, so the slots learn from a loss of their own. A linear probe, trained on whole clips,
scores how each moment departs from the clip's usual one, and the saliency should peak where it finds the true
class. A prediction is the mean of all playbacks' logits.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from esc_cli.models.body import Body
from esc_cli.models.playitback.layers import ConvEncoder, Decoder, MViTEncoder
from esc_cli.models.playitback.replay import SlotAttention, kept_frames, listen, replay, stretched
from esc_cli.recipe import schema
from esc_cli.tasks import MultiLabel, Task

_MVIT_VALUES = 3_200_000  # spectrogram values, over all playbacks, that MViTv2-B trains on in under 20 GiB in bf16
_RANDOM_STEPS = 8  # about as many ups and downs as a learned curve has


@dataclass(frozen=True)
class Pass:
    """One playback. The last has no saliency, as nothing is replayed after it."""

    power: Tensor  # [clips, frames, bands]
    times: Tensor  # [clips, frames], in the front end's frames
    embedding: Tensor
    curves: Tensor | None = None  # [clips, channels, positions]: the encoder's features over time
    slot_scores: Tensor | None = None  # [clips, positions]: the logarithm of the slots' saliency
    saliency: Tensor | None = None  # [clips, frames]: what decided the next playback


class PlayItBack(Body):
    class_layers = ("classifier.", "probe.")

    def __init__(self, recipe: schema.TrainRecipe, config: schema.Playback, outputs: int) -> None:
        super().__init__(config.width, outputs)
        self.config, self.analysis, bands, finest = config, recipe.analysis, recipe.frontend.bands, recipe.analysis.hop
        self.hops = [(recipe.frontend.hop - index * config.hop_step) / finest for index in range(config.replays + 1)]
        self.encoder = (
            ConvEncoder(recipe.network, bands, len(self.hops))
            if config.encoder == "convolutional"
            else MViTEncoder(config.encoder, bands, recipe.audio.window // recipe.frontend.hop + 1)
        )
        self.is_small = config.encoder == "convolutional"
        if config.encoder != "convolutional":  # it has no BatchNorm, so parts of a batch add up to the whole
            values = bands * (recipe.crop // recipe.frontend.hop) * len(self.hops)
            self.most_at_once = max(1, _MVIT_VALUES // values)
        self.decoder, self.dropout = Decoder(self.encoder.channels, config), nn.Dropout(recipe.network.dropout)
        self.slots = nn.ModuleList(
            SlotAttention(self.encoder.channels, config.positions, config.slot_iterations) for _ in self.hops[1:]
        )
        if config.replays:
            self.probe = nn.Linear(self.encoder.channels, outputs)
        if config.selection == "random":
            self.chance = nn.Buffer(torch.rand(config.replays, 1, 1, _RANDOM_STEPS))  # predictions must repeat

    def hear(self, features: Tensor) -> list[Pass]:
        clips, frames = len(features), round((features.shape[1] - 1) / self.hops[0]) + 1
        step, fewest = features.new_full((clips, 1), self.hops[0]), max(1, round(self.config.least_kept * frames))
        times = torch.arange(frames, device=features.device) * step
        latents, heard = self.decoder.start.expand(clips, -1, -1), []
        for index, hop in enumerate(self.hops):
            power = listen(features, times, hop)
            maps = self.encoder(power, index)
            latents = self.decoder(latents, maps, index)
            embedding = self.dropout(self.decoder.pooled(latents))
            if index == self.config.replays:
                heard.append(Pass(power, times, embedding))
                break
            with torch.autocast(features.device.type, enabled=False):  # times need more than bf16's eight bits
                curves = stretched(maps.mean(2).float(), self.config.positions)
                scores = self.slots[index](curves.detach())
                saliency = stretched(self._guide(scores, index), frames)[:, 0]
                heard.append(Pass(power, times, embedding, curves, scores, saliency))
                times, step = replay(times, step, kept_frames(saliency, fewest))
        return heard

    def embed(self, features: Tensor) -> Tensor:
        return self.explain(features)[0]

    def explain(self, features: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        heard, hop, frame = self.hear(features), self.analysis.hop, self.analysis.frame
        saliency = [torch.ones_like(each.times) if each.saliency is None else each.saliency for each in heard]
        embeddings = torch.stack([each.embedding for each in heard], 1)
        return embeddings.mean(1), {
            "playback_logits": self.classifier(embeddings),
            "playback_power": torch.stack([each.power for each in heard], 1),
            "playback_times": torch.stack([each.times for each in heard], 1) * hop + frame / 2,
            "saliency": torch.stack(saliency, 1),
        }

    def loss(self, features: Tensor, soft_targets: Tensor, task: Task) -> Tensor:
        heard, beta = self.hear(features), self.config.beta
        logits = [self.classifier(each.embedding).float() for each in heard]
        total = task.loss(logits[0], soft_targets) + beta * sum(task.loss(later, soft_targets) for later in logits[1:])
        if self.config.rank_loss:
            confidences = [true_class_probability(task.activate(each), soft_targets.relu()) for each in logits]
            total = total + (1 - beta) * rank_loss(confidences, self.config.margin, (soft_targets > 0).any(1))
        for each in heard:
            if each.curves is not None and each.slot_scores is not None:
                total = total + self._slot_loss(each.curves, each.slot_scores, soft_targets) / self.config.replays
        return total

    def _slot_loss(self, curves: Tensor, scores: Tensor, soft_targets: Tensor) -> Tensor:
        # Whatever looks at the whole window tells every moment the class, and the probe would learn it from the noise.
        departures = curves - curves.median(2, keepdim=True).values
        moments = self.probe(departures.mT).float()[..., : soft_targets.shape[1]]  # [clips, positions, classes]
        # Each class is judged alone, by its best moments, so that none can be known by the others' absence.
        pooled = moments.logsumexp(1) - math.log(moments.shape[1] * moments.shape[2])
        evidence = (moments.detach() * soft_targets.relu()[:, None]).sum(2)
        # Standardised, so that how much is replayed does not depend on how sure the probe is.
        target = functional.layer_norm(evidence, evidence.shape[1:]).softmax(1)
        return MultiLabel().loss(pooled, soft_targets) + functional.kl_div(scores, target, reduction="batchmean")

    def _guide(self, scores: Tensor, index: int) -> Tensor:
        """The curve [clips, 1, steps] that decides what is replayed."""
        if self.config.selection == "learned":
            return scores.detach().exp()[:, None] * scores.shape[1]
        chance = self.chance[index].expand(len(scores), -1, -1)
        return torch.rand_like(chance) if self.training else chance


def true_class_probability(probabilities: Tensor, soft_targets: Tensor) -> Tensor:
    """With several true classes, or a mixture, their mean weighted by `soft_targets`."""
    return (probabilities[:, : soft_targets.shape[1]] * soft_targets).sum(1) / soft_targets.sum(1).clamp(min=1e-6)


def rank_loss(confidences: list[Tensor], margin: float, is_labelled: Tensor) -> Tensor:
    """Each playback should beat each earlier one by the margin, which counts for less the further back that lies."""
    total = torch.zeros_like(confidences[0])
    for later, own in enumerate(confidences):
        for earlier, reference in enumerate(confidences[:later]):
            # Stop-gradient, or the loss would fall by lowering the earlier playback's confidence.
            total = total + (margin + reference.detach() - own).relu() / (later - earlier)
    return (total * is_labelled).mean()
