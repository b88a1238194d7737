"""`esc train --recipe ptfmsan` against the literal fp32 network, in windows a second, on the CPU."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import ESC, hardware, measure, record
from benchmarks.speed.inputs import Inputs
from esc_cli.runs import Run, logged

BATCH = 64
STEPS = 6


def step_seconds(step: Callable[[], object]) -> float:
    times = []
    for _ in range(2 + STEPS):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return statistics.median(times[2:])


def literal_rate() -> float:
    """Forward, backward and SGD on a ready batch: the baseline pays nothing for mixing."""
    import torch

    from esc_cli.models.build import build_body
    from esc_cli.recipe.load import load_recipe
    from esc_cli.recipe.schema import TrainRecipe
    from tests.literal import make_literal

    network = make_literal(build_body(load_recipe(TrainRecipe, "ptfmsan"), 20_000, 50))
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=5e-4, nesterov=True)
    waves, targets = 0.1 * torch.randn(BATCH, 30_225, 1), torch.randn(BATCH, 50).softmax(1)

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(waves), targets).backward()
        optimizer.step()

    return BATCH / step_seconds(step)


def batch_rate(data: Path) -> float:
    from esc_cli.data.store import Store
    from esc_cli.progress import Meter
    from esc_cli.recipe.load import load_recipe
    from esc_cli.recipe.schema import TrainRecipe
    from esc_cli.training.batches import Batches
    from esc_cli.training.features import load_features
    from esc_cli.training.hardware import Resources, choose_hardware
    from esc_cli.training.plan import make_plan

    plan, device = (
        make_plan(load_recipe(TrainRecipe, "ptfmsan"), Store.open(data)),
        choose_hardware(Resources("cpu")).device,
    )
    batches = Batches(plan, load_features(plan, data, device, Meter()), 1, device)
    return BATCH / step_seconds(lambda: batches.draw(BATCH))


def esc_rate(data: Path, *options: object) -> float:
    """From the logs, so making batches is included. The first epoch warms up, and the last may have cores to itself."""
    settings = ["train.epochs=4", f"train.examples_per_epoch={STEPS * BATCH}"]
    with TemporaryDirectory() as run:
        options += ("--data", data, "--device", "cpu", "--out", run, *(f"--set={s}" for s in settings))
        measure(ESC, "train", "--recipe", "ptfmsan", *options)
        return sum(STEPS * BATCH / statistics.mean(logged(log, "seconds")[1:3]) for log in Run(Path(run)).logs())


def in_own_process[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """So that esc's allocator settings and threads are esc's alone."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(inputs: Inputs) -> None:
    data = inputs.prepared(inputs.esc50())
    rates = {"literal, fp32": in_own_process(literal_rate)}
    rates["esc train, one fold"] = esc_rate(data, "--fold", 1)
    two_folds = inputs.prepared(inputs.class_folders(200), folds=2)
    rates["esc train, two folds at once"] = esc_rate(two_folds, "--jobs", 2)  # the default, but for so brief a run
    rates["making batches alone"] = in_own_process(batch_rate, data)
    baseline, precision = rates["literal, fp32"], "bf16" if "bf16" in hardware() else "fp32"
    rows = [
        {"form": k, "esc_precision": precision, "windows_per_second": v, "ratio": v / baseline}
        for k, v in rates.items()
    ]
    record("training_speed", rows, keys=2)
