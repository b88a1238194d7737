"""Training steps of `quick` with Muon against AdamW, in CPU time, with torch held to AVX2 as on most laptops."""

import os
import time
from pathlib import Path
from unittest.mock import patch

from benchmarks.common import hardware, record
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.training import in_own_process

WITHOUT_BF16 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "OMP_NUM_THREADS": "1"}
WARM_UP_STEPS, STEPS = 2, 36


def step_seconds(data: Path) -> dict[str, float]:
    """Making batches is included. The two take turns, so that other work on the machine slows both alike."""
    from esc_cli.data.store import Store
    from esc_cli.progress import Meter
    from esc_cli.recipe.load import load_recipe
    from esc_cli.recipe.schema import TrainRecipe
    from esc_cli.training.features import load_features
    from esc_cli.training.hardware import Resources, choose_hardware
    from esc_cli.training.loop import Trainer
    from esc_cli.training.plan import make_plan

    cpu, trainers = choose_hardware(Resources("cpu")), {}
    for name in ("adamw", "muon"):
        plan = make_plan(load_recipe(TrainRecipe, "quick", {}, [f"train.optimizer={name}"]), Store.open(data))
        trainers[name] = Trainer(plan, load_features(plan, data, cpu.device, Meter()), 1, data / "unwritten", cpu)
    seconds = dict.fromkeys(trainers, 0.0)
    for step in range(-WARM_UP_STEPS, STEPS):
        for name, trainer in trainers.items():
            began = time.process_time()
            trainer.step(trainer.plan.recipe.train.batch_size, 0.5)
            if step >= 0:
                seconds[name] += (time.process_time() - began) / STEPS
    return seconds


def main(inputs: Inputs) -> None:
    compare(inputs.prepared(inputs.class_folders(200)))


def compare(data: Path) -> None:
    with patch.dict(os.environ, WITHOUT_BF16):
        seconds = in_own_process(step_seconds, data)
    rows = [{"optimizer": k, "cpu_seconds_a_step": v, "ratio": v / seconds["adamw"]} for k, v in seconds.items()]
    record("muon_speed", rows, machine=f"{hardware(1)}; held to AVX2")
