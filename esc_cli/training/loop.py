"""The one training loop."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from esc_cli.errors import EscError
from esc_cli.models.body import Body
from esc_cli.models.familiarity import Familiarity
from esc_cli.training.batches import Batches
from esc_cli.training.checkpoint import restore_checkpoint, save_checkpoint
from esc_cli.training.features import Features
from esc_cli.training.hardware import Hardware
from esc_cli.training.optimizers import Optimizer, rate_factor
from esc_cli.training.plan import Plan

_FAMILIARITY_BATCHES = 8


class Trainer:
    """Trains one fold's model, from its checkpoint if it has one."""

    def __init__(self, plan: Plan, features: Features, fold: int | None, folder: Path, hardware: Hardware) -> None:
        self.plan, self.fold, self.folder, self.hardware = plan, fold, folder, hardware
        self.batches = Batches(plan, features, fold, hardware.device)
        self.sizes = plan.batch_sizes(fold)
        self._seed(epoch=0)
        self.body: Body = plan.new_body().to(hardware.device)
        if model := plan.starting_model(fold):
            model.pass_on(self.body, (model.info.classes, model.info.task) == (plan.store.classes, plan.task.name))
        self.optimizer = Optimizer(self.body, plan.recipe.train)
        self.log = restore_checkpoint(folder, self.body, self.optimizer)

    def run(self, on_step: Callable[[int, str], None]) -> None:
        """`on_step` hears how many examples each step took, and how training stands."""
        config = self.plan.recipe.train
        self.body.train()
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

    def step(self, size: int, progress: float) -> torch.Tensor:
        """Learn from one batch, and return its loss."""
        features, shares = self.batches.draw(size)
        with self.hardware.autocast():
            loss = self.body.loss(features, shares, self.plan.task)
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
        return float(total) / sum(self.sizes)

    def _seed(self, epoch: int) -> None:
        """All randomness follows from seed, fold and epoch, so a checkpoint needs no random state."""
        fold = 0 if self.fold is None else self.fold + 1
        torch.manual_seed(int(np.random.SeedSequence([self.plan.recipe.seed, fold, epoch]).generate_state(1)[0]))
