"""The effects method."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rayca.core.types import Array, Episodes
from rayca.errors import InputError, quoted
from rayca.evaluation import compatibility
from rayca.evaluation.advice import possible
from rayca.evaluation.bounds import action_bounds
from rayca.evaluation.one_decision import trial_warnings
from rayca.evaluation.status_quo import status_quo
from rayca.evaluation.two_regimes import ALONE, set_aside
from rayca.methods.effects import population
from rayca.methods.effects.assignment import Assignment
from rayca.methods.effects.cases import BINS, Cases, without_covariates
from rayca.methods.effects.crossfit import CrossFit, cross_fit
from rayca.methods.effects.ensemble import ensemble
from rayca.methods.effects.population import Population
from rayca.methods.effects.rule import AsRecorded, BestAction, Leaning
from rayca.methods.effects.subgroups import Description
from rayca.methods.effects.valuation import Valuation
from rayca.policies.policy import Policy
from rayca.protocols.findings import Checked, Compared, Estimates, Explained, Findings, Outside, Provenance
from rayca.protocols.method import Context, Method, Solution
from rayca.protocols.terms import TermsSettings
from rayca.tabular.alphabet import Alphabet

if TYPE_CHECKING:
    from rayca.protocols.findings import Value

MAX_CELLS = 2**25
_ASSUMPTIONS = (
    "The log, the trial and the place where the policy will be used are one system: like cases fare alike in each.",
    "In the trial, actions were chosen by chance, or from the recorded columns alone.",
    "The columns were recorded before the decision, and one case's action does not change another's outcome.",
    "No outcome is better or worse than the most extreme one in the data.",
)


class Effects(Method):
    settings, version, takes_series, takes_clusters = TermsSettings, 3, False, True

    def suits(self, episodes: Episodes, given: Collection[str]) -> bool:
        discrete = all(column.labels for column in episodes.schema.actions)
        return bool(episodes.lengths.max() == 1) and discrete and "preset" not in given

    def default_learner(self, settings: TermsSettings) -> str:
        return "none"

    def seconds(self, settings: TermsSettings, horizon: int) -> float:
        return 1.0

    def check(self, episodes: Episodes, settings: TermsSettings) -> list[str]:
        if episodes.lengths.max() > 1 or (settings.horizon or 1) > 1:
            raise InputError("effects takes one decision an episode.\nPass --one-step, or choose --method augmented.")
        if settings.learner not in (None, "none"):
            raise InputError("effects finds its policy with no learner.\nLeave it out, or choose --method augmented.")
        if amounts := [column.name for column in episodes.schema.actions if column.labels is None]:
            raise InputError(
                f"{quoted(amounts[0])} is continuous, and effects takes arms.\nPass --action-kind discrete."
            )
        cases = Cases(episodes, settings, 0)
        if (cells := len(cases) * len(cases.names)) > MAX_CELLS:
            raise InputError(
                f"{len(cases):,} rows and {len(cases.names)} actions need {cells:,} values, and the limit is "
                f"{MAX_CELLS:,}.\nTake a sample of the log, or choose --method augmented."
            )
        cases.terms.allowed(cases.recorded[:1])
        notes, site = trial_warnings(episodes, cases.outline), episodes.schema.domain
        if site and cases.sites_were_assigned:
            notes.append(f"Each {quoted(site.name)} has one action, so the intervals count those, and not the rows.")
        elif site and len(site.labels or ()) > 1:
            notes.append(
                f"Actions are compared within each {quoted(site.name)}; name it in --obs for the policy to use it."
            )
        return notes

    def look_over(self, episodes: Episodes, settings: TermsSettings) -> dict[str, Any]:
        if not episodes.confounded.any():
            return {}
        cases = Cases(episodes, settings, 0)
        found: dict[str, Any] = {"bounds": {name: each.model_dump() for name, each in _bounds(cases).items()}}
        if episodes.confounded.all():
            return found
        compared = population.compare(cases)
        reasons, outside = list(compared.mismatches), _outside(cases, compared)
        found |= {"confounding": compatibility.confounding(episodes, Alphabet.of(episodes, BINS))}
        found |= {"outside_trial": outside.model_dump()} if outside else {}
        return found | {"compatible": not reasons, "mismatches": reasons, "warnings": reasons}

    def fit(self, episodes: Episodes, settings: TermsSettings, context: Context) -> Solution:
        confounded = episodes.confounded
        observational = context.from_log is not None and bool((context.from_log & ~confounded).any())
        cases = Cases(episodes, settings, context.seed, observational)
        compared, practice = population.compare(cases), context.practice(episodes)
        reasons = compared.mismatches
        log = confounded & (not reasons)
        valued = Valuation(
            cases, cross_fit(cases, log, ~confounded), compared, log, ~confounded, ~confounded if reasons else practice
        )
        told, found = Description(valued, context.all_episodes), valued.findings(_status_quo(cases, practice))
        model, link = told.model(), valued.fitted.outcomes.surface.link.kind
        source = f"Brackets hold {settings.level:.0%} intervals, from held-out rows of the trial and their chances."
        found = Findings.of(
            found,
            _checked(found, cases, reasons),
            set_aside(found.verdict, reasons),
            Estimates(meaning="log and trial, allowing for confounding" if log.any() else "the unconfounded rows"),
            Compared(baselines=_baselines(valued), bounds=_bounds(cases) if confounded.any() else None),
            Explained(policy_table=told.policy_table(), outside_trial=_outside(cases, compared)),
            Explained(subgroups=told.subgroups(), modifiers=told.modifiers(), by_benefit=told.by_benefit())
            if valued.trial.any() and len(cases.names) > 1
            else None,
            Provenance(
                source=source if valued.trial.any() else "Brackets hold all that the log leaves possible.",
                assumptions=_ASSUMPTIONS,
                chosen={"contexts": np.count_nonzero(model.initial).item(), "link": link},
            ),
        )
        policy = Policy(_familiar(cases), valued.rule, 1)
        return Solution(model, policy, found, {"mismatch": int(bool(reasons))}, ensemble=ensemble(valued))

    def alternatives(self, solution: Solution, settings: TermsSettings, context: Context) -> list[Policy]:
        assert solution.policy
        rule = solution.policy.rule
        assert isinstance(rule, BestAction)
        return [replace(solution.policy, rule=Leaning(rule, at)) for at in range(len(rule.actions))]


def _status_quo(cases: Cases, rows: Array) -> Value:
    return status_quo(
        without_covariates(replace(cases.net, clusters=cases.clusters)).select(rows), 1, cases.settings.level
    )[0]


def _checked(found: Findings, cases: Cases, mismatches: tuple[str, ...]) -> Checked:
    assert found.policy
    (low, high), charges, confounded = cases.limits, cases.terms.charges, cases.episodes.confounded
    promise = possible(found.policy, low + charges.min(), high + charges.max())[1]
    return Checked(checks=[promise, *[compatibility.as_check(mismatches)] * bool(np.ptp(1 * confounded))])


def _baselines(valued: Valuation) -> dict[str, Estimates]:
    """Return what the trial alone says, and what log and trial say if the log is taken at its word."""
    cases, everyone = valued.cases, np.ones(len(valued.cases), dtype=bool)
    alone = pooled = valued
    if valued.log.any() and valued.trial.any():
        trial = Cases(cases.episodes.select(valued.trial), cases.settings, cases.seed)
        rows = np.ones(len(trial), dtype=bool)
        alone = Valuation(trial, cross_fit(trial, ~rows, rows), Population.whole(trial), ~rows, rows, rows)
    if valued.log.any():
        usual = valued.fitted.usual
        values = usual.outcome + cases.terms.charges
        fitted = CrossFit(valued.fitted.outcomes, usual, Assignment.of(cases, everyone), values, values)
        pooled = Valuation(cases, fitted, Population.whole(cases), ~everyone, everyone, everyone)
    elif cases.episodes.confounded.any():
        pooled = Valuation(
            cases, cross_fit(cases, ~everyone, everyone), Population.whole(cases), ~everyone, everyone, everyone
        )
    found = {"no-obs": alone.estimates.but(meaning=ALONE)} if valued.trial.any() else {}
    return found | {"naive": pooled.estimates.but(meaning="log and trial pooled, as if nothing were hidden")}


def _bounds(cases: Cases) -> dict[str, Any]:
    log = without_covariates(cases.episodes).select(cases.episodes.confounded)
    pairs = zip(action_bounds(log, cases.outline, 1).items(), cases.terms.charges, strict=True)
    return {name: each.but(low=each.low + charge, high=each.high + charge) for (name, each), charge in pairs}


def _outside(cases: Cases, compared: Population) -> Outside | None:
    return Outside(share=compared.outside[cases.episodes.confounded].mean(), who=compared.who) if compared.who else None


def _familiar(cases: Cases) -> AsRecorded:
    """A number is unfamiliar if it lies beyond the data by half their range, and a label if the data lack it."""
    columns = cases.episodes.schema.observations
    low, high = np.fmin.reduce(cases.recorded), np.fmax.reduce(cases.recorded)
    slack = (high - low) / 2 * [column.labels is None for column in columns]
    return AsRecorded(cases.episodes.schema, low - slack, high + slack)
