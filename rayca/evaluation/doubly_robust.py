"""The doubly robust (AIPW) estimate: a model's value, plus its held-out residuals, weighted to stand for the policy.

It is right if either the model or the weights are. One decision, a trial of many steps and a planned trial differ only
in their weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array
from rayca.evaluation.estimate import Estimate, Influence, effective_count

STUDY = "the study's units"


class Scatter(NamedTuple):
    """What more rows than those at hand say of a residual."""

    variance: Array | float
    skew: float = 0.0
    worth: float = 3.0  # in rows of the trial

    @classmethod
    def of(cls, sample: Array) -> Scatter:
        """The more that outliers rule, the less a few rows say. So it is worth its kurtosis squared."""
        if not (spread := float(sample.std()) if len(sample) else 0.0):
            return cls(0.0)
        standard = (sample - sample.mean()) / spread
        return cls(spread**2, float((standard**3).mean()), float((standard**4).mean() ** 2))


@dataclass(frozen=True, eq=False)
class Residuals:
    """Outcomes less what a model that did not see them predicted."""

    sizes: Array
    centred: Array  # less their mean, which the estimate takes out
    units: Array  # the independent unit that each belongs to, out of `count`
    count: int
    scatter: Scatter

    def weighted(self, parts: Sequence[Array], least: Sequence[float] | None = None) -> Estimate:
        """Return the correction by the sum of some sets of weights, such as one for each of two actions.

        `least` is the smallest sum of squares that each set could have, for a set that has too few rows to show it.
        """
        weights = np.sum(parts, axis=0)
        if not (sizes := np.maximum([part @ part for part in parts], least or 0)).any():
            return Estimate(0.0)
        sizes = sizes.clip(min=1e-100)
        counts = np.array([effective_count(np.bincount(self.units, np.abs(part))) for part in parts])
        freedom = sizes.sum() ** 2 / (sizes**2 / np.maximum(counts - 1, 2)).sum()
        terms, (variance, skew, worth) = weights * self.centred, self.scatter
        # Few rows may happen to agree, so their scatter is pulled towards that of the many.
        expected = weights**2 @ variance if isinstance(variance, np.ndarray) else variance * sizes.sum()
        lacking = max(expected - terms @ terms, 0) * worth / (worth + freedom)
        by_unit = np.bincount(self.units, terms, self.count)
        sources = {STUDY: Influence(by_unit, freedom), object(): Influence(np.sqrt([lacking]), freedom)}
        third = skew * (weights**3).sum() * ((terms @ terms + lacking) / sizes.sum()) ** 1.5
        return Estimate(float(weights @ self.sizes), sources, third)
