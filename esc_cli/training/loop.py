"""The one training loop, and its checkpoint and log."""

import csv
import io
import math
import pickle
import time
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from esc_cli.errors import EscError, UsageError, require_known_format
from esc_cli.files import write_bytes, write_text
from esc_cli.models.body import Body
from esc_cli.models.familiarity import Familiarity
from esc_cli.runs import CHECKPOINT_FILE, LOG_FILE
from esc_cli.tasks import Task
from esc_cli.training.batches import Batches, Composition
from esc_cli.training.cuda import StepGraphs
from esc_cli.training.features import Features
from esc_cli.training.hardware import SINGLE_PROCESS, Hardware, ProcessGroup
from esc_cli.training.optimizers import Optimizer, rate_factor
from esc_cli.training.plan import Plan

_FAMILIARITY_BATCHES = 8
_SECONDS_BETWEEN_SAVES = 30  # under CUDA graphs, an epoch can take less time than its checkpoint
CHECKPOINT_FORMAT = 1
Log = list[dict[str, float]]


class _Objective(nn.Module):
    """The loss as a forward pass, which is all that DistributedDataParallel and torch.compile see."""

    def __init__(self, body: Body, task: Task) -> None:
        super().__init__()
        self.body, self.task = body, task

    def forward(self, features: Tensor, soft_targets: Tensor) -> Tensor:
        return self.body.loss(features, soft_targets, self.task)


