"""The weights and residuals by which the doubly robust estimator values single decisions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayca.core.projection import Projection
from rayca.core.types import Array
from rayca.evaluation.doubly_robust import STUDY, Residuals, Scatter
from rayca.evaluation.estimate import Estimate, Influence
from rayca.methods.effects.cases import Cases

Aim = Sequence[tuple[Array | int, Array | float]]
"""What to estimate: the mean over today's cases of a sum of terms, each an action's value times a weight."""


@dataclass(frozen=True, eq=False)
class Strata:
    """Makes an estimate compare like with like, however small each stratum. Arrays are over the trial's rows."""

    projection: Projection  # its last terms are the actions
    standing: Array  # the share of today's cases that each row stands for

    def calibration(self, weights: Array, action: Array, terms: Aim) -> Array:
        """Return the least change to the weights by which an error that goes by stratum or by action cancels."""
        actions = action.max() + 1
        wanted = self.projection.totals(self.standing * sum(weight for _, weight in terms))
        wanted[-actions:] = sum(
            np.bincount(np.broadcast_to(taken, len(action)), self.standing * weight, actions)[:actions]
            for taken, weight in terms
        )
        return self.projection.with_totals(wanted - self.projection.totals(weights))


@dataclass(frozen=True, eq=False)
class Weighting:
    cases: Cases
    today: Array  # each row's share of the cases that values are averaged over
    trial: Array  # the rows whose actions rest on nothing unrecorded
    predicted: Array  # (cases, actions)
    residuals: Array  # of the trial's rows, and 0 for the others
    importance: Array  # of each row: one over the chance of its action, times how many of today's cases it stands for
    doubt: Array  # (cases, actions): the size of an error that no row of the trial could show
    noise: Array  # more residuals, which show how the outcome scatters
    strata: Strata | None
    doses: tuple[Array, Array] | None = None  # where an action is a range: each row's, and those of `predicted`

    def mean_of(self, values: Array, aim: Aim) -> float:
        return self._mean(self._each(values, aim))

    def __call__(self, aim: Aim, less: Array | float = 0.0) -> Estimate:
        """`less` is taken off each case's value."""
        cases, terms = self.cases, _net(aim)
        each = self._each(self.predicted, aim) - less
        mean = self._mean(each)
        of_cases = self.today * (each - mean)
        if self.strata:
            rows, standing = self.trial, self.strata.standing
            levels = self._levels * sum(np.broadcast_to(weight, len(rows))[rows] for _, weight in terms)
            of_cases[rows] += standing * (levels - standing @ levels)
        by_model = Estimate(mean, {STUDY: Influence(np.bincount(cases.clusters, of_cases))})
        least = [self._mean(weight**2 / self._sizes[taken]) for taken, weight in terms]
        unseen = self.mean_of(self.doubt, [(taken, np.abs(weight)) for taken, weight in terms])
        return by_model + self._held_out.weighted(self.weights(terms), least) + Estimate.allowance(unseen)

    def weights(self, terms: Aim) -> list[Array]:
        """Return, for each term, the weights of the trial's residuals."""
        action, rows = self.cases.action, self.trial
        parts = [self._weights * weight * (action == taken) for taken, weight in terms]
        if self.doses:
            parts = [part + self._to_the_doses(part, *term) for part, term in zip(parts, terms, strict=True)]
        if self.strata:
            aimed = [tuple(np.broadcast_to(part, len(rows))[rows] for part in term) for term in terms]
            parts[0][rows] += self.strata.calibration(np.sum(parts, axis=0)[rows], action[rows], aimed)  # type: ignore[arg-type]
        return parts

    def _to_the_doses(self, weights: Array, taken: Array | int, weight: Array | float) -> Array:
        """Return the least change by which each range's weights have the mean dose that is aimed at."""
        assert self.doses
        (given, aimed), action, count = self.doses, self.cases.action, len(self.cases.names)
        taken = np.broadcast_to(taken, len(action))
        centres = np.bincount(action, self.trial * given, count) / self._sizes
        apart, wanted = self.trial * (given - centres[action]), aimed[np.arange(len(taken)), taken] - centres[taken]
        lacking = np.bincount(taken, self.today * weight * wanted, count) - np.bincount(action, weights * apart, count)
        return apart * (lacking / np.bincount(action, apart**2, count).clip(min=1e-12 * given.var()))[action]

    def _mean(self, values: Array | float) -> float:
        return float((values * self.today).sum())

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
    def _levels(self) -> Array:
        """The part of the trial's residuals that goes by stratum, and not by action."""
        assert self.strata
        projection, actions = self.strata.projection, self.cases.action[self.trial]
        totals = projection.totals(self.residuals[self.trial])
        return projection.with_totals(totals) - projection.coefficients(totals)[actions - actions.max() - 1]

    @cached_property
    def _centred(self) -> Array:
        """About each action's own mean, with Bessel's correction for its number of clusters."""
        action, count = self.cases.action, len(self.cases.names)
        units = np.bincount(np.unique((self.cases.clusters * count + action)[self.trial]) % count, minlength=count)
        centred = self.residuals - np.bincount(action, self._weights * self.residuals)[action]
        if self.strata:
            rows, rank = self.trial.sum(), self.strata.projection.rank
            centred[self.trial] = self.strata.projection.residuals(centred[self.trial])
            centred *= np.sqrt(max(rows - count, 1) / max(rows - rank, 1))
        return self.trial * centred * np.sqrt(units / np.maximum(units - 1, 1))[action]

    @cached_property
    def _held_out(self) -> Residuals:
        own, clusters = self._centred[self.trial], self.cases.clusters
        scatter = Scatter.of(np.concatenate([own, self.noise]))
        if scatter.variance > (1e-6 * self.cases.spread) ** 2:
            scatter = scatter._replace(variance=max(own @ own / max(len(own), 1), scatter.variance))
        else:
            scatter = Scatter(self.cases.spread**2)
        return Residuals(self.residuals, self._centred, clusters, clusters.max() + 1, scatter)


def _net(aim: Aim) -> Aim:
    """Two terms cancel where they take one action with opposite weights."""
    if len(aim) != 2:
        return aim
    (one, weight), (other, counterweight) = aim
    same = np.equal(one, other)
    return [(one, weight + same * counterweight), (other, ~same * counterweight)]
