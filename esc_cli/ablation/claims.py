"""Whether measured cells bear out a table's claims, by a paired test on the same clips."""

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray
from scipy.stats import t

from esc_cli.recipe.tables import AblationTable

LEVEL = 0.05

_POWER = 0.8
_USUAL_DISCORDANCE = 0.15  # share of clips that just one of two similar models gets right


@dataclass(frozen=True)
class Hits:
    """For each test clip, the share of seeds that got it right."""

    right: NDArray[np.float64]
    groups: NDArray[np.str_]


@dataclass(frozen=True)
class Verdict:
    claim: str
    verdict: str  # supported, contradicted, cannot tell, or not measured
    difference: float | None = None
    interval: tuple[float, float] | None = None
    p: float | None = None  # after Holm's correction for the table's other claims


def detectable_difference(clips: int) -> float:
    """Between two cells, four times in five. A planning figure: it assumes how often models disagree."""
    normal = NormalDist()
    return (normal.inv_cdf(1 - LEVEL / 2) + normal.inv_cdf(_POWER)) * sqrt(_USUAL_DISCORDANCE / clips)


def judge(table: AblationTable, measured: dict[tuple[str, str], Hits]) -> list[Verdict]:
    tests = {}
    for index, claim in enumerate(table.claims):
        pairs = table.pairs(claim)
        if all(cell in measured for pair in pairs for cell in pair):
            differences = np.mean([measured[better].right - measured[worse].right for better, worse in pairs], 0)
            tests[index] = paired_test(differences, measured[pairs[0][0]].groups)
    verdicts, p = [Verdict(claim.text, "not measured") for claim in table.claims], 0.0
    for rank, index in enumerate(sorted(tests, key=lambda index: tests[index][2])):
        difference, interval, own_p = tests[index]
        p = min(1.0, max(p, own_p * (len(table.claims) - rank)))
        verdict = "cannot tell" if p >= LEVEL else "supported" if difference > 0 else "contradicted"
        verdicts[index] = Verdict(table.claims[index].text, verdict, difference, interval, p)
    return verdicts


def paired_test(differences: NDArray[np.float64], groups: NDArray[np.str_]) -> tuple[float, tuple[float, float], float]:
    """Mean difference, its 95% interval and p, by a t-test in which each recording counts once."""
    mean = float(differences.mean())
    residuals = np.bincount(np.unique(groups, return_inverse=True)[1], differences - mean)
    freedom = len(residuals) - 1
    if freedom < 1:
        return mean, (-1.0, 1.0), 1.0
    error = max(1e-12, sqrt(float(residuals @ residuals) * len(residuals) / freedom) / len(differences))
    margin = float(t.ppf(1 - LEVEL / 2, freedom)) * error
    return mean, (mean - margin, mean + margin), float(2 * t.sf(abs(mean) / error, freedom))
