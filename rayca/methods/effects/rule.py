"""The stored policies of an effects fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array, Schema
from rayca.methods.effects.model.covariates import Covariates
from rayca.methods.effects.model.outcomes import Chances, DoseChances, Potential, Usual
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
class WholeHistory(AsRecorded):
    """The filter of a few stages. Its memory is each column's last recorded value, and the number of stages gone.

    Then come, for each of those, what was recorded there, the action and the reward.
    """

    stages: int

    def start(self, observation: Array) -> Array:
        count, past = len(observation), (self.stages - 1) * (observation.shape[1] + len(self.schema.actions) + 1)
        return np.hstack([observation, np.zeros((count, 1)), np.full((count, past), np.nan)])

    def update(self, memory: Array, action: Array, observation: Array, reward: Array) -> Array:
        seen, gone, past = np.split(memory, np.cumsum([observation.shape[1], 1]), axis=1)
        latest = np.tile(np.column_stack([seen, action, reward]), self.stages - 1)
        past = np.where(np.arange(self.stages - 1).repeat(past.shape[1] // (self.stages - 1)) == gone, latest, past)
        return np.hstack([np.where(np.isnan(observation), seen, observation), gone + 1, past])


@dataclass(frozen=True, eq=False)
class DecisionList:
    """A tree, as clauses of which the first that holds gives its action. No question holds of a missing value."""

    columns: Array  # of each question
    above: Array  # a question holds above this,
    up_to: Array  # and up to this
    clauses: Array  # (clauses, questions): which ones each asks. The last asks none.
    actions: Array

    def answers(self, rows: Array) -> Array:
        return (self.above < rows[:, self.columns]) & (rows[:, self.columns] <= self.up_to)

    def __call__(self, rows: Array, allowed: Array) -> Array:
        holds = 1.0 * ~self.answers(rows) @ self.clauses.T == 0
        return self.actions[(holds & allowed[:, self.actions]).argmax(axis=1)]


def benefits(values: Array, best: Array, reference: int, sign: int) -> Array:
    """Return how much each case gains from its best action over the reference."""
    return sign * (values[np.arange(len(best)), best] - values[:, reference])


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
    reference: int | None = None
    least_benefit: float | None = None  # under a budget, a case that gains no more than this gets the reference
    tree: DecisionList | None = None
    misfit: Array | float = 0.0  # for each action, the variance of what the regression's form cannot follow
    effect_errors: Array | float = 0.0  # the standard error of each action's mean effect against the reference

    def choose(self, features: Array, steps_left: int) -> Array:
        return self.actions[self.decided(features)[2]]

    def decided(self, features: Array) -> tuple[Array, Array, Array]:
        """Return each action's value, its chance in the data, and the position of the one that is taken."""
        encoded, allowed = self.covariates(features), self.terms.allowed(features)
        values = self.outcomes.means(encoded, self.outcomes.usual(encoded)) + self.terms.charges
        chances = self.assignment(encoded)
        return values, chances, self._chosen(features, values, allowed, chances >= self.least_chances)

    def _chosen(self, features: Array, values: Array, allowed: Array, shown: Array) -> Array:
        if self.tree:
            return self.tree(features, allowed)
        best = self.terms.best(values, allowed, shown)
        if self.least_benefit is None or self.reference is None:
            return best
        return np.where(
            benefits(values, best, self.reference, self.terms.sign) > self.least_benefit, best, self.reference
        )

    def score(self, features: Array) -> Scores:
        encoded, allowed, outcomes = self.covariates(features), self.terms.allowed(features), self.outcomes
        usual, shown = outcomes.usual(encoded), self._shown(encoded)
        means, margins = outcomes.means(encoded, usual), self.margins(encoded, usual)
        low, high = np.where(shown, means - margins, -np.inf), np.where(shown, means + margins, np.inf)
        values, low, high = (each.clip(outcomes.low, outcomes.high) + self.terms.charges for each in (means, low, high))
        overruled = self.overruled(values, margins, usual, allowed, shown) if self.can_overrule else None
        given_intention = None if overruled is None else overruled ^ np.arange(2)
        return Scores(self.actions, self._chosen(features, values, allowed, shown), values, low, high, given_intention)

    def effects(self, features: Array) -> tuple[int, Array, Array, Array]:
        """Return the reference, and each action's effect against it on each case, with the ends of its interval."""
        encoded, outcomes = self.covariates(features), self.outcomes
        at, usual = len(self.actions) - 1 if self.reference is None else self.reference, outcomes.usual(encoded)
        means, shown, span = outcomes.means(encoded, usual), self._shown(encoded), outcomes.high - outcomes.low
        misfit = self.misfit + np.zeros(len(self.actions))
        variances = np.maximum(outcomes.variances(encoded, usual, at) + misfit + misfit[at], self.effect_errors**2)
        margins, effects = (
            np.where(shown & shown[:, [at]], self.critical * np.sqrt(variances), np.inf),
            means - means[:, [at]],
        )
        costs = self.terms.charges - self.terms.charges[at]
        return (
            at,
            effects + costs,
            (effects - margins).clip(min=-span) + costs,
            (effects + margins).clip(max=span) + costs,
        )

    def margins(self, encoded: Array, usual: Usual) -> Array:
        """No case's value is known better than the mean over all of them."""
        return self.critical * np.sqrt(
            np.maximum(self.outcomes.variances(encoded, usual) + self.misfit, self.errors**2)
        )

    @property
    def can_overrule(self) -> bool:
        free = self.tree is None and self.least_benefit is None
        return (
            free and len(self.actions) == 2 and self.outcomes.gap is not None and bool(np.isfinite(self.errors).all())
        )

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


@dataclass(frozen=True, eq=False)
class ByStage:
    """Its features are those of `WholeHistory`."""

    rules: tuple[BestAction, ...]
    width: int  # of an observation

    @property
    def terms(self) -> Terms:
        return self.rules[0].terms

    def choose(self, features: Array, steps_left: int) -> Array:
        stages = features[:, self.width].clip(max=len(self.rules) - 1)
        actions = np.empty((len(features), self.rules[0].actions.shape[1]))
        for stage in np.unique(stages):
            actions[stages == stage] = self.rules[int(stage)].choose(features[stages == stage], 1)
        return actions


@dataclass(frozen=True, eq=False)
class BestDose:
    """Takes the best of some finely spaced doses, among those that like cases have had."""

    covariates: Covariates
    outcomes: Potential
    sign: int
    doses: Array
    assignment: DoseChances

    def choose(self, features: Array, steps_left: int) -> Array:
        encoded = self.covariates(features)
        return self.doses[self.best(self.outcomes.means(encoded, self.outcomes.usual(encoded)), encoded), None]

    def best(self, values: Array, encoded: Array) -> Array:
        rarity = self.assignment.rarity(encoded, self.doses)
        return np.where(rarity <= rarity.min(axis=1, keepdims=True), self.sign * values, -np.inf).argmax(axis=1)
