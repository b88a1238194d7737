"""The device and precision, and the ranks that torchrun started. Without torchrun, a process group has one rank."""

import gc
import importlib
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed, nn

from esc_cli.errors import EscError, UsageError
from esc_cli.memory import keep_freed_memory
from esc_cli.parallel import current_rank

# Before this, BatchNorm's gradients are wrong on MPS for channels-last maps: pytorch/pytorch issue 175189.
_FIRST_TORCH_FOR_MPS = "2.14"
# torch raises plain RuntimeErrors for a CPU on POSIX, a CPU on Windows, and MPS.
_OUT_OF_MEMORY = ("allocate memory", "not enough memory", "out of memory")

_MOST_COMPILED = 256  # each of a table's networks counts, at each size of batch
_TIMEOUT = timedelta(days=7)  # a rank may wait for another's whole cell


@dataclass(frozen=True)
class Resources:
    """How the user wants the machine used. It changes only the rounding of what is learned, so recipes omit it."""

    device: str = "auto"
    jobs: int | None = None  # models at once; None leaves it to `models_at_once`
    compiled: bool = False


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool
    compiled: bool = False
    advice: str | None = None  # why a GPU that is present goes unused

    def autocast(self) -> torch.autocast:
        # Cached casts would be replayed stale by a CUDA graph.
        return torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=not self.compiled)

    def accelerated(self, module: nn.Module) -> Callable[..., Tensor]:
        if not self.compiled:
            return module
        torch._dynamo.config.recompile_limit = _MOST_COMPILED
        return torch.compile(module, dynamic=False)

    def __str__(self) -> str:
        names = {"cpu": f"CPU, {torch.get_num_threads()} thread(s)", "mps": "Apple GPU"}
        name = names.get(self.device.type) or torch.cuda.get_device_name(self.device)
        return f"{name}, {'bf16' if self.bf16 else 'fp32'}"


def choose_hardware(resources: Resources, precision: str = "auto") -> Hardware:
    name, advice = resources.device, None
    if name == "auto":
        obstacles = {kind: _obstacle(kind) for kind in ("cuda", "mps")}
        name = next((kind for kind, obstacle in obstacles.items() if not obstacle and _is_present(kind)), "cpu")
        advice = next(filter(None, obstacles.values()), None)
    elif obstacle := _obstacle(name):
        raise UsageError(obstacle)
    elif not _is_present(name):
        raise UsageError(f"torch finds no {name} device on this machine. Leave --device out to use what there is.")
    device = torch.device(name)
    if name == "cuda":
        torch.cuda.set_device(device := _own_card())
        torch.backends.cudnn.benchmark = True
    if name == "cpu":
        keep_freed_memory()
    bf16 = precision == "bf16" or (precision == "auto" and has_native_bf16(device))
    return Hardware(device, bf16, resources.compiled, advice)


def has_native_bf16(device: torch.device) -> bool:
    """Elsewhere it is emulated, and slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # The first is what the CPU has; the second what torch may use, which ATEN_CPU_CAPABILITY can lower.
    is_usable = torch.cpu._is_avx512_bf16_supported() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return device.type == "cpu" and is_usable


def _is_present(kind: str) -> bool:
    return kind == "cpu" or bool((torch.cuda if kind == "cuda" else torch.backends.mps).is_available())


def _own_card() -> torch.device:
    return torch.device("cuda", current_rank().local_index % torch.cuda.device_count())


def _obstacle(kind: str) -> str | None:
    """Why this torch cannot train on a GPU of that kind that the machine has, and what to do."""
    install = "To train on it, install a build that suits it: https://pytorch.org/get-started/locally/"
    if kind == "mps" and _is_present(kind) and torch.__version__ < _FIRST_TORCH_FOR_MPS:
        return (
            f"torch {torch.__version__} computes wrong gradients on an Apple GPU. To train on it: pip install -U torch"
        )
    if kind == "cuda" and not torch.backends.cuda.is_built() and shutil.which("nvidia-smi"):
        return f"This machine has an NVIDIA driver, but its torch is built for the CPU only. {install}"
    if kind == "cuda" and _is_present(kind) and not _has_kernels(card := _own_card()):
        return f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(card)}. {install}"
    return None


def _has_kernels(card: torch.device) -> bool:
    """Machine code (`sm_80`) runs on later cards of its major version; PTX (`compute_80`) on all later cards."""
    major, minor = torch.cuda.get_device_capability(card)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not builds or any(  # ROCm names its builds otherwise
        (int(own_major), int(own_minor)) <= (major, minor) and (form == "compute" or int(own_major) == major)
        for form, own_major, own_minor in builds
    )


class OutOfMemory(EscError):
    pass


@contextmanager
def naming_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and not any(text in str(error) for text in _OUT_OF_MEMORY):
            raise
        raise OutOfMemory(
            "Training ran out of memory. Use fewer --jobs, "
            "or a lower train.batch_size or augment.crop with another --out."
        ) from None


@dataclass(frozen=True)
class ProcessGroup:
    index: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the main rank writes files and messages."""
        return self.index == 0

    def gather[Result](self, own: Result) -> list[Result]:
        """Waits for every rank."""
        everyone: list[Any] = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(everyone, own)
        return everyone

    def on_main[Result](self, work: Callable[[], Result]) -> Result:
        """The main rank does the work, and every rank gets its result."""
        result: Result = self.gather(work() if self.is_main else None)[0]  # type: ignore[assignment]
        return result

    def mean(self, value: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(value)
        return value / self.size

    def data_parallel(self, module: nn.Module) -> nn.Module:
        return nn.parallel.DistributedDataParallel(module) if self.size > 1 else module


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    rank = current_rank()
    if rank.count == 1:
        yield SINGLE_PROCESS
        return
    # Gloo's threads abort the process if they outlive Python. This module would keep the group alive, as a default
    # argument, if torch imported it later.
    importlib.import_module("torch.distributed.nn")
    try:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=_TIMEOUT)
        yield ProcessGroup(rank.index, rank.count)
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
            raise
        raise EscError(
            f"Another rank stopped, or cannot be reached: {error}\n"
            "Nothing finished is lost: once that is fixed, the same command carries on."
        ) from None
    gc.collect()  # trained networks still hold the group
    distributed.destroy_process_group()
