"""Values that rest on randomisation alone: the model's mean, corrected by its held-out errors in the trial."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from rayca.core.projection import Projection
from rayca.core.types import Array
from rayca.methods.effects.cases import Cases
from rayca.protocols.findings import Value

Aim = Sequence[tuple[Array | int, Array | float]]
"""What to estimate: the mean over today's cases of a sum of terms, each an action's value times a weight."""


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float
    freedom: float
    skew: float
    correction: float  # what the trial added to the model's mean

    def value(self, level: float, chosen_among: int = 1, sign: int = 1) -> Value:
        """The best of several looks better than it is, so its interval reaches further to the worse side."""
        tails = np.array([chosen_among, 1][::sign])
        critical = special.stdtrit(self.freedom, 1 - (1 - level) / 2 / tails)
        # A sample that lacks the rare large values has a low mean and a small error together: Hall (1992).
        normal = special.ndtri(1 - (1 - level) / 2 / tails)
        critical += np.clip([-self.skew, self.skew], 0, 1) * (2 * normal**2 + 1) / 6
        return Value(
            estimate=self.mean, low=self.mean - critical[0] * self.error, high=self.mean + critical[1] * self.error
        )

    def wider(self, times: float) -> Estimate:
        return replace(self, error=self.error * times)


@dataclass(frozen=True, eq=False)
class Strata:
    """Makes an estimate compare like with like, however small each stratum. Arrays are over the trial's rows."""

    projection: Projection  # its last terms are the actions
    standing: Array  # the share of today's cases that each row stands for

    def calibrated(self, weights: Array, action: Array, terms: Aim) -> Array:
        """Move the weights as little as can be, so that an error which goes by stratum or by action cancels."""
        actions = action.max() + 1
        wanted = self.projection.totals(self.standing * sum(weight for _, weight in terms))
        wanted[-actions:] = sum(
            np.bincount(np.broadcast_to(taken, len(action)), self.standing * weight, actions)[:actions]
            for taken, weight in terms
        )
        return weights + self.projection.with_totals(wanted - self.projection.totals(weights))


