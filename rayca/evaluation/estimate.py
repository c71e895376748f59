"""A number with its uncertainty, and the one way in which that becomes an interval."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special

from rayca.core.types import Array
from rayca.protocols.findings import Value


class Influence(NamedTuple):
    """How far each of some independent units moved an estimate. Their squares add up to its variance."""

    by_unit: Array
    freedom: float = np.inf  # the degrees of freedom of that variance

    @property
    def variance(self) -> float:
        return float(self.by_unit @ self.by_unit)


@dataclass(frozen=True, eq=False)
class Estimate:
    """Two estimates that name one source share its units, so what they have in common cancels in their difference."""

    mean: float
    sources: Mapping[Hashable, Influence] = field(default_factory=dict)
    third_moment: float = 0.0  # of the estimate's error

    @classmethod
    def mean_of(
        cls, values: Array, source: Hashable, units: Array | None = None, count: int = 0, weights: Array | None = None
    ) -> Estimate:
        """Return a mean with Student's interval. `units` numbers each value's cluster, out of `count` in the source."""
        units = np.arange(len(values)) if units is None else units
        mean, freedom = float(np.average(values, weights=weights)), float(np.count_nonzero(np.bincount(units)) - 1)
        shares = 1 / len(values) if weights is None else weights / weights.sum()
        if weights is not None:
            freedom = max(effective_count(np.bincount(units, weights)) - 1, min(freedom, 1))
        totals = np.bincount(units, shares * (values - mean), count)
        return cls(mean, {source: Influence(totals * np.sqrt(1 + 1 / max(freedom, 1)), freedom)})

    @classmethod
    def allowance(cls, size: float, source: Hashable | None = None) -> Estimate:
        """Return zero, give or take `size`. With no source named, the error is independent of every other."""
        return cls(0.0, {object() if source is None else source: Influence(np.array([size]))})

    def __add__(self, other: Estimate | float) -> Estimate:
        other = other if isinstance(other, Estimate) else Estimate(other)
        sources = dict(self.sources)
        for name, theirs in other.sources.items():
            ours = sources.get(name, Influence(np.zeros(len(theirs.by_unit))))
            sources[name] = Influence(ours.by_unit + theirs.by_unit, min(ours.freedom, theirs.freedom))
        return Estimate(self.mean + other.mean, sources, self.third_moment + other.third_moment)

    def __mul__(self, times: float) -> Estimate:
        sources = {name: Influence(times * each.by_unit, each.freedom) for name, each in self.sources.items()}
        return Estimate(times * self.mean, sources, times**3 * self.third_moment)

    def __sub__(self, other: Estimate | float) -> Estimate:
        return self + other * -1

    @property
    def error(self) -> float:
        """The standard error."""
        return float(np.sqrt(sum(each.variance for each in self.sources.values())))

    @property
    def freedom(self) -> float:
        """The sources' degrees of freedom, joined as Welch and Satterthwaite do."""
        shares = [(each.variance / self.error**2, each.freedom) for each in self.sources.values() if each.variance]
        spread = sum(share**2 / max(freedom, 1) for share, freedom in shares)
        return 1 / spread if spread else np.inf

    def margins(self, level: float) -> tuple[float, float]:
        """Return how far the interval reaches down and up.

        A sample that lacks the rare large values has a low mean and a small error together, so the interval reaches
        further on the side of the skew (Hall, 1992).
        """
        tail, error = (1 + level) / 2, self.error
        skew = self.third_moment / error**3 if error**3 else 0.0
        further = np.clip([-skew, skew], 0, 1) * (2 * special.ndtri(tail) ** 2 + 1) / 6
        down, up = (special.stdtrit(self.freedom, tail) + further) * error
        return float(down), float(up)

    def value(self, level: float) -> Value:
        down, up = self.margins(level)
        return Value(estimate=self.mean + 0.0, low=self.mean - down + 0.0, high=self.mean + up + 0.0)

    def among(self, possible: tuple[float, float], level: float) -> Value:
        """Noise can carry a corrected estimate just past what is possible. It is then stated at that edge."""
        value, nearest = self.value(level), float(np.clip(self.mean, *possible))
        low, high = value.limits or (nearest, nearest)
        return value.but(estimate=nearest) if low <= nearest <= high else value

    def clearly_positive(self, chance: float) -> bool:
        """Whether luck alone would show so much with less than this chance."""
        return self.mean > self.margins(1 - 2 * chance)[0]

    def clearly_not_zero(self, chance: float) -> bool:
        return self.clearly_positive(chance / 2) or (self * -1).clearly_positive(chance / 2)


def effective_count(weights: Array) -> float:
    """Return how many equal weights would scatter as these do (Kish)."""
    return float(weights.sum() ** 2 / max(weights @ weights, 1e-300))


def ratio(top: Estimate, bottom: Estimate, level: float, most: float) -> Value:
    """Return Fieller's interval, which is all of `-most` to `most` where the divisor may be zero."""
    (of_top, shared), (_, of_bottom) = covariance([top, bottom]) * special.stdtrit(top.freedom, (1 + level) / 2) ** 2
    square, middle = bottom.mean**2 - of_bottom, top.mean * bottom.mean - shared
    half = np.sqrt(max(middle**2 - square * (top.mean**2 - of_top), 0))
    ends = [(middle - half) / square, (middle + half) / square] if square > 0 else [-most, most]
    estimate, low, high = np.clip([top.mean / (bottom.mean or np.inf), *ends], -most, most)
    return Value(estimate=estimate, low=low, high=high)


def average(estimates: Sequence[Estimate]) -> Estimate:
    return sum(estimates, Estimate(0.0)) * (1 / len(estimates))


def covariance(estimates: Sequence[Estimate]) -> Array:
    found = np.zeros((len(estimates), len(estimates)))
    for name in dict.fromkeys(name for each in estimates for name in each.sources):
        having = [at for at, each in enumerate(estimates) if name in each.sources]
        influences = np.array([estimates[at].sources[name].by_unit for at in having])
        found[np.ix_(having, having)] += influences @ influences.T
    return found


def unseen_chance(count: int, level: float) -> float:
    """Return the chance that something may yet have, which never happened in so many independent tries."""
    return 1 - ((1 - level) / 2) ** (1 / count)
