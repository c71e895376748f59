"""Bayesian linear regression under horseshoe priors, by expectation propagation. It draws nothing."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from rayca.core.types import Array

NORMAL = -1
"""The group of a coefficient whose prior is normal."""

_SPREADS = np.geomspace(1e-4, 100, 40)  # of one coefficient, in units of its typical size
_GROUP_SPREADS = np.geomspace(1e-3, 10, 20)
_DAMPING = 0.5


def _half_cauchy(grid: Array) -> Array:
    """Return the chances of the points of a geometric grid."""
    chances = grid / (1 + grid**2)
    return chances / chances.sum(axis=-1, keepdims=True)


_SPREAD_GIVEN_GROUP = _half_cauchy(_SPREADS / _GROUP_SPREADS[:, None])


@dataclass
class Horseshoe:
    """Most coefficients are next to nothing, and a few may be large. Each group learns how many from its members.

    It keeps a normal stand-in for each prior, so a second call with similar data starts near its answer.
    """

    typical: Array
    groups: Array

    def __post_init__(self) -> None:
        self._precision, self._shift = np.ones(len(self.typical)), np.zeros(len(self.typical))

    def posterior(self, gram: Array, moment: Array, sweeps: int = 8) -> tuple[Array, Array]:
        """Return the mean and the covariance, given X'WX and X'Wy, where W is the precision of each row."""
        scales = np.outer(self.typical, self.typical)
        gram, moment = gram * scales, moment * self.typical
        for sweep in range(sweeps + 1):
            covariance = np.linalg.inv(gram + np.diag(self._precision))
            mean = covariance @ (moment + self._shift)
            if sweep < sweeps:
                self._refine(mean, np.diag(covariance))
        return mean * self.typical, covariance * scales

    def _refine(self, mean: Array, variance: Array) -> None:
        # What the data and the other priors say of each coefficient, without its own prior.
        precision = np.maximum(1 / variance - self._precision, 1e-12)[:, None]
        shift = (mean / variance - self._shift)[:, None]
        variances = 1 / (precision + _SPREADS**-2)
        evidence = special.softmax(0.5 * (shift**2 * variances - np.log1p(precision * _SPREADS**2)), axis=1)
        fits = np.log(evidence @ _SPREAD_GIVEN_GROUP.T)
        of_others = (self.groups[:, None] == self.groups) @ fits - fits + np.log(_half_cauchy(_GROUP_SPREADS))
        chances = evidence * (special.softmax(of_others, axis=1) @ _SPREAD_GIVEN_GROUP)
        chances /= chances.sum(axis=1, keepdims=True)
        wanted = (chances * shift * variances).sum(axis=1)
        spread = (chances * (variances + (shift * variances - wanted[:, None]) ** 2)).sum(axis=1)
        own = np.maximum(1 / spread - precision[:, 0], 1e-3 * precision[:, 0].clip(max=1) + 1e-4)
        step = _DAMPING * (self.groups != NORMAL)
        self._shift += step * (wanted * (own + precision[:, 0]) - shift[:, 0] - self._shift)
        self._precision += step * (own - self._precision)
