"""An ablation table as grouped bars, after the paper's Figures 10 to 13."""

from dataclasses import dataclass
from typing import Any

from esc_cli.plots.canvas import caption, figure, png


@dataclass(frozen=True)
class Bar:
    group: str
    series: str
    accuracy: float | None
    interval: tuple[float, float] | None
    quoted: float | None
    is_fair: bool


def draw_bars(title: str, bars: list[Bar]) -> bytes:
    groups, series = (list(dict.fromkeys(getattr(bar, name) for bar in bars)) for name in ("group", "series"))
    width = 0.8 / len(series)
    with figure(min(20, 4.5 + 0.4 * len(bars)), 4.5) as drawn:
        axes, quoted = drawn.subplots(), []
        legend: dict[str, Any] = {}
        for bar in bars:
            place = groups.index(bar.group) - 0.4 + width * (series.index(bar.series) + 0.5)
            if bar.accuracy is not None and bar.interval:
                reach = [[100 * abs(end - bar.accuracy)] for end in bar.interval]
                colour = f"C{series.index(bar.series)}"
                legend[caption(bar.series)] = axes.bar(
                    place, 100 * bar.accuracy, width, yerr=reach, color=colour, capsize=2
                )
                if not bar.is_fair:
                    axes.text(place, 3, "not fair", rotation=90, ha="center", backgroundcolor="white")
            if bar.quoted is not None:
                quoted.append((place, 100 * bar.quoted))
        if quoted:
            (legend["the paper's figure (quoted)"],) = axes.plot(
                *zip(*quoted, strict=True), "kD", markersize=4, fillstyle="none"
            )
        tilt = {"rotation": 40, "ha": "right"} if len(groups) > 3 else {}
        axes.set_xticks(range(len(groups)), [caption(group, 40) for group in groups], **tilt)  # type: ignore[arg-type]
        axes.set(ylabel="accuracy, % (95% interval)", ylim=(0, 100), title=caption(title, 90))
        drawn.legend([*legend.values()], [*legend], loc="outside lower center", ncols=4, frameon=False)
        return png(drawn)
