"""From a cross-fitted model to the policy, its values and the checks on them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from rayca.core.types import Array
from rayca.errors import quoted
from rayca.evaluation.advice import improvement
from rayca.evaluation.diagnostics import is_flaw
from rayca.evaluation.estimate import Estimate, effective_count
from rayca.evaluation.one_decision import FEW_ROWS, supported
from rayca.evaluation.selection import unsettled
from rayca.evaluation.verdict import drawn_together, verdict
from rayca.methods.effects.assignment import Assignment
from rayca.methods.effects.cases import Cases, in_blocks
from rayca.methods.effects.crossfit import CrossFit, cross_fit
from rayca.methods.effects.population import Population
from rayca.methods.effects.rule import BestAction
from rayca.methods.effects.weighting import Aim, Strata, Weighting
from rayca.protocols.findings import (
    Advised,
    Check,
    Checked,
    Compared,
    Effect,
    Estimates,
    Explained,
    Findings,
    Overruling,
    Value,
)


class Choice(NamedTuple):
    """A policy's action for each case."""

    chosen: Array
    held_out: Array  # when it is found again without the case's fold
    fields: Mapping[str, Any] = {}  # by which the stored rule differs from the one that takes the best action


class Shifts(NamedTuple):
    """How the rows outside the sample of a large input move each estimate."""

    today: Estimate = Estimate(0.0)
    policy: Estimate = Estimate(0.0)
    actions: Mapping[int, Estimate] = {}
    share: float = 1.0  # of the residuals that are the sample's

    def action(self, at: int) -> Estimate:
        return self.actions.get(at, Estimate(0.0))

    def moved(self, estimate: Estimate, shift: Estimate) -> Estimate:
        return replace(estimate, third_moment=estimate.third_moment * self.share**2) + shift


_NO_SHIFTS = Shifts()


