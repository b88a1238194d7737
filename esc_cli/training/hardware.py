"""Choosing the device and precision, and setting the process up to train fast on them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from esc_cli.errors import EscError, UsageError
from esc_cli.memory import keep_freed_memory
from esc_cli.parallel import current_rank


@dataclass(frozen=True)
class Resources:
    """How the user wants the machine used. None of it changes what is learned, so recipes leave it out."""

    device: str = "auto"
    jobs: int = 1  # models at once
    compiled: bool = False


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool
    compiled: bool = False

    def autocast(self) -> torch.autocast:
        # Cached casts would be replayed stale by a CUDA graph.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=not self.compiled)

    def accelerated(self, module: nn.Module) -> Callable[..., Tensor]:
        """These networks' kernels are so small that, on a GPU, launching them is the cost; CUDA graphs remove it."""
        if not self.compiled:
            return module
        torch.compiler.reset()  # each fold's network would otherwise count against the limit on recompiling
        return torch.compile(module, mode="reduce-overhead" if self.device.type == "cuda" else None, dynamic=False)

    def __str__(self) -> str:
        names = {"cpu": f"CPU, {torch.get_num_threads()} thread(s)", "mps": "Apple GPU"}
        name = names.get(self.device.type) or torch.cuda.get_device_name(self.device)
        return f"{name}, {'bf16' if self.bf16 else 'fp32'}"


def choose_hardware(resources: Resources, precision: str = "auto") -> Hardware:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    name = (
        next(name for name, present in available.items() if present) if resources.device == "auto" else resources.device
    )
    if not available[name]:
        raise UsageError(f"torch finds no {name} device on this machine. Leave --device out to use what there is.")
    device = torch.device(name)
    if name == "cuda":
        torch.cuda.set_device(device := torch.device(name, current_rank().local_index % torch.cuda.device_count()))
        torch.backends.cudnn.benchmark = True
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # Without these instructions bf16 is emulated, and slower than fp32.
        has_bf16 = name == "cpu" and torch.cpu._is_avx512_bf16_supported()
    if name == "cpu":
        keep_freed_memory()
    return Hardware(device, precision == "bf16" or (precision == "auto" and has_bf16), resources.compiled)


@contextmanager
def naming_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "allocate memory" not in str(error):
            raise
        raise EscError(
            "Training ran out of memory. Use fewer --jobs, "
            "or a lower train.batch_size or augment.crop with another --out."
        ) from None
