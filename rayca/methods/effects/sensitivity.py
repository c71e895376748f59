"""How much hidden confounding would change the advice, and how like each other the actions' cases are.

In the marginal sensitivity model (Tan, 2006), what is hidden multiplies a case's odds of an action by at most some
factor. The bounds are those of Dorn, Guo and Kallus (2025): sharp if the outcomes' quantiles are right, and otherwise
wider.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rayca.core.types import Array
from rayca.evaluation.advice import advice_by
from rayca.evaluation.doubly_robust import STUDY
from rayca.evaluation.estimate import Estimate, Influence, effective_count
from rayca.methods.effects.valuation import Valuation
from rayca.protocols.findings import AtOdds, Balance, Overlap, Sensitivity, Studied

_ODDS, _MOST_ODDS, _HALVINGS = (1, 1.1, 1.25, 1.5, 2, 3, 5), 100, 12
_DESCRIBED = 5000


def findings(valued: Valuation) -> Studied:
    """`valued` takes the log at its word."""
    bias, level = _HiddenBias(valued), valued.cases.settings.level
    advice, low, high = advice_by(valued.gain, level), 1.0, float(_MOST_ODDS)
    for _ in range(_HALVINGS * (advice != "test")):
        odds = np.sqrt(low * high)
        holds = advice_by(bias.bound(odds, -1 if advice == "adopt" else 1), level) == advice
        low, high = (odds, high) if holds else (low, odds)
    bounds = []
    for odds in _ODDS:
        least, most = bias.bound(odds, -1), bias.bound(odds, 1)
        ends: dict[str, Any] = {"low": least.value(level).low, "high": most.value(level).high}
        bounds.append(AtOdds(odds=odds, estimate=valued.gain.mean, least=least.mean, most=most.mean, **ends))
    found = Sensitivity(flips_at=round(low, 2), if_nothing_is_hidden=advice, bounds=bounds, columns=_strengths(valued))
    used = np.flatnonzero(valued.usable).tolist()
    weights = {at: valued.estimate.weights([(at, 1.0)])[0] for at in used}
    return Studied(sensitivity=found, balance=_balance(valued, weights), overlap=_overlap(valued, weights))


@dataclass(frozen=True, eq=False)
class _HiddenBias:
    """Hidden bias matters only for the cases that the policy would treat otherwise than they were."""

    valued: Valuation

    @cached_property
    def _weights(self) -> tuple[Array, Array]:
        """Those cases' shares, and the weights by which the cases that did get the policy's action stand for them."""
        valued, cases, policy = self.valued, self.valued.cases, self.valued.choice.held_out
        others = valued.estimate.weights([(policy, 1.0)])[0] * (1 - valued.fitted.assignment.of_taken)
        return cases.declared * valued.shares * (cases.action != policy), cases.declared * others

    def _quantiles(self, side: int, level: float) -> Array:
        """Return, for each row, the quantile of its residual times `side`."""
        cases, residuals = self.valued.cases, side * self.valued.estimate.residuals
        if np.isin(cases.episodes.rewards, cases.limits).all():
            means = side * (self.valued.fitted.expected - cases.terms.charges[cases.action])
            worst, best = sorted(side * end for end in cases.limits)
            return np.where(best - means > level * (best - worst), worst, best) - means
        by_action = (residuals[cases.action == at] for at in range(len(cases.names)))
        return np.array([np.quantile(each, level) if len(each) else 0 for each in by_action])[cases.action]

    def bound(self, odds: float, direction: int) -> Estimate:
        """Return the least (-1) or the greatest (1) improvement."""
        valued, cases, side = self.valued, self.valued.cases, -direction * self.valued.cases.settings.sign
        beyond = side * valued.estimate.residuals - self._quantiles(side, 1 / (odds + 1))
        moves = (1 - 1 / odds) * (beyond - (odds + 1) * beyond.clip(max=0))
        (switched, standing), count = self._weights, len(cases.names)
        usual = np.bincount(cases.action, moves, count) / np.bincount(cases.action, minlength=count).clip(min=1)
        terms = switched * usual[valued.choice.held_out] + standing * (moves - usual[cases.action])
        influence = Influence(np.bincount(cases.clusters, terms - valued.shares * terms.sum()))
        return valued.gain + Estimate(terms.sum(), {STUDY: influence}) * direction


def _strengths(valued: Valuation) -> dict[str, float]:
    """Return the factor by which each column moves the odds of the action taken, for 19 cases in 20 at most."""
    cases, model = valued.cases, valued.fitted.assignment.model
    rows, found = cases.some(valued.today, _DESCRIBED), {}

    def log_odds(features: Array) -> Array:
        chances = model(features)[np.arange(len(rows)), cases.action[rows]].clip(1e-6, 1 - 1e-6)
        return np.log(chances / (1 - chances))

    features = cases.features[rows]
    before = log_odds(features)
    for at, column in enumerate(cases.episodes.schema.observations):
        moves = log_odds(features * (cases.covariates.columns != at)) - before
        found[column.name] = round(float(np.exp(np.quantile(np.abs(moves), 0.95))), 2)
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))


def _balance(valued: Valuation, weights: dict[int, Array]) -> list[Balance]:
    cases = valued.cases
    plain = [(cases.action == at) * cases.weights for at in weights]
    spread = cases.features[cases.some(valued.today, 10 * _DESCRIBED)].std(axis=0).clip(min=1e-9)
    before, after = (
        np.ptp([(each / each.sum()).astype(np.float32) @ cases.features for each in way], axis=0) / spread
        for way in (plain, weights.values())
    )
    found = [
        Balance(column=column.name, before=before[own].max(), after=after[own].max())
        for at, column in enumerate(cases.episodes.schema.observations)
        if (own := cases.covariates.columns == at).any()
    ]
    return sorted(found, key=lambda each: -each.before)


def _overlap(valued: Valuation, weights: dict[int, Array]) -> list[Overlap]:
    cases, chances = valued.cases, valued.fitted.assignment.chances
    return [
        Overlap(
            action=cases.names[at],
            cases=(cases.action == at).sum(),
            effective=effective_count(own),
            chances=tuple(np.quantile(chances[:, at], [0.05, 0.5, 0.95]).round(3)),
        )
        for at, own in weights.items()
    ]
