"""Paired tests and intervals over seeds."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import stats

from rayca.core.types import Array

MAX_EXACT_PAIRS = 20


def wilcoxon(first: Array, second: Array) -> float:
    """Return the two-sided p-value of the signed-rank test, with zeros ranked as Pratt does.

    Up to 20 pairs it is exact even with ties, where scipy would have to list all 2^n signs.
    """
    differences = _differences(first, second)
    if not differences.any():
        return 1.0
    if len(differences) > MAX_EXACT_PAIRS:
        test = stats.wilcoxon(differences, zero_method="pratt", correction=True, method="approx")
        return float(test.pvalue)
    ranks = np.rint(2 * stats.rankdata(np.abs(differences))).astype(int)  # doubled, since tied ranks are halves
    chances = np.ones(1)
    for rank in ranks[differences != 0]:
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    observed = ranks[differences > 0].sum()
    above, below = chances[observed:].sum(), chances[: observed + 1].sum()
    return float(min(1.0, 2 * min(above, below)))


def _differences(first: Array, second: Array) -> Array:
    """Make differences that are equal up to round-off exactly equal, and those near zero zero."""
    differences, tolerance = first - second, 1e-12 * max(np.abs(first).max(), np.abs(second).max())
    sizes = np.sort(np.append(np.abs(differences), 0.0))
    distinct = sizes[np.append(True, np.diff(sizes) > tolerance)]
    return np.sign(differences) * distinct[np.searchsorted(distinct, np.abs(differences), side="right") - 1]


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values adjusted for their number, by Holm's step-down method."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [float(p) for p in np.minimum(adjusted, 1)]


def rank_biserial(first: Array, second: Array) -> float:
    """Return the signed-rank test's effect size: from -1, where `second` wins every pair, to 1."""
    differences = _differences(first, second)
    ranks = stats.rankdata(np.abs(differences))
    return float(np.sign(differences) @ ranks / ranks.sum())


def mean_interval(values: Array, trim: float = 0.0) -> tuple[float, float, float]:
    """Return the mean and its 95% percentile-bootstrap interval. A `trim` of 0.25 gives the interquartile mean."""
    ordered, middle = np.sort(values), slice(int(trim * len(values)), len(values) - int(trim * len(values)))
    low, high = np.quantile(ordered[_resamples(len(values))[:, middle]].mean(axis=1), [0.025, 0.975])
    return float(ordered[middle].mean()), float(low), float(high)


@lru_cache(maxsize=8)
def _resamples(size: int) -> Array:
    return np.sort(np.random.default_rng(0).integers(size, size=(2000, size)), axis=1)


def size_to_reach(sizes: Array, scores: Array, goal: float) -> float | None:
    """Return the size at which a learning curve first reaches a goal, interpolated in log size, or None."""
    reached = np.flatnonzero(scores >= goal)
    if not len(reached) or reached[0] == 0:
        return float(sizes[0]) if len(reached) else None
    pair = slice(reached[0] - 1, reached[0] + 1)
    return float(np.exp(np.interp(goal, scores[pair], np.log(sizes[pair]))))
