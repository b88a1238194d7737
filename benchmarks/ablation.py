"""Record the finished cells of ablations in results/ablation.csv, and their claims in results/claims.csv.

Usage: python -m benchmarks.ablation DATA TABLE...

Run it where `esc ablate --table TABLE` was run. A cell's seconds are its median epoch's, times its epochs, so that
other work on the machine counts for little.
"""

import json
import sys
from pathlib import Path

import pandas as pd

from benchmarks.common import ESC, machine_of, measure, record


def main(data: str, table: str) -> None:
    result = json.loads(
        measure(ESC, "ablate", "--table", table, "--data", data, "--dry-run", "--format", "json").stdout
    )
    for cell in (cell for cell in result["cells"] if cell["status"] == "done"):
        run = Path(cell["runs"][0])
        epochs = pd.concat(map(pd.read_csv, run.glob("fold*/log.csv"))).seconds
        low, high = cell["interval"]
        row = {"table": table, **{key: cell[key] for key in ("row", "column", "accuracy")}, "low": low, "high": high}
        record("ablation", [row | {"seconds": round(epochs.median() * len(epochs))}], keys=3, machine=machine_of(run))
    for claim in (claim for claim in result["claims"] if claim["interval"]):
        low, high = claim.pop("interval")
        record("claims", [{"table": table, **claim, "low": low, "high": high}], keys=2, machine=machine_of(run))


if __name__ == "__main__":
    for name in sys.argv[2:] or sys.exit(__doc__):
        main(sys.argv[1], name)