class Trainer:
    """Trains one fold's model, from its checkpoint if it has one. Each rank takes part of every batch."""

    def __init__(
        self,
        plan: Plan,
        features: Features,
        fold: int | None,
        folder: Path,
        hardware: Hardware,
        ranks: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.plan, self.fold, self.folder, self.hardware, self.ranks = plan, fold, folder, hardware, ranks
        self.batches = Batches(plan, features, fold, hardware.device)
        self.sizes = plan.batch_sizes(fold)
        if min(self.sizes) < 2 * ranks.size:
            raise UsageError(
                f"Batches of {min(self.sizes)} are too small for {ranks.size} ranks. Raise train.batch_size."
            )
        self._seed(epoch=0)
        self.body: Body = plan.new_body().to(hardware.device)
        if model := plan.starting_model(fold):
            model.pass_on(self.body, (model.info.classes, model.info.task) == (plan.store.classes, plan.task.name))
        can_record = hardware.compiled and features.frames.is_cuda and self.body.is_small and ranks.size == 1
        self.optimizer = Optimizer(self.body, plan.recipe.train, can_record)
        self.log = restore_checkpoint(folder, self.body, self.optimizer)
        objective = ranks.data_parallel(_Objective(self.body, plan.task))
        self._objective = hardware.accelerated(objective)
        self._graphs = StepGraphs() if can_record else None

    def steps(self) -> Iterator[tuple[int, str]]:
        """Train to the end. After each step, yields how many examples it took and how training stands."""
        config, saved, saved_at = self.plan.recipe.train, len(self.log), time.perf_counter()
        between_saves = _SECONDS_BETWEEN_SAVES if self._graphs else 0
        self.body.train()
        if self.log and self.ranks.is_main:
            write_log(self.folder, self.log)  # a kill may have come between the checkpoint and its log
        for epoch in range(len(self.log) + 1, config.epochs + 1):
            began = time.perf_counter()
            loss = yield from self._train_epoch(epoch)
            is_due = epoch == config.epochs or time.perf_counter() - saved_at >= between_saves
            weights = self.body.state_dict().values() if is_due else ()
            if not math.isfinite(loss) or not all(value.isfinite().all() for value in weights):
                kept = f"The checkpoint of epoch {saved} is kept in {self.folder}. " if saved else ""
                raise EscError(
                    f"The loss became NaN or infinite in epoch {epoch}, so training stopped. {kept}"
                    "Try a lower train.learning_rate, or train.precision=fp32, with another --out."
                )
            rate = config.learning_rate * rate_factor(config, (epoch - 0.5) / config.epochs)
            row = {"epoch": epoch, "loss": round(loss, 5), "seconds": round(time.perf_counter() - began, 3)}
            self.log.append(row | {"examples": sum(self.sizes), "learning_rate": float(f"{rate:.4g}")})
            if is_due and self.ranks.is_main:
                save_checkpoint(self.folder, self.body, self.optimizer if epoch < config.epochs else None, self.log)
                saved, saved_at = epoch, time.perf_counter()

    def fit_familiarity(self) -> Familiarity:
        """From augmented examples, so that a class heard through noise or echo is still familiar."""
        self._seed(epoch=self.plan.recipe.train.epochs + 1)
        classes, embeddings, soft_targets = len(self.plan.store.classes), [], []
        for _ in range(max(_FAMILIARITY_BATCHES, classes // 3)):
            features, batch_targets = self.batches.draw(64)
            with torch.no_grad(), self.hardware.autocast():
                embeddings.append(self.body.eval().embed(features).float().cpu())
            soft_targets.append(batch_targets.cpu())
        familiarity = Familiarity(classes, embeddings[0].shape[1])
        familiarity.fit(torch.cat(embeddings), torch.cat(soft_targets))
        return familiarity

    def step(self, size: int, progress: float) -> Tensor:
        """Learn from one batch, and return its loss."""
        own = (size + self.ranks.index) // self.ranks.size
        composition = self.batches.composition(own * self.body.batches_a_step)
        self.optimizer.schedule(progress)
        learn = partial(self._learn, composition, own, size)
        return self._graphs.run(composition, learn) if self._graphs else learn()

    def _learn(self, composition: Composition, own: int, size: int) -> Tensor:
        features, soft_targets = self.batches.draw_for_loss(composition)
        total, parts = features.new_zeros(()), self._parts(size)
        for some, targets in zip(features.tensor_split(parts), soft_targets.tensor_split(parts), strict=True):
            with self.hardware.autocast():
                loss: Tensor = self._objective(some, targets) * (
                    own * self.ranks.size / size * len(some) / len(features)
                )
            loss.backward()
            total += loss.detach()
        self.optimizer.step()
        return total

    def _parts(self, size: int) -> int:
        """In how many forward passes a rank takes its share of a batch. Every rank makes as many, and none is empty."""
        return min(math.ceil(math.ceil(size / self.ranks.size) / self.body.most_at_once), size // self.ranks.size)

    def _train_epoch(self, epoch: int) -> Generator[tuple[int, str], None, float]:
        self._seed(epoch)
        epochs = self.plan.recipe.train.epochs
        status = f"epoch {epoch}/{epochs}" + (f", loss {self.log[-1]['loss']:.3f}" if self.log else "")
        total = torch.zeros((), device=self.hardware.device)  # read once an epoch, so that a GPU never waits
        for step, size in enumerate(self.sizes):
            total += size * self.step(size, (epoch - 1 + (step + 0.5) / len(self.sizes)) / epochs)
            yield size, status
        return float(self.ranks.mean(total)) / sum(self.sizes)

    def _seed(self, epoch: int) -> None:
        """All randomness follows from seed, fold, epoch and rank, so a checkpoint needs no random state."""
        fold = 0 if self.fold is None else self.fold + 1
        sequence = np.random.SeedSequence([self.plan.recipe.seed, fold, epoch, self.ranks.index])
        torch.manual_seed(int(sequence.generate_state(1)[0]))


def save_checkpoint(folder: Path, body: Body, optimizer: Optimizer | None, log: Log) -> None:
    """A finished fold needs no optimiser."""
    state = {"weights": body.state_dict(), "optimizer": optimizer and optimizer.state(), "log": log}
    # Through memory, as torch.save reports a full disk as an obscure RuntimeError.
    torch.save({"format": CHECKPOINT_FORMAT, **state}, buffer := io.BytesIO())
    write_bytes(folder / CHECKPOINT_FILE, buffer.getbuffer())
    write_log(folder, log)


def restore_checkpoint(folder: Path, body: Body, optimizer: Optimizer) -> Log:
    """The log so far: empty where there is no checkpoint."""
    path = folder / CHECKPOINT_FILE
    if not path.exists():
        return []
    try:
        state = torch.load(io.BytesIO(path.read_bytes()), map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, ValueError, pickle.UnpicklingError):
        raise EscError(f"{path} is damaged. Delete it, and the same command trains this fold afresh.") from None
    require_known_format(f"The checkpoint {path}", state["format"], CHECKPOINT_FORMAT)
    body.load_state_dict(state["weights"])
    if state["optimizer"]:
        optimizer.restore(state["optimizer"])
    log: Log = state["log"]
    return log


def write_log(folder: Path, log: Log) -> bool:
    """False where Windows refuses because a spreadsheet has the file open. The next call writes every row."""
    writer = csv.DictWriter(text := io.StringIO(), list(log[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(log)
    try:
        write_text(folder / LOG_FILE, text.getvalue())
    except PermissionError:
        return False
    return True
