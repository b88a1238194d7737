"""Timing whole processes, and recording results."""

import csv
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from esc_cli.parallel import core_count
from esc_cli.runs import Run

RESULTS = Path(__file__).parent / "results"
ESC = Path(sys.executable).with_name("esc")


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float  # peak resident memory
    cores_busy: float
    stdout: str


def measure(*command: object) -> Measured:
    """Through GNU time: a child forked from this process would inherit its peak memory."""
    with tempfile.NamedTemporaryFile("r") as usage:
        began = time.perf_counter()
        words = ["time", "-f", "%M %U %S", "-o", usage.name, *map(str, command)]
        done = subprocess.run(words, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        if done.returncode:
            sys.exit(f"{' '.join(words[5:])} failed:\n{done.stderr}")
        kilobytes, user, system = map(float, usage.read().split())
    return Measured(seconds, kilobytes * 1024 / 1e6, (user + system) / seconds, done.stdout)


def median_of(repeats: int, *command: object) -> Measured:
    return sorted((measure(*command) for _ in range(repeats)), key=lambda run: run.seconds)[repeats // 2]


def hardware(cores: int | None = None) -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = found[1] if (found := re.search(r"model name\s*: (.*)", info)) else platform.processor()
    cores = cores or int(os.environ.get("OMP_NUM_THREADS", core_count()))
    return f"{name}{' with AVX-512 bf16' * ('avx512_bf16' in info)}; {cores} core{'s' * (cores > 1)}"


def machine_of(run: Path) -> str:
    """What a run was trained on, taking a CPU for this machine's."""
    trained_on = str(Run(run).recipe().provenance["hardware"])
    threads = re.match(r"CPU, (\d+)", trained_on)
    if trained_on == "CPU":
        return hardware()
    jobs = int(found[1]) if (found := re.search(r"(\d+) jobs", trained_on)) else 1
    return hardware(max(1, int(threads[1]) // jobs)) if threads else trained_on


def record(name: str, rows: list[dict], keys: int = 1, machine: str | None = None) -> None:
    """Put rows into results/NAME.csv, replacing those that agree in their first `keys` columns."""
    path, columns = RESULTS / f"{name}.csv", [*rows[0], "hardware"]
    stored = list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
    table = {tuple(str(row[key]) for key in columns[:keys]): row for row in stored}
    for row in rows:
        row = {key: float(f"{value:.4g}") if isinstance(value, float) else value for key, value in row.items()}
        table[tuple(str(row[key]) for key in columns[:keys])] = row | {"hardware": machine or hardware()}
        print(*(f"{key}={value}" for key, value in row.items()), flush=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(table.values())
