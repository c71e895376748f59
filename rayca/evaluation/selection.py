"""Choosing among candidates, on data that did not make them, and allowing for a choice that is unsettled."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rayca.core.types import Array
from rayca.evaluation.estimate import Estimate, average, covariance

_SHARES = np.linspace(0, 1, 201)[1:-1:2]
_REFUTED = 0.005  # with some ten candidates, luck then overrules a right model once in twenty at most
_BEATEN = 0.1  # a regression can be short-sighted, so it takes little to overrule it


def select(by_model: Array, corrected: Sequence[Estimate]) -> int:
    """Return the position of the highest value, with the model as a prior that the trial can overrule.

    The trial's corrections to the model count as far as their differences exceed their own noise (empirical Bayes).
    Each value is taken a standard deviation lower, or one that the trial says little of would often win by luck.
    Where the trial refutes what the model says of the leader and another, the trial alone decides between them.
    """
    corrections = np.array([each.mean for each in corrected]) - by_model
    contrasts = np.eye(len(by_model))[1:] - np.eye(len(by_model))[:1]
    variances, directions = np.linalg.eigh(contrasts @ covariance(corrected) @ contrasts.T)
    noisy = variances > 1e-9 * variances.max(initial=0)
    squares = ((contrasts @ corrections) @ directions[:, noisy]) ** 2 @ (1 / variances[noisy])
    evidence = (noisy.sum() * np.log(1 - _SHARES) + _SHARES * squares) / 2
    share = np.average(_SHARES, weights=np.exp(evidence - evidence.max())) if noisy.any() else 1.0
    usual = average(corrected)
    doubts = np.sqrt(share) * np.array([(each - usual).error for each in corrected])
    leader = int((by_model + share * corrections - doubts).argmax())
    refuting = [
        at
        for at, each in enumerate(corrected)
        if (each - corrected[leader] - (by_model[at] - by_model[leader])).clearly_positive(_REFUTED)
    ]
    return max([leader, *refuting], key=lambda at: corrected[at].mean)


def drawn_in(by_fold: Array) -> Array:
    """Shrink the models' values of the fixed actions, (actions, folds), to their mean, as James and Stein do.

    The trial shows little of each of many actions, so the one that looks best is mostly lucky. The folds show how much.
    """
    count, folds = by_fold.shape
    if count <= 3:
        return by_fold
    usual = by_fold.mean(axis=0)
    apart = by_fold - usual
    if not apart.mean(axis=1).any():
        return by_fold
    noise = (folds - 1) * apart.var(axis=1).sum() / (count - 1)  # by the jackknife
    return usual + apart * max(0, 1 - (count - 3) * noise / (apart.mean(axis=1) ** 2).sum())


def outpredicts(leads: Array) -> bool:
    """Whether a regression on the trial alone predicts held-out rewards better than the model does."""
    return Estimate.mean_of(leads, "the episodes").clearly_positive(_REFUTED)


def unless_beaten(favourite: int, corrected: Sequence[Estimate]) -> int:
    """A model that was outpredicted is no prior. The regression's policy is taken, unless the trial shows a better."""
    ahead = [at for at, each in enumerate(corrected) if (each - corrected[favourite]).clearly_positive(_BEATEN)]
    return max([favourite, *ahead], key=lambda at: corrected[at].mean)


def unsettled(estimate: Estimate, share: float) -> Estimate:
    """Allow for the share of decisions in which a policy that is found again without a fold does otherwise.

    There each fold was steered by the others' luck, which doubles the variance and does not show in the residuals.
    """
    return estimate + Estimate.allowance(estimate.error * np.sqrt(share))
