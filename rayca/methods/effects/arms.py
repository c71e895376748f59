"""One decision among a few actions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.types import Array
from rayca.evaluation import compatibility
from rayca.evaluation.advice import possible
from rayca.evaluation.bounds import action_bounds
from rayca.evaluation.status_quo import status_quo
from rayca.evaluation.two_regimes import ALONE, set_aside
from rayca.methods.effects import budget, censoring, population, sensitivity, tree, unsampled
from rayca.methods.effects.assignment import Assignment
from rayca.methods.effects.cases import Cases, without_covariates
from rayca.methods.effects.compliers import compliers
from rayca.methods.effects.crossfit import cross_fit
from rayca.methods.effects.ensemble import ensemble
from rayca.methods.effects.model.misfit import misfit
from rayca.methods.effects.population import Population
from rayca.methods.effects.rule import AsRecorded, BestAction
from rayca.methods.effects.subgroups import Description
from rayca.methods.effects.valuation import Valuation
from rayca.policies.policy import Policy, familiar_range
from rayca.protocols.findings import Bounds, Checked, Compared, Estimates, Explained, Findings, Provenance, Value
from rayca.protocols.method import Context, Solution


def solved(cases: Cases, context: Context) -> Solution:
    episodes, confounded = cases.episodes, cases.episodes.confounded
    compared, practice = population.compare(cases), context.practice(episodes)
    reasons = compared.mismatches
    log, today = confounded & (not reasons), ~confounded if reasons else practice
    free = Valuation(cases, cross_fit(cases, log, ~confounded), compared, log, ~confounded, today)
    valued, tried = _restricted(free), bool(free.trial.any())
    whole, current, of_log = valued, todays_value(cases, practice), bounds(cases) if confounded.any() else {}
    if context.folder:
        whole, current, of_log = unsampled.extended(valued, context.folder, of_log)
    told, found = Description(valued, context.all_episodes), whole.findings(current)
    pooled = _pooled(valued)
    baselines = {"no-obs": _alone(valued).estimates.but(meaning=ALONE)} if tried and not cases.observational else {}
    baselines["naive"] = pooled.estimates.but(meaning="all the rows pooled, as if nothing were hidden")
    model, link = told.model(), valued.fitted.outcomes.surface.link.kind
    found = Findings.of(
        found,
        _checked(found, cases, reasons),
        set_aside(found.verdict, reasons),
        Estimates(meaning="log and trial, allowing for confounding" if log.any() else "the unconfounded rows"),
        Compared(baselines=baselines, bounds=of_log or None),
        Explained(policy_table=told.policy_table(), outside_trial=compared.described(cases)),
        Explained(subgroups=told.subgroups(), modifiers=told.modifiers(), by_benefit=told.by_benefit())
        if tried and len(cases.names) > 1
        else None,
        budget.findings(free, valued) if cases.settings.budget else None,
        tree.findings(free, valued) if cases.settings.tree else None,
        censoring.curves(valued) if episodes.events is not None and tried else None,
        compliers(cases) if episodes.received is not None else None,
        sensitivity.findings(pooled) if cases.observational or not tried else None,
        Provenance(chosen={"contexts": int(np.count_nonzero(model.initial)), "link": link}),
    )
    policy = Policy(AsRecorded(episodes.schema, *familiar_range(episodes)), _for_single_cases(valued), 1)
    return Solution(
        model, policy, found, {"mismatch": int(bool(reasons))}, read_whole_folder=True, ensemble=ensemble(valued)
    )


def todays_value(cases: Cases, rows: Array) -> Value:
    today = without_covariates(replace(cases.net, clusters=cases.clusters)).select(rows)
    return status_quo(today, 1, cases.settings.level)[0]


def bounds(cases: Cases) -> dict[str, Bounds]:
    log = without_covariates(cases.episodes).select(cases.episodes.confounded)
    pairs = zip(action_bounds(log, cases.outline, 1).items(), cases.terms.charges, strict=True)
    return {name: each.but(low=each.low + charge, high=each.high + charge) for (name, each), charge in pairs}


def _restricted(valued: Valuation) -> Valuation:
    """Keep the policy to a tree or to a budget."""
    settings = valued.cases.settings
    if settings.tree:
        return replace(valued, restricted=tree.best_tree(valued))
    return replace(valued, restricted=budget.within(valued, settings.budget)) if settings.budget else valued


def _for_single_cases(valued: Valuation) -> BestAction:
    """Add to the rule what the intervals of single cases need."""
    cases, fitted, rule = valued.cases, valued.fitted, valued.rule
    sample = cases.sample(rows := valued.log if valued.log.any() else valued.trial)
    left = sample.target - fitted.usual.outcome[cases.fitted(rows), sample.action]
    versus = valued.fixed[-1 if cases.reference is None else cases.reference]
    errors = np.array([(each - versus).error if valued.trial.any() else np.inf for each in valued.fixed])
    return replace(rule, misfit=misfit(replace(sample, target=left), fitted.outcomes.surface), effect_errors=errors)


def _checked(found: Findings, cases: Cases, mismatches: tuple[str, ...]) -> Checked:
    assert found.policy
    (low, high), charges, confounded = cases.limits, cases.terms.charges, cases.episodes.confounded
    promise = possible(found.policy, low + charges.min(), high + charges.max())[1]
    return Checked(checks=[promise, *[compatibility.as_check(mismatches)] * bool(np.ptp(1 * confounded))])


def _alone(valued: Valuation) -> Valuation:
    return _restricted(Valuation.of_trial(valued.cases, valued.trial)) if valued.log.any() else valued


def _pooled(valued: Valuation) -> Valuation:
    """Return what all the rows say if the log is taken at its word."""
    cases, every = valued.cases, np.ones(len(valued.cases), dtype=bool)
    if not cases.episodes.confounded.any():
        return valued
    if not (valued.log.any() and valued.trial.any()):
        as_declared = replace(
            cases, episodes=cases.episodes.marked(confounded=False), declared=cases.episodes.confounded
        )
        return _restricted(Valuation.of_trial(as_declared))
    values = valued.fitted.usual.outcome + cases.terms.charges
    expected, assignment = values[np.arange(len(cases)), cases.action], Assignment.of(cases, every)
    fitted = replace(
        valued.fitted, assignment=assignment, values=values, held_out=values, expected=expected, without=()
    )
    return _restricted(Valuation(cases, fitted, Population.whole(cases), ~every, every, every))