@dataclass(frozen=True, eq=False)
class Valuation:
    cases: Cases
    fitted: CrossFit
    population: Population
    log: Array  # the confounded rows that are used
    trial: Array  # the unconfounded ones
    today: Array
    restricted: Choice | None = None  # the policy, where it may not simply take the best action
    shifts: Shifts = _NO_SHIFTS

    @classmethod
    def of_trial(cls, cases: Cases, rows: Array | None = None) -> Valuation:
        """Take some rows by themselves, as if nothing unrecorded had chosen their actions."""
        if rows is not None:
            declared = None if cases.declared is None else cases.declared[rows]
            cases = replace(cases, episodes=cases.episodes.select(rows), declared=declared)
        every = np.ones(len(cases), dtype=bool)
        return cls(cases, cross_fit(cases, ~every, every), Population.whole(cases), ~every, every, every)

    # What the data show

    @cached_property
    def shares(self) -> Array:
        """How much of today's cases each row is."""
        return self.today * self.cases.weights / self.cases.weights[self.today].sum()

    def mean(self, values: Array) -> float:
        return float(self.shares @ values)

    @property
    def _assignment(self) -> Assignment:
        return self.fitted.assignment

    @cached_property
    def _tried(self) -> Array:
        return self._assignment.chances >= self._assignment.floors

    @cached_property
    def least_chances(self) -> Array:
        """An action with a handful of rows, where others have many, counts as shown nowhere."""
        counts = np.bincount(self.cases.action, self.trial if self.trial.any() else self.log, len(self.cases.names))
        return np.where(counts >= min(FEW_ROWS, counts.max() / 4), self._assignment.floors, 2.0)

    @cached_property
    def shown(self) -> Array:
        return self._assignment.by_features >= self.least_chances

    @cached_property
    def allowed(self) -> Array:
        return self.cases.terms.allowed(self.cases.recorded)

    @cached_property
    def estimate(self) -> Weighting:
        cases, usual = self.cases, self.fitted.usual
        taken = np.arange(len(cases)), cases.action
        doubt = cases.spread * ~self._tried
        noise = (cases.episodes.rewards - usual.outcome[taken])[self.log]
        stands_for = cases.weights * self.population.weights
        importance = stands_for / self._assignment.of_taken
        standing = (self.shares if self.trial[self.today].all() else stands_for)[self.trial]
        within = self._assignment.within_strata
        strata = Strata(within, standing / standing.sum()) if within else None
        predictions = self.fitted.held_out, self.trial * (cases.net.rewards - self.fitted.expected)
        weighting = Weighting(
            cases, self.shares, self.trial, *predictions, importance, doubt, noise, strata, self.fitted.doses
        )
        if not self.population.outside.any():
            return weighting
        # Beyond the trial, the log's bias may be off by as much as it is found to be within.
        bias = np.sqrt(((self.fitted.values - cases.terms.charges - usual.outcome)[self.trial] ** 2).mean(axis=0))
        errors = [weighting([(action, 1.0)]).error for action in range(len(cases.names))]
        return replace(weighting, doubt=np.maximum(doubt, np.outer(self.population.outside, np.hypot(bias, errors))))

    # The policy

    @cached_property
    def choice(self) -> Choice:
        best = partial(self.cases.terms.best, allowed=self.allowed, shown=self.shown)
        return self.restricted or Choice(best(self.fitted.values), best(self.fitted.held_out))

    @property
    def chosen(self) -> Array:
        return self.choice.chosen

    @cached_property
    def unsettled_share(self) -> float:
        return self.mean(self.choice.held_out != self.chosen)

    @cached_property
    def rule(self) -> BestAction:
        cases, errors = self.cases, np.array([each.error if self.trial.any() else np.inf for each in self.fixed])
        parts = cases.covariates, self.fitted.outcomes, cases.terms, cases.outline.actions, self._assignment.model
        critical = float(special.ndtri((1 + cases.settings.level) / 2))
        return BestAction(*parts, self.least_chances, errors, critical, cases.reference, **self.choice.fields)

    # Values

    @cached_property
    def fixed(self) -> list[Estimate]:
        shifts, count = self.shifts, len(self.cases.names)
        return [shifts.moved(self.estimate([(at, 1.0)]), shifts.action(at)) for at in range(count)]

    def of_policy(
        self, *others: tuple[Array | int, float], less: Array | float = 0.0, shift: Estimate | float = 0.0
    ) -> Estimate:
        """`shift` is that of what is taken off the policy's value."""
        on_sample = self.estimate([(self.choice.held_out, 1.0), *others], less)
        moved = self.shifts.moved(on_sample, self.shifts.policy - shift)
        return unsettled(moved, self.unsettled_share * self.shifts.share)

    @cached_property
    def gain(self) -> Estimate:
        """The improvement on today's practice, case by case."""
        return self.of_policy(less=self.cases.net.rewards, shift=self.shifts.today) * self.cases.settings.sign

    @cached_property
    def policy(self) -> Estimate:
        return self.of_policy()

    def stated(self, aim: Aim, estimate: Estimate | None = None, less: float = 0.0) -> Value:
        """The interval is the doubly robust one. A model that knows more from a log moves the estimate within it.

        It does so by a standard error at most, which keeps most of its gain and bounds its harm (Efron and Morris).
        """
        settings, said = self.cases.settings, self.estimate.mean_of(self.fitted.values, aim) - less
        if not self.trial.any():
            return Value(estimate=said, low=said, high=said)
        estimate = estimate or self.estimate(aim)
        value, reach = estimate.value(settings.level), min(estimate.error, *estimate.margins(settings.level))
        return value.but(estimate=estimate.mean + np.clip(said - estimate.mean, -reach, reach) * self.log.any())

    def _range(self, taken: Array | int) -> tuple[float, float]:
        """Return the least and the greatest value that the rewards and the log allow a rule."""
        cases = self.cases
        charges = np.broadcast_to(cases.terms.charges[taken], len(cases))
        least, most = (limit + self.mean(charges) for limit in cases.limits)
        if not self.log.any():
            return least, most
        low, high = (
            np.average(
                np.where(cases.action == taken, cases.net.rewards, limit + charges), weights=self.log * cases.weights
            )
            for limit in cases.limits
        )
        # Three times the largest standard error that a mean of the log can have.
        slack = 1.5 * (most - least) / np.sqrt(effective_count(np.bincount(cases.clusters, self.log * cases.weights)))
        slack *= self.trial.any()
        return max(least, low - slack), min(most, high + slack)

    def _within(self, value: Value, least: float, most: float) -> Value:
        """With no trial, the range is all that is known."""
        value = value.but(estimate=np.clip(value.estimate, least, most))
        return (
            value.stretched(value.estimate, value.estimate) if self.trial.any() else value.stretched(least, most)
        ).within(least, most)

    @cached_property
    def usable(self) -> Array:
        return self.least_chances < 1

    @cached_property
    def estimates(self) -> Estimates:
        names = self.cases.names
        ranges = [self._range(at) for at in range(len(names))]
        moves = [-self.shifts.action(at).mean for at in range(len(names))]
        stated = [self.stated([(at, 1.0)], each, moves[at]) for at, each in enumerate(self.fixed)]
        values = [self._within(each, *ends) for each, ends in zip(stated, ranges, strict=True)]
        policy = self.stated([(self.chosen, 1.0)], self.policy, -self.shifts.policy.mean)

        def effect(one: int, other: int) -> Effect:
            value = self.stated(
                [(one, 1.0), (other, -1.0)], self.fixed[one] - self.fixed[other], moves[one] - moves[other]
            )
            value = self._within(value, ranges[one][0] - ranges[other][1], ranges[one][1] - ranges[other][0])
            return Effect(action=names[one], versus=names[other], **dict(value))

        return Estimates(
            policy=self._within(policy, *self._range(self.chosen)),
            actions=dict(zip(names, values, strict=True)),
            effects=tuple(effect(*pair) for pair in combinations(range(len(names)), 2)),
        ).against("" if self.cases.reference is None else names[self.cases.reference])

    def findings(self, status_quo: Value) -> Findings:
        cases, policy = self.cases, self.estimates.policy
        assert policy
        sign, level = cases.settings.sign, cases.settings.level
        gain = improvement(policy, status_quo, sign)
        if self.trial.any() and not self.population.mismatches:
            less = status_quo.estimate - self.shifts.policy.mean
            gain = _signed(self.stated([(self.chosen, 1.0)], self.gain * sign, less), sign)
        return Findings.of(
            self.estimates,
            Advised(status_quo=status_quo, improvement=gain),
            Advised(trial_value=self.policy.value(level), over_reference=self._lead()) if self.trial.any() else None,
            Explained(overruling=self._overruling(status_quo)) if self.trial.any() else None,
            Checked(checks=self.checks()),
            self._verdict(),
        )

    def _always_takes(self, action: int) -> bool:
        return bool((self.chosen[self.today] == action).all())

    def _gain_over(self, action: int) -> Estimate:
        return self.of_policy((action, -1.0), shift=self.shifts.action(action)) * self.cases.settings.sign

    def _lead(self) -> Effect | None:
        if (at := self.cases.reference) is None:
            return None
        gain = Estimate(0.0) if self._always_takes(at) else self._gain_over(at)
        return Effect(action="the policy", versus=self.cases.names[at], **dict(gain.value(self.cases.settings.level)))

    def _verdict(self) -> Compared:
        """A fixed action need not be beaten unless it is allowed and affordable everywhere, and the data show it."""
        cases, open_ = self.cases, self.allowed[self.today].all(axis=0) & self.usable
        open_ &= (np.arange(len(open_)) == cases.reference) | ((cases.settings.budget or 1) == 1)
        others = [at for at in np.flatnonzero(open_).tolist() if not self._always_takes(at)]
        return verdict(drawn_together([*map(self._gain_over, others)], cases.seed), cases.net, len(open_))

    def _overruling(self, status_quo: Value) -> Overruling | None:
        rule, cases, usual = self.rule, self.cases, self.fitted.usual
        if not rule.can_overrule:
            return None
        margins = in_blocks(lambda rows: rule.margins(cases.features[rows], usual.select(rows)), len(cases))
        own, held_out = (
            rule.overruled(values, margins, usual, self.allowed, self.shown)
            for values in (self.fitted.values, self.fitted.held_out)
        )
        aim, again = ([(1 - meant, 1.0 * where[:, meant]) for meant in (0, 1)] for where in (own, held_out))
        gain = Value(estimate=0, low=0, high=0)
        if own[self.today].any():
            less = self.mean(own.sum(axis=1) * cases.net.rewards)
            gain = self.stated(aim, self.estimate(again, held_out.sum(axis=1) * cases.net.rewards), less)
        shares = {name: self.mean(own[:, at] & (cases.action == at)) for at, name in enumerate(cases.names)}
        value = improvement(status_quo, _signed(gain, -1), 1)
        return Overruling(shares=shares, value=value, improvement=_signed(gain, cases.settings.sign))

    # Checks

    def checks(self) -> list[Check]:
        cases = self.cases
        agreeing = cases.action[self.trial & (cases.action == self.chosen)]
        support = supported(cases.names, self.chosen[self.today], agreeing, cases.evidence)
        if not self.trial.any():
            return [support.but(detail="There is no trial to hold the model against.")]
        return [self._agreement(), self._overlap(), support]

    def _agreement(self) -> Check:
        estimate = replace(self, shifts=_NO_SHIFTS).policy if self.shifts.actions else self.policy
        said = self.estimate.mean_of(self.fitted.held_out, [(self.choice.held_out, 1.0)])
        detail = (
            f"Found again without each part of the {self.cases.evidence}, the policy is worth "
            f"{said:,.4g} by the model, and {estimate.mean:,.4g} by the rows left out."
        )
        return Check(name="agreement", passed=not is_flaw(estimate - said, self.cases.spread), detail=detail)

    def _overlap(self) -> Check:
        """It fails where most cases have nothing to compare, or too many get an action that their like never had."""
        tried = self._tried
        alone = self.mean(tried.sum(axis=1) < min(2, self.usable.sum()))
        untried = self.shares * ~tried[np.arange(len(tried)), self.chosen]
        outside = self.mean(self.population.outside)
        if outside > 0.5:
            detail = f"The trial has no overlap with {outside:.0%} of the log's cases."
        elif untried.sum() > 0.1:
            action = quoted(self.cases.names[np.bincount(self.chosen, untried).argmax()])
            detail = f"There is no overlap for {untried.sum():.0%} of the cases: their like hardly ever got {action}."
        else:
            detail = (
                f"For {alone:.0%} of the cases there is no overlap: their like nearly always got one action, "
                "so the data cannot say what another would do."
            )
            detail = detail if alone >= 0.005 else "Every kind of case was tried with more than one action."
        return Check(name="overlap", passed=max(alone, outside) <= 0.5 and untried.sum() <= 0.1, detail=detail)


def _signed(value: Value, sign: int) -> Value:
    low, high = sorted(sign * limit + 0.0 for limit in value.limits or (value.estimate,) * 2)
    return Value(estimate=sign * value.estimate + 0.0, low=low, high=high)
