"""The stored policy of an effects fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array, Schema
from rayca.methods.effects.model.covariates import Covariates
from rayca.methods.effects.model.outcomes import Chances, Potential, Usual
from rayca.policies.policy import Scores
from rayca.policies.terms import Terms


@dataclass(frozen=True, eq=False)
class AsRecorded:
    """The filter of a single decision: the features are the observation itself, with its gaps."""

    schema: Schema
    low: Array
    high: Array

    def start(self, observation: Array) -> Array:
        return observation

    def update(self, memory: Array, action: Array, observation: Array, reward: Array) -> Array:
        return observation

    def features(self, memory: Array) -> Array:
        return memory

    def unfamiliar(self, observation: Array) -> Array:
        return (observation < self.low) | (observation > self.high)


@dataclass(frozen=True, eq=False)
class BestAction:
    covariates: Covariates
    outcomes: Potential
    terms: Terms
    actions: Array  # (actions, action columns)
    assignment: Chances  # in the data that the values rest on
    least_chances: Array  # below these, that data does not show an action
    errors: Array  # the standard error of each action's mean value
    critical: float  # an interval's half-width, in standard errors

    def choose(self, features: Array, steps_left: int) -> Array:
        encoded = self.covariates(features)
        values = self.outcomes.means(encoded, self.outcomes.usual(encoded)) + self.terms.charges
        return self.actions[self.terms.best(values, self.terms.allowed(features), self._shown(encoded))]

    def score(self, features: Array) -> Scores:
        encoded, allowed, outcomes = self.covariates(features), self.terms.allowed(features), self.outcomes
        usual, shown = outcomes.usual(encoded), self._shown(encoded)
        means, margins = outcomes.means(encoded, usual), self.margins(encoded, usual)
        low, high = np.where(shown, means - margins, -np.inf), np.where(shown, means + margins, np.inf)
        values, low, high = (each.clip(outcomes.low, outcomes.high) + self.terms.charges for each in (means, low, high))
        overruled = self.overruled(values, margins, usual, allowed, shown) if self.can_overrule else None
        chosen = self.terms.best(values, allowed, shown)
        return Scores(self.actions, chosen, values, low, high, None if overruled is None else overruled ^ np.arange(2))

    def margins(self, encoded: Array, usual: Usual) -> Array:
        """No case's value is known better than the mean over all of them."""
        return self.critical * np.sqrt(np.maximum(self.outcomes.variances(encoded, usual), self.errors**2))

    @property
    def can_overrule(self) -> bool:
        return len(self.actions) == 2 and self.outcomes.gap is not None and bool(np.isfinite(self.errors).all())

    def overruled(self, values: Array, margins: Array, usual: Usual, allowed: Array, shown: Array) -> Array:
        """Return, for each intended action, whether to take the other.

        Giving everyone an action changes nothing for those who chose it. So it beats today's practice just where it
        is better for those who meant to do otherwise.
        """
        today = usual.overall + usual.chance @ self.terms.charges[:, None]
        surely_better = self.terms.sign * (values - today) > margins
        return (allowed & ((surely_better & shown) | ~allowed[:, ::-1]))[:, ::-1]

    def _shown(self, encoded: Array) -> Array:
        return self.assignment(encoded) >= self.least_chances


@dataclass(frozen=True, eq=False)
class Leaning:
    """Takes one action wherever the intervals leave room for it to be the best."""

    rule: BestAction
    action: int

    def choose(self, features: Array, steps_left: int) -> Array:
        scores, terms = self.rule.score(features), self.rule.terms
        worst, best = (terms.sign * each for each in (scores.low, scores.high)[:: terms.sign])
        room = best[:, self.action] > worst[np.arange(len(features)), scores.chosen]
        return scores.actions[np.where(room & terms.allowed(features)[:, self.action], self.action, scores.chosen)]
