"""One decision that is an amount.

The regression and the policy know finely spaced doses. The estimator knows a few ranges of them: the residuals of the
cases whose dose lay in the range of the policy's correct its value, as with the kernel of Kennedy et al. (2017).
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np

from rayca.core.types import Array, Column
from rayca.evaluation import compatibility
from rayca.evaluation.advice import improvement
from rayca.evaluation.status_quo import possible_returns
from rayca.evaluation.two_regimes import set_aside
from rayca.evaluation.verdict import drawn_together, estimates, verdict
from rayca.methods.effects import population, sensitivity
from rayca.methods.effects.arms import todays_value
from rayca.methods.effects.assignment import Assignment
from rayca.methods.effects.cases import Cases
from rayca.methods.effects.crossfit import cross_fit
from rayca.methods.effects.model.outcomes import DoseChances, Usual
from rayca.methods.effects.model.regression import regress
from rayca.methods.effects.model.surface import Link
from rayca.methods.effects.rule import AsRecorded, BestDose
from rayca.methods.effects.valuation import Choice, Valuation
from rayca.policies.policy import Policy, familiar_range
from rayca.protocols.findings import Advised, AtDose, Checked, Estimates, Explained, Findings, Studied
from rayca.protocols.method import Context, Solution
from rayca.tabular.alphabet import find_levels

_DOSES, _QUANTILES = 64, 41


def solved(given: Cases, context: Context) -> Solution:
    episodes, settings, trial = given.episodes, given.settings, ~given.episodes.confounded
    [column], amounts = episodes.schema.actions, episodes.actions[:, 0]
    levels = find_levels(column, amounts, _DOSES)
    doses, taken = levels.values, levels.nearest(amounts)
    # Their number grows as the fifth root of the rows, as that of a kernel's widths does.
    count = int(np.clip(round(2 * trial.sum() ** 0.2), 2, len(doses)))
    ranges = np.arange(len(doses)) * count // len(doses)
    cuts = levels.cuts[np.flatnonzero(np.diff(ranges))]
    names = [f"{low:.6g} to {high:.6g}" for low, high in pairwise([doses[0], *cuts, doses[-1]])]
    cases, fine = _as_arms(given, ranges[taken], names), replace(_as_arms(given, taken, doses.tolist()), doses=doses)
    compared, practice = population.compare(cases), context.practice(episodes)
    reasons, chances = compared.mismatches, _chances(cases, trial, amounts, cuts)
    fitted = cross_fit(fine, ~trial & (not reasons), trial, Assignment(cases, trial, chances))
    rule = BestDose(fine.covariates, fitted.outcomes, settings.sign, doses, chances)
    chosen, again = (rule.best(each, cases.features) for each in (fitted.values, fitted.held_out))

    def for_every_range(values: Array) -> Array:
        return np.broadcast_to(values[:, None], (len(values), count))

    rows = np.arange(len(cases))
    values, held_out = map(for_every_range, (fitted.values[rows, chosen], fitted.held_out[rows, again]))
    usual, aimed = Usual(values, np.ones_like(values)), (doses[taken], for_every_range(doses[again]))
    by_range = replace(fitted, values=values, held_out=held_out, usual=usual, doses=aimed)
    choice = Choice(ranges[chosen], ranges[again])
    valued = Valuation(cases, by_range, compared, trial & False, trial, trial if reasons else practice, choice)
    middles = [int(np.median(taken[ranges[taken] == at])) for at in range(count)]
    at_doses = doses[taken], np.broadcast_to(doses[middles], values.shape)
    at_middles = replace(valued.estimate, predicted=fitted.held_out[:, middles], doses=at_doses)
    curve = {doses[middles[at]]: at_middles([(at, 1.0)]) for at in np.flatnonzero(valued.usable).tolist()}
    today, possible = todays_value(cases, practice), possible_returns(cases.episodes, 1)
    stated = estimates(valued.policy, {}, settings.level, possible).policy
    assert stated
    gain = improvement(stated, today, settings.sign) if reasons else valued.gain.value(settings.level)
    leads = [(valued.policy - each) * settings.sign for each in curve.values()]
    against_fixed = verdict(drawn_together(leads, given.seed), cases.episodes, count)
    points = [AtDose(dose=dose, **dict(each.value(settings.level).within(*possible))) for dose, each in curve.items()]
    found = Findings.of(
        Estimates(policy=stated),
        Advised(status_quo=today, improvement=gain, trial_value=stated),
        Checked(checks=[*valued.checks(), *[compatibility.as_check(reasons)] * (not trial.all())]),
        against_fixed,
        set_aside(against_fixed.verdict, reasons),
        Explained(outside_trial=compared.described(cases)),
        Studied(response_curve=points),
        sensitivity.findings(valued) if cases.observational else None,
    )
    policy = Policy(AsRecorded(episodes.schema, *familiar_range(episodes)), rule, 1)
    return Solution(None, policy, found, {"mismatch": int(bool(reasons))})


def _as_arms(cases: Cases, codes: Array, names: list[str] | list[float]) -> Cases:
    """A known chance is that of one exact dose, and says nothing of a range."""
    episodes = cases.episodes
    schema = replace(episodes.schema, actions=(Column(episodes.schema.actions[0].name, tuple(names)),))
    episodes = replace(episodes, schema=schema, actions=1.0 * codes[:, None], propensities=None)
    return replace(cases, episodes=episodes, settings=cases.settings.model_copy(update={"reference": None}))


def _chances(cases: Cases, rows: Array, amounts: Array, cuts: Array) -> DoseChances:
    sample, amounts = cases.sample(rows, of_actions=True), amounts[cases.fitted(rows)]
    shares = np.bincount(sample.action, minlength=len(cuts) + 1) / len(amounts)
    link = Link("identity", amounts.mean(), amounts.std() or 1.0, amounts.min(), amounts.max())
    usual = regress(replace(sample, action=0 * sample.action, target=amounts), 1, link)
    deviations = np.quantile(amounts - usual(sample.features)[:, 0], np.linspace(0, 1, _QUANTILES))
    return DoseChances(shares, (usual,), cuts, deviations)
