"""What a policy earns, from a trial with known chances and no model of the system (after Jiang and Li, 2016)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array, Episodes
from rayca.evaluation.doubly_robust import STUDY, Residuals, Scatter
from rayca.evaluation.estimate import Estimate, effective_count
from rayca.evaluation.splits import units_of
from rayca.protocols.findings import Check

FEWEST_EFFECTIVE = 10
_FOLDS, _BEYOND_CHANCE, _NEGLIGIBLE = 4, 3.5, 0.02


@dataclass(frozen=True, eq=False)
class Measurement:
    estimate: Estimate
    terms: Array  # one for each episode; their mean is the estimate
    weights: Array  # at each episode's end
    clusters: Array

    @property
    def effective(self) -> float:
        """So many episodes of the policy itself would weigh alike."""
        return effective_count(self.weights)

    def check(self) -> Check:
        """The weights have a mean of one if the chances are right, and the trial could always do as the policy does."""
        count, mean = len(self.weights), self.weights.mean()
        enough = min(self.effective, self.clusters.max() + 1) >= FEWEST_EFFECTIVE
        balanced = abs(mean - 1) <= _NEGLIGIBLE + _BEYOND_CHANCE * self.weights.std() / np.sqrt(count)
        detail = f"The trial's {count:,} episodes are worth {self.effective:,.0f} run by the policy itself"
        if not enough:
            detail += f", and {FEWEST_EFFECTIVE} independent ones are needed. It cannot answer"
            detail += "; rayca plan designs a trial that can"
        elif not balanced:
            detail = (
                f"The trial cannot answer: its weights have a mean of {mean:.2f}, and should have 1. "
                "Either it could not do all that this policy does, or its chances are wrong"
            )
        return Check(name="overlap", passed=bool(enough and balanced), detail=detail + ".")


def measured(trial: Episodes, chances: Array, agrees: Array, features: Array, returns: Array) -> Measurement:
    """The first three arrays have a row for each step. `features` serve to guess what is to come, which lowers noise.

    `returns` are some that the policy may well bring: a rare outcome that a trial happens to lack leaves no scatter.
    """
    owner, last, units = trial.episode_of_step, trial.last_steps, units_of(trial)
    strayed = _so_far(trial, ~agrees)
    weights = np.where(strayed > 0, 0, np.exp(_so_far(trial, -np.log(chances)).clip(max=100)))
    to_come = trial.returns[owner] - _so_far(trial, trial.rewards) + trial.rewards
    worth = _guessed(trial, features, to_come, agrees & (strayed == strayed[last][owner]))
    following = np.roll(worth, -1)
    following[last] = 0
    sizes, (variance, skew, rows), length = trial.rewards + following - worth, Scatter.of(returns), trial.lengths.mean()
    residuals = Residuals(
        sizes, sizes, units[owner], units.max() + 1, Scatter(variance / length, skew * length**0.5, rows)
    )
    shares = 1 / len(trial) if trial.weights is None else trial.weights[owner] / trial.weights.sum()
    estimate = Estimate.mean_of(worth[trial.first_steps], STUDY, units, weights=trial.weights)
    estimate += residuals.weighted([weights * shares])
    return Measurement(estimate, worth[trial.first_steps] + np.bincount(owner, weights * sizes), weights[last], units)


def _so_far(episodes: Episodes, values: Array) -> Array:
    """Return running totals, which begin again with each episode."""
    totals = np.cumsum(values, dtype=float)
    return totals - (totals - values)[episodes.first_steps][episodes.episode_of_step]


def _guessed(trial: Episodes, features: Array, to_come: Array, followed: Array) -> Array:
    """Regress on the steps from which the trial followed the policy to the end. No episode guesses for itself."""
    left = 1 - trial.times[:, None] / trial.lengths.max()
    features = np.nan_to_num(features)
    features = ((features - features.mean(axis=0)) / features.std(axis=0).clip(min=1e-9)).clip(-4, 4)
    basis, offset = (
        np.hstack([np.ones_like(left), left, features, left * features]),
        trial.rewards.mean() * left[:, 0] * trial.lengths.mean(),
    )
    # A feature must earn its place over several episodes, and their steps are far from independent.
    penalty = np.diag(np.append([1e-3, 1e-3], np.full(2 * features.shape[1], features.shape[1] * trial.lengths.mean())))
    guesses, fold = offset.copy(), units_of(trial)[trial.episode_of_step] % _FOLDS
    for at in range(_FOLDS):
        rows, wanted = basis[used := followed & (fold != at)], (to_come - offset)[used]
        guesses[fold == at] += basis[fold == at] @ np.linalg.solve(rows.T @ rows + penalty, rows.T @ wanted)
    return guesses
