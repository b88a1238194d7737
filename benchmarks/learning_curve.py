"""Score the present checkpoint of a long run on fold 1, into results/learning_curve.csv and docs/learning-curve.png.

Usage: python -m benchmarks.learning_curve RUN

Repeat it while the run trains, as a run keeps only its latest checkpoint. It never decides which epoch is kept.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.common import RESULTS, machine_of, record
from esc_cli.evaluation.scoring import training_data
from esc_cli.export.network import WholeModel
from esc_cli.inference.scorer import Vote, pieces_of
from esc_cli.models.build import count_parameters
from esc_cli.plots.canvas import figure, png
from esc_cli.runs import CHECKPOINT_FILE, Run
from esc_cli.runtime import PROBABILITIES
from esc_cli.training.plan import Plan, make_plan
from esc_cli.training.run import uncalibrated_info

QUOTED = {"PTFMSAN's paper": 90.0, "ACDNet": 87.1}


@torch.inference_mode()
def accuracy(plan: Plan, weights: dict) -> float:
    body, store, right = plan.new_body().eval(), plan.store, []
    body.load_state_dict(weights)
    info = uncalibrated_info(plan, 1, count_parameters(body))
    model = WholeModel(plan.frontend, body, info)
    for segment in (segment for segment in store.segments if segment.fold == 1):
        pieces = pieces_of([store.samples(segment, plan.sample_rate, plan.bandwidth_hz)], info)
        windows = torch.from_numpy(np.stack([piece.filled for piece in pieces]))
        vote = Vote(info, model(windows)[PROBABILITIES].numpy())
        right.append(store.classes[vote.result.argmax()] == segment.labels[0])
    return float(np.mean(right))


def draw(name: str) -> None:
    table = pd.read_csv(RESULTS / "learning_curve.csv").query("recipe == @name").sort_values("epoch")
    with figure(8.5, 3.4) as drawn:
        left, right = drawn.subplots(1, 2, sharex=True)
        left.plot(table.epoch, table.loss, "o-")
        left.set(xlabel="epoch", ylabel="training loss", xlim=(0, None))
        right.plot(table.epoch, 100 * table.accuracy, "o-")
        right.set(xlabel="epoch", ylabel="accuracy on fold 1, %")
        for (source, percent), style in zip(QUOTED.items(), ("--", ":"), strict=True):
            right.axhline(percent, color="grey", linestyle=style, label=f"{source}, quoted")
        right.legend(frameon=False, loc="lower right")
        (RESULTS.parents[1] / "docs/learning-curve.png").write_bytes(png(drawn))


def main(run: Run) -> None:
    plan = make_plan(run.recipe(), training_data(run))
    state = torch.load(run.fold_folder(1) / CHECKPOINT_FILE, map_location="cpu")
    row = {"recipe": plan.recipe.name} | {key: state["log"][-1][key] for key in ("epoch", "learning_rate", "loss")}
    record(
        "learning_curve", [row | {"accuracy": accuracy(plan, state["weights"])}], keys=2, machine=machine_of(run.folder)
    )
    draw(plan.recipe.name)


if __name__ == "__main__":
    main(Run(Path(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))))
