"""Choosing the device and precision, and setting the process up to train fast on them."""

import ctypes
import platform
from dataclasses import dataclass

import torch

from esc_cli.errors import UsageError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def __str__(self) -> str:
        names = {"cpu": f"CPU, {torch.get_num_threads()} thread(s)", "mps": "Apple GPU"}
        name = names.get(self.device.type) or torch.cuda.get_device_name(self.device)
        return f"{name}, {'bf16' if self.bf16 else 'fp32'}"


def choose_hardware(device: str = "auto", precision: str = "auto") -> Hardware:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if device == "auto":
        device = next(name for name, present in available.items() if present)
    if not available[device]:
        raise UsageError(f"torch finds no {device} device on this machine. Leave --device out to use what there is.")
    if device == "cuda":
        torch.backends.cudnn.benchmark = True
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # Without these instructions bf16 is emulated, and slower than fp32.
        has_bf16 = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    if device == "cpu":
        _keep_freed_memory()
    return Hardware(torch.device(device), precision == "bf16" or (precision == "auto" and has_bf16))


def _keep_freed_memory() -> None:
    """glibc returns each large tensor to the system, and faulting it back in costs a third of a step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
