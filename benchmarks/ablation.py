"""Record the finished cells of ablations in results/ablation.csv, and their claims in results/claims.csv.

Usage: python -m benchmarks.ablation DATA SEEDS TABLE...

Run it where `esc ablate --table TABLE --seeds SEEDS` was run. A cell's seconds are its median epoch's, times
one seed's epochs, so that other work on the machine counts for little.
"""

import json
import sys
from pathlib import Path

import pandas as pd

from benchmarks.common import ESC, machine_of, measure, record


def main(data: str, seeds: int, table: str) -> None:
    words = ["--table", table, "--data", data, "--seeds", str(seeds), "--dry-run", "--format", "json"]
    result, budget = json.loads(measure(ESC, "ablate", *words).stdout), {"table": table, "seeds": seeds}
    for cell in (cell for cell in result["cells"] if cell["status"] == "done"):
        run = Path(cell["runs"][0])
        epochs = pd.concat(
            pd.read_csv(log) for each in cell["runs"] for log in Path(each).glob("fold*/log.csv")
        ).seconds
        low, high = cell["interval"]
        row = budget | {key: cell[key] for key in ("row", "column", "accuracy")} | {"low": low, "high": high}
        row["by_seed"] = " ".join(f"{accuracy:.4g}" for accuracy in cell["seed_accuracies"])
        record(
            "ablation",
            [row | {"seconds": round(epochs.median() * len(epochs) / seeds)}],
            keys=4,
            machine=machine_of(run),
        )
    for claim in (claim for claim in result["claims"] if claim["interval"]):
        low, high = claim.pop("interval")
        record("claims", [{**budget, **claim, "low": low, "high": high}], keys=3, machine=machine_of(run))


if __name__ == "__main__":
    for name in sys.argv[3:] or sys.exit(__doc__):
        main(sys.argv[1], int(sys.argv[2]), name)
