"""What a cell costs, before it is trained."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from esc_cli.models.build import count_parameters
from esc_cli.models.frontends import frame_count
from esc_cli.progress import Meter
from esc_cli.training.features import load_features
from esc_cli.training.hardware import Hardware, naming_lack_of_memory
from esc_cli.training.loop import Trainer
from esc_cli.training.plan import Plan

_WARM_UP_STEPS, _TIMED_STEPS = 2, 2


@dataclass(frozen=True)
class Size:
    parameters: int
    multiply_adds: int  # of the body, for one window


def size_of(plan: Plan) -> Size:
    body = plan.new_body().eval().requires_grad_(False)
    features = torch.ones(1, frame_count(plan.frontend, plan.recipe.audio.window), plan.frontend.bands)
    with FlopCounterMode(display=False) as counter:
        body(features)
    return Size(count_parameters(body), counter.get_total_flops() // 2)


def seconds_per_example(plans: list[Plan], sizes: list[Size], hardware: Hardware, scratch: Path) -> list[float]:
    """Time real steps of the cheapest and the costliest, and place the rest between them by multiply-adds."""
    by_work = {size.multiply_adds: plan for size, plan in zip(sizes, plans, strict=True)}
    ends = sorted({min(by_work), max(by_work)})
    timed = [_time_steps(by_work[work], hardware, scratch) for work in ends]
    return [float(np.interp(size.multiply_adds, ends, timed)) for size in sizes]


@naming_lack_of_memory()
def _time_steps(plan: Plan, hardware: Hardware, scratch: Path) -> float:
    trainer = Trainer(plan, load_features(plan, scratch, hardware.device, Meter()), None, scratch, hardware)
    times = []
    for _ in range(_WARM_UP_STEPS + _TIMED_STEPS):
        began = time.perf_counter()
        float(trainer.step(trainer.sizes[0], progress=0.99))  # reading the loss waits for a GPU
        times.append(time.perf_counter() - began)
    return min(times[_WARM_UP_STEPS:]) / trainer.sizes[0]
