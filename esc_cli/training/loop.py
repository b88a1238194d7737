"""The one training loop."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from esc_cli.errors import EscError, UsageError
from esc_cli.models.body import Body
from esc_cli.models.familiarity import Familiarity
from esc_cli.tasks import Task
from esc_cli.training.batches import Batches
from esc_cli.training.checkpoint import restore_checkpoint, save_checkpoint, write_log
from esc_cli.training.features import Features
from esc_cli.training.hardware import Hardware
from esc_cli.training.optimizers import Optimizer, rate_factor
from esc_cli.training.plan import Plan
from esc_cli.training.team import ALONE, Team

_FAMILIARITY_BATCHES = 8


class _Objective(nn.Module):
    """The loss as a forward pass, which is all that DistributedDataParallel and torch.compile see."""

    def __init__(self, body: Body, task: Task) -> None:
        super().__init__()
        self.body, self.task = body, task

    def forward(self, features: Tensor, shares: Tensor) -> Tensor:
        return self.body.loss(features, shares, self.task)


class Trainer:
    """Trains one fold's model, from its checkpoint if it has one. A team's members each take part of every batch."""

    def __init__(
        self, plan: Plan, features: Features, fold: int | None, folder: Path, hardware: Hardware, team: Team = ALONE
    ) -> None:
        self.plan, self.fold, self.folder, self.hardware, self.team = plan, fold, folder, hardware, team
        self.batches = Batches(plan, features, fold, hardware.device)
        self.sizes = plan.batch_sizes(fold)
        if min(self.sizes) < 2 * team.size:
            raise UsageError(
                f"Batches of {min(self.sizes)} are too small for {team.size} ranks. Raise train.batch_size."
            )
        self._seed(epoch=0)
        self.body: Body = plan.new_body().to(hardware.device)
        if model := plan.starting_model(fold):
            model.pass_on(self.body, (model.info.classes, model.info.task) == (plan.store.classes, plan.task.name))
        self.optimizer = Optimizer(self.body, plan.recipe.train)
        self.log = restore_checkpoint(folder, self.body, self.optimizer)
        self._objective = hardware.accelerated(team.sharing_gradients(_Objective(self.body, plan.task)))

    def run(self, on_step: Callable[[int, str], None]) -> None:
        """`on_step` hears how many examples each step took, and how training stands."""
        config = self.plan.recipe.train
        self.body.train()
        if self.log and self.team.leads:
            write_log(self.folder, self.log)  # a kill may have come between the checkpoint and its log
        for epoch in range(len(self.log) + 1, config.epochs + 1):
            began = time.perf_counter()
            loss = self._train_epoch(epoch, on_step)
            if not math.isfinite(loss) or not all(value.isfinite().all() for value in self.body.state_dict().values()):
                kept = f"The checkpoint of epoch {epoch - 1} is kept in {self.folder}. " if self.log else ""
                raise EscError(
                    f"The loss became NaN or infinite in epoch {epoch}, so training stopped. {kept}"
                    "Try a lower train.learning_rate, or train.precision=fp32, with another --out."
                )
            self.log.append(
                {
                    "epoch": epoch,
                    "loss": round(loss, 5),
                    "seconds": round(time.perf_counter() - began, 3),
                    "examples": sum(self.sizes),
                    "learning_rate": float(
                        f"{config.learning_rate * rate_factor(config, (epoch - 0.5) / config.epochs):.4g}"
                    ),
                }
            )
            if self.team.leads:
                save_checkpoint(self.folder, self.body, self.optimizer if epoch < config.epochs else None, self.log)

    def fit_familiarity(self) -> Familiarity:
        """From augmented examples, so that a class heard through noise or echo is still familiar."""
        self._seed(epoch=self.plan.recipe.train.epochs + 1)
        classes, embeddings, shares = len(self.plan.store.classes), [], []
        for _ in range(max(_FAMILIARITY_BATCHES, classes // 3)):
            features, batch_shares = self.batches.draw(64)
            with torch.no_grad(), self.hardware.autocast():
                embeddings.append(self.body.eval().embed(features).float().cpu())
            shares.append(batch_shares.cpu())
        familiarity = Familiarity(classes, embeddings[0].shape[1])
        familiarity.fit(torch.cat(embeddings), torch.cat(shares))
        return familiarity

    def step(self, size: int, progress: float) -> Tensor:
        """Learn from one batch, and return its loss."""
        own = (size + self.team.index) // self.team.size
        features, shares = self.batches.draw(own * self.body.batches_a_step)
        with self.hardware.autocast():
            loss: Tensor = self._objective(features, shares) * (own * self.team.size / size)
        loss.backward()
        self.optimizer.step(progress)
        return loss.detach()

    def _train_epoch(self, epoch: int, on_step: Callable[[int, str], None]) -> float:
        self._seed(epoch)
        epochs = self.plan.recipe.train.epochs
        status = f"epoch {epoch}/{epochs}" + (f", loss {self.log[-1]['loss']:.3f}" if self.log else "")
        total = torch.zeros((), device=self.hardware.device)  # read once an epoch, so that a GPU never waits
        for step, size in enumerate(self.sizes):
            total += size * self.step(size, (epoch - 1 + (step + 0.5) / len(self.sizes)) / epochs)
            on_step(size, status)
        return float(self.team.mean(total)) / sum(self.sizes)

    def _seed(self, epoch: int) -> None:
        """All randomness follows from seed, fold, epoch and rank, so a checkpoint needs no random state."""
        fold = 0 if self.fold is None else self.fold + 1
        sequence = np.random.SeedSequence([self.plan.recipe.seed, fold, epoch, self.team.index])
        torch.manual_seed(int(sequence.generate_state(1)[0]))
