"""Whether measured cells bear out a table's claims, by a paired test on the same clips."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from esc_cli.evaluation.intervals import clustered_variance, effective_groups
from esc_cli.recipe.tables import AblationTable, Claim

LEVEL = 0.05

_POWER = 0.8
_USUAL_DISCORDANCE = 0.15  # share of clips that just one of two similar models gets right


@dataclass(frozen=True)
class Hits:
    right: NDArray[np.float64]  # [seeds, clips], 1 or 0
    groups: NDArray[np.str_]  # each clip's recording


@dataclass(frozen=True)
class Verdict:
    claim: str
    verdict: str  # supported, contradicted or cannot tell; or, untested: not measured, not fair or same run
    difference: float | None = None
    interval: tuple[float, float] | None = None
    p: float | None = None  # after Holm's correction for the table's other claims


def detectable_difference(clips: int) -> float:
    """Between two cells, four times in five. A planning figure: it assumes how often models disagree."""
    normal = NormalDist()
    return (normal.inv_cdf(1 - LEVEL / 2) + normal.inv_cdf(_POWER)) * sqrt(_USUAL_DISCORDANCE / clips)


def judge(
    table: AblationTable, measured: Mapping[tuple[str, str], Hits], withheld: Mapping[Claim, str]
) -> list[Verdict]:
    """`withheld` says why a claim is not to be tested."""
    tests = {}
    for index, claim in enumerate(table.claims):
        pairs = table.pairs(claim)
        if claim not in withheld and all(cell in measured for pair in pairs for cell in pair):
            differences = np.mean([measured[better].right - measured[worse].right for better, worse in pairs], 0)
            tests[index] = paired_test(differences, measured[pairs[0][0]].groups)
    verdicts, p = [Verdict(claim.text, withheld.get(claim, "not measured")) for claim in table.claims], 0.0
    for rank, index in enumerate(sorted(tests, key=lambda index: tests[index][2])):
        difference, interval, own_p = tests[index]
        p = min(1.0, max(p, own_p * (len(table.claims) - rank)))
        verdict = "cannot tell" if p >= LEVEL else "supported" if difference > 0 else "contradicted"
        verdicts[index] = Verdict(table.claims[index].text, verdict, difference, interval, p)
    return verdicts


def paired_test(differences: NDArray[np.float64], groups: NDArray[np.str_]) -> tuple[float, tuple[float, float], float]:
    """Mean of [seeds, clips], its 95% interval and p, by a t-test in which each recording and each seed counts once."""
    seeds, mean = len(differences), float(differences.mean())
    if len(set(groups)) < 2:
        return mean, (-1.0, 1.0), 1.0
    freedom = max(1, effective_groups(groups) - 1)
    by_clip = differences.mean(0)
    variance = by_recordings = clustered_variance(by_clip, groups)
    if seeds > 1:
        by_seeds = float(differences.mean(1).var(ddof=1)) / seeds
        # Both hold the chance that a seed gets a clip right, which must count only once.
        in_both = sum(clustered_variance(own - by_clip, groups) for own in differences) / (seeds * (seeds - 1))
        if by_seeds > in_both:
            variance += by_seeds - in_both
            freedom = max(1, variance**2 / (by_recordings**2 / freedom + by_seeds**2 / (seeds - 1)))  # Satterthwaite
    error = max(1e-12, sqrt(variance))
    margin = float(stdtrit(freedom, 1 - LEVEL / 2)) * error
    return mean, (max(-1, mean - margin), min(1, mean + margin)), float(2 * stdtr(freedom, -abs(mean) / error))
