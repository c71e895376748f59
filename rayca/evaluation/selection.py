"""Choosing among candidates, on data that did not make them, and what the choice does to the winner's value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Rng
from rayca.evaluation.doubly_robust import STUDY
from rayca.evaluation.estimate import Estimate, covariance

_SHARES = np.linspace(0, 1, 201)[1:-1:2]
_DRAWS = 4000


class Selected(NamedTuple):
    winner: int
    luck: float  # by how much choosing flatters the winner's estimate


def select(by_model: Array, by_trial: Sequence[Estimate], rng: Rng) -> Selected:
    """Choose the highest value, with the model as a prior that the trial can overrule.

    The trial's corrections to the model count as far as their differences exceed their own noise (empirical Bayes).
    """
    corrections, spread = np.array([each.mean for each in by_trial]) - by_model, covariance(by_trial)
    contrasts = np.eye(len(by_model))[1:] - np.eye(len(by_model))[:1]
    variances, directions = np.linalg.eigh(contrasts @ spread @ contrasts.T)
    noisy = variances > 1e-9 * variances.max(initial=0)
    squares = ((contrasts @ corrections) @ directions[:, noisy]) ** 2 @ (1 / variances[noisy])
    evidence = (noisy.sum() * np.log(1 - _SHARES) + _SHARES * squares) / 2
    share = np.average(_SHARES, weights=np.exp(evidence - evidence.max())) if noisy.any() else 1.0
    # Only what the study's units did can have been lucky, and not the allowances for what they left open.
    happened = covariance([Estimate(0, {STUDY: it.sources[STUDY]} if STUDY in it.sources else {}) for it in by_trial])
    noise = rng.multivariate_normal(0 * corrections, happened, _DRAWS, check_valid="ignore", method="eigh")
    noise = np.vstack([noise, -noise])
    winners = (by_model + share * (share * corrections + noise)).argmax(axis=1)
    return Selected(int((by_model + share * corrections).argmax()), noise[np.arange(len(noise)), winners].mean())


def unsettled(estimate: Estimate, share: float) -> Estimate:
    """Allow for the share of decisions in which a policy that is found again without a fold does otherwise.

    There each fold was steered by the others' luck, which doubles the variance and does not show in the residuals.
    """
    return estimate + Estimate.allowance(estimate.error * np.sqrt(share))
