"""Uncertainty where clips come in groups, such as recordings or sites, that tend to be right or wrong together."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, gammaincinv, ndtri, stdtrit

Interval = tuple[float, float]
Groups = NDArray[np.str_]  # each clip's

_TAIL = 0.025


def effective_groups(groups: Groups) -> float:
    """Kish's effective number: fewer than there are, where their sizes differ."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def clustered_variance(values: NDArray[np.bool_ | np.float64], groups: Groups) -> float:
    """The cluster-robust (CR2) variance of the mean, from two groups or more. Equal groups give the factor G/(G−1)."""
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    residuals = np.bincount(members, values - values.mean()) / len(values)
    return float((residuals**2 / (1 - sizes / len(values))).sum())


def binomial_interval(share: float, count: float) -> Interval:
    """Clopper and Pearson's 95% interval. SciPy's `binomtest` has it too, but only for whole counts."""
    right, wrong = share * count, (1 - share) * count
    low = betaincinv(right, wrong + 1, _TAIL) if right else 0
    return float(low), float(betaincinv(right + 1, wrong, 1 - _TAIL) if wrong else 1)


def poisson_interval(count: int) -> Interval:
    """Garwood's 95% interval."""
    return float(gammaincinv(count, _TAIL) if count else 0), float(gammaincinv(count + 1, 1 - _TAIL))


def proportion_interval(right: NDArray[np.bool_ | np.float64], groups: Groups) -> Interval:
    """Korn and Graubard's 95% interval: the binomial one, for as many independent clips as these are worth."""
    share, count = float(right.mean()), effective_groups(groups)
    if count > 1 and 0 < share < 1:
        by_design_effect = share * (1 - share) / max(clustered_variance(right, groups), 1e-12)
        # A few groups may agree by chance, and so hide the kind of group in which the model fails.
        clips = min(len(right), by_design_effect, count**2)
        count = max(count, clips * (ndtri(_TAIL) / stdtrit(max(1, count - 1), _TAIL)) ** 2)
    return binomial_interval(share, count)
