"""The ranks that torchrun started. Without torchrun a team has one member, and all of this is a plain call."""

import gc
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from esc_cli.errors import EscError
from esc_cli.parallel import current_rank

Result = TypeVar("Result")

_PATIENCE = timedelta(days=7)  # a rank may wait for another's whole cell


@dataclass(frozen=True)
class Team:
    index: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes and speaks."""
        return self.index == 0

    def gather(self, own: Result) -> list[Result]:
        """Waits for every member."""
        everyone: list[Any] = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(everyone, own)
        return everyone

    def by_leader(self, work: Callable[[], Result]) -> Result:
        """The leader does the work, and every member gets its result."""
        result: Result = self.gather(work() if self.leads else None)[0]  # type: ignore[assignment]
        return result

    def mean(self, value: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(value)
        return value / self.size

    def sharing_gradients(self, module: nn.Module) -> nn.Module:
        return nn.parallel.DistributedDataParallel(module) if self.size > 1 else module


ALONE = Team()


@contextmanager
def join_team() -> Iterator[Team]:
    rank = current_rank()
    if rank.count == 1:
        yield ALONE
        return
    # Gloo's threads abort the process if they outlive Python. This module would keep the group alive, as a default
    # argument, if torch imported it later.
    importlib.import_module("torch.distributed.nn")
    try:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=_PATIENCE)
        yield Team(rank.index, rank.count)
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
            raise
        raise EscError(
            f"Another rank stopped, or cannot be reached: {error}\n"
            "Nothing finished is lost: once that is mended, the same command carries on."
        ) from None
    gc.collect()  # trained networks still hold the group
    distributed.destroy_process_group()
