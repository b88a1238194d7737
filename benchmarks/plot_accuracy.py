"""Draw results/accuracy.csv as docs/accuracy.png: fold 1, the one fold that every recipe and the peer share.

Usage: python -m benchmarks.plot_accuracy
"""

import pandas as pd

from benchmarks.common import RESULTS
from esc_cli.evaluation.intervals import binomial_interval
from esc_cli.plots.canvas import figure, png

CLIPS_A_FOLD = 400
FROM_IMAGENET = ("imagenet", "OpenSoundscape")


def main() -> None:
    table = pd.read_csv(RESULTS / "accuracy.csv").query("recipe not in ('pretrained', 'bundled')")  # from other data
    table["minutes"] = table.seconds / 60 * table.hardware.str.extract(r"(\d+) core")[0].astype(float)
    fold = table[table.fold == 1].dropna(subset="minutes").set_index("recipe")  # a GPU's runs have no core-minutes
    with figure(8.5, 4.2) as drawn:
        axes = drawn.subplots()
        for index, (name, row) in enumerate(fold.iterrows()):
            low, high = binomial_interval(row.accuracy, CLIPS_A_FOLD)
            errors = [[100 * (row.accuracy - low)], [100 * (high - row.accuracy)]]
            style = {"fmt": "s", "color": "grey"} if name == "OpenSoundscape" else {"fmt": "o", "color": f"C{index}"}
            label = f"{name}{', pretrained' * (name in FROM_IMAGENET)}{' (AVX2)' * ('bf16' not in row.hardware)}"
            axes.errorbar(row.minutes, 100 * row.accuracy, errors, capsize=3, label=label, **style)
        axes.set(xlabel="training time, core-minutes", ylabel="accuracy, % (95% interval)", xlim=(0, None))
        axes.set_title("ESC-50 fold 1, 16 kHz Opus copy, last epoch", loc="left")
        drawn.legend(frameon=False, loc="outside right upper")
        axes.grid(alpha=0.25)
        (RESULTS.parents[1] / "docs/accuracy.png").write_bytes(png(drawn))


if __name__ == "__main__":
    main()