@dataclass(frozen=True, eq=False)
class Judge:
    cases: Cases
    today: Array  # the rows that values are averaged over
    trial: Array  # the rows whose actions rest on nothing unrecorded
    predicted: Array  # (cases, actions)
    importance: Array  # of each row: one over the chance of its action, times how many of today's cases it stands for
    doubt: Array  # (cases, actions): the size of an error that no row of the trial could show
    noise: Array  # more residuals, which show how the outcome scatters
    strata: Strata | None

    def mean_of(self, values: Array, aim: Aim) -> float:
        return self._mean(self._each(values, aim))

    def __call__(self, aim: Aim, less_today: Array | float = 0.0) -> Estimate:
        """`less_today` weighs each case's own reward, which is then taken off."""
        cases, terms = self.cases, _net(aim)
        each = self._each(self.predicted, aim) - less_today * cases.net.rewards
        parts = [self._weights * weight * (cases.action == taken) for taken, weight in terms]
        mean, weights = each[self.today].mean(), np.sum(parts, axis=0)
        of_cases = self.today * (each - mean) / self.today.sum()
        if self.strata:
            rows, standing = self.trial, self.strata.standing
            aimed = [tuple(np.broadcast_to(part, len(rows))[rows] for part in term) for term in terms]
            weights[rows] = self.strata.calibrated(weights[rows], cases.action[rows], aimed)  # type: ignore[arg-type]
            levels = self._levels * sum(weight for _, weight in aimed)
            of_cases[rows] += standing * (levels - standing @ levels)
        of_trial = weights * self._centred
        own = (np.bincount(cases.clusters, of_cases + of_trial) ** 2).sum()
        # Each term's variance in units of one row's, and how many independent units it rests on.
        sizes = np.array(
            [
                max(part @ part, self._mean(weight**2 / self._sizes[taken]), 1e-100)
                for part, (taken, weight) in zip(parts, terms, strict=True)
            ]
        )
        units = np.array([_effective_count(np.bincount(cases.clusters, np.abs(part))) for part in parts])
        freedom = sizes.sum() ** 2 / (sizes**2 / np.maximum(units - 1, 2)).sum()  # Welch and Satterthwaite
        # Few rows may happen to agree, so their scatter is pulled towards all the data's, the more if outliers rule.
        variance, skew, worth = self._moments
        lacking = max(variance * sizes.sum() - of_trial @ of_trial, 0) * worth / (worth + freedom)
        unseen = self.mean_of(self.doubt, [(taken, np.abs(weight)) for taken, weight in terms])
        lopsided, correction = skew * ((weights / np.sqrt(sizes.sum())) ** 3).sum(), weights @ self._residuals
        return Estimate(mean + correction, np.sqrt(own + lacking + unseen**2), freedom, lopsided, correction)

    def _mean(self, values: Array | float) -> float:
        return float((values * self.today).sum() / self.today.sum())

    def _each(self, values: Array, aim: Aim) -> Array:
        rows = np.arange(len(values))
        return np.sum([weight * values[rows, taken] for taken, weight in aim], axis=0)

    @cached_property
    def _weights(self) -> Array:
        """They add up to one within each action."""
        weights, action = self.trial * self.importance, self.cases.action
        return weights / np.maximum(np.bincount(action, weights)[action], 1e-300)

    @cached_property
    def _sizes(self) -> Array:
        return np.maximum(np.bincount(self.cases.action, self.trial, len(self.cases.names)), 0.5)

    @cached_property
    def _residuals(self) -> Array:
        return self.trial * (self.cases.net.rewards - self._each(self.predicted, [(self.cases.action, 1.0)]))

    @cached_property
    def _levels(self) -> Array:
        """The part of the trial's residuals that goes by stratum, and not by action."""
        assert self.strata
        projection, actions = self.strata.projection, self.cases.action[self.trial]
        totals = projection.totals(self._residuals[self.trial])
        return projection.with_totals(totals) - projection.coefficients(totals)[actions - actions.max() - 1]

    @cached_property
    def _centred(self) -> Array:
        """About each action's own mean, with Bessel's correction for its number of clusters."""
        action, count = self.cases.action, len(self.cases.names)
        units = np.bincount(np.unique((self.cases.clusters * count + action)[self.trial]) % count, minlength=count)
        centred = self._residuals - np.bincount(action, self._weights * self._residuals)[action]
        if self.strata:
            rows, rank = self.trial.sum(), self.strata.projection.rank
            centred[self.trial] = self.strata.projection.residuals(centred[self.trial])
            centred *= np.sqrt(max(rows - count, 1) / max(rows - rank, 1))
        return self.trial * centred * np.sqrt(units / np.maximum(units - 1, 1))[action]

    @cached_property
    def _moments(self) -> tuple[float, float, float]:
        """A residual's variance and skewness, and how many rows those are worth: its kurtosis squared."""
        own = self._centred[self.trial]
        pooled = np.concatenate([own, self.noise])
        if not (spread := pooled.std()) > 1e-6 * self.cases.spread:
            return self.cases.spread**2, 0.0, 3.0
        return (
            max(own @ own / max(len(own), 1), spread**2),
            ((pooled / spread) ** 3).mean(),
            ((pooled / spread) ** 4).mean() ** 2,
        )


def _effective_count(weights: Array) -> float:
    return float(weights.sum() ** 2 / max(weights @ weights, 1e-300))


def _net(aim: Aim) -> Aim:
    """Two terms cancel where they take one action with opposite weights."""
    if len(aim) != 2:
        return aim
    (one, weight), (other, counterweight) = aim
    same = np.equal(one, other)
    return [(one, weight + same * counterweight), (other, ~same * counterweight)]
