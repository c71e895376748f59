"""The effects method."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from rayca.core.registry import KEYS_OF_A_PLANT
from rayca.core.types import MAX_STAGES, Array, Episodes
from rayca.data.design.allocation import refuse_pooling
from rayca.errors import InputError, quoted
from rayca.evaluation import compatibility, two_regimes
from rayca.evaluation.one_decision import trial_warnings
from rayca.methods.effects import arms, censoring, dose, population, stages
from rayca.methods.effects.cases import Cases
from rayca.methods.effects.rule import BestAction, Leaning
from rayca.methods.effects.settings import EffectsSettings
from rayca.policies.policy import Policy
from rayca.protocols.findings import Findings, Provenance, Studied
from rayca.protocols.method import Context, Method, Solution
from rayca.tabular.alphabet import Alphabet

MAX_CELLS = 2**25
_ASSUMPTIONS = {
    "trial": "In the trial, actions were chosen by chance, or from the recorded columns alone.",
    "log": "Nothing unrecorded drove both the log's actions and its outcomes. The data cannot show that.",
    "system": "The data and the place where the policy will be used are one system: like cases fare alike in each.",
    "order": "The columns were recorded before the decision, and one case's action does not change another's outcome.",
    "range": "No outcome is better or worse than the most extreme one in the data.",
    "events": "Among like cases with one action, those who were followed for less were no nearer to the event.",
    "received": "Being assigned an action matters only through what is received, and turns nobody against it.",
}


class Effects(Method):
    settings, version, takes_series, takes_clusters, takes_case_facts = EffectsSettings, 7, False, True, True

    def suits(self, episodes: Episodes, given: Collection[str]) -> bool:
        staged = episodes.lengths.max() > 1
        if (
            KEYS_OF_A_PLANT.union(["preset"]).intersection(given)
            or _unsuited(episodes)
            or (staged and "horizon" in given)
        ):
            return False
        return not staged or stages.beats_tables(episodes)

    def default_learner(self, settings: EffectsSettings) -> str:
        return "none"

    def seconds(self, settings: EffectsSettings, horizon: int) -> float:
        return 1.0

    def check(self, episodes: Episodes, settings: EffectsSettings) -> list[str]:
        if reason := _unsuited(episodes):
            raise InputError(reason)
        if settings.horizon not in (None, longest := episodes.lengths.max()):
            what = "one decision" if longest == 1 else f"these {longest} decisions"
            raise InputError(f"effects takes {what} an episode.\nLeave horizon out, or choose --method augmented.")
        if settings.learner not in (None, "none"):
            raise InputError("effects finds its policy with no learner.\nLeave it out, or choose --method augmented.")
        if (settings.budget or settings.tree) and (longest > 1 or _is_dose(episodes)):
            raise InputError("--budget and --tree take one decision among arms.\nLeave them out.")
        if _is_dose(episodes):
            if settings.cost or settings.allow:
                raise InputError("--cost and --allow take arms, and no dose.\nPut a dose's cost into the reward.")
            refuse_pooling(replace(episodes, files=None), "a fit of doses", by_site=True)
            return []
        if longest > 1:
            return stages.checked(episodes, settings)
        cases = Cases(episodes, settings, 0)
        if (cells := len(cases) * len(cases.names)) > MAX_CELLS:
            raise InputError(
                f"{len(cases):,} rows and {len(cases.names)} actions need {cells:,} values, and the limit is "
                f"{MAX_CELLS:,}.\nTake a sample of the log, or choose --method augmented."
            )
        cases.terms.allowed(cases.recorded[:1])
        if settings.budget and cases.terms.conditions[cases.reference or 0] is not None:
            raise InputError("--budget: the reference must be open to everyone.\nLeave it out of --allow.")
        notes, site = trial_warnings(episodes, cases.outline), episodes.schema.domain
        if site and cases.sites_were_assigned:
            notes.append(f"Each {quoted(site.name)} has one action, so the intervals count those, and not the rows.")
        elif site and len(site.labels or ()) > 1:
            notes.append(
                f"Actions are compared within each {quoted(site.name)}; name it in --obs for the policy to use it."
            )
        return notes

    def prepared(self, episodes: Episodes, settings: EffectsSettings) -> tuple[Episodes, Array]:
        episodes = settings.charged(episodes) if episodes.lengths.max() > 1 else episodes
        return censoring.completed(episodes, settings.follow_up), np.arange(len(episodes))

    def look_over(self, episodes: Episodes, settings: EffectsSettings) -> dict[str, Any]:
        if not episodes.confounded.any():
            return {}
        if episodes.lengths.max() > 1 or _is_dose(episodes):
            return two_regimes.looked_over(episodes, Alphabet.of(episodes))
        cases = Cases(episodes, settings, 0)
        found: dict[str, Any] = {"bounds": {name: each.model_dump() for name, each in arms.bounds(cases).items()}}
        if episodes.confounded.all():
            return found
        compared = population.compare(cases)
        reasons, outside = list(compared.mismatches), compared.described(cases)
        found |= {"confounding": compatibility.confounding(episodes, Alphabet.of(episodes))}
        found |= {"outside_trial": outside.model_dump()} if outside else {}
        return found | {"compatible": not reasons, "mismatches": reasons, "warnings": reasons}

    def fit(self, episodes: Episodes, settings: EffectsSettings, context: Context) -> Solution:
        declared = None if context.from_log is None else context.from_log & ~episodes.confounded
        cases = Cases(episodes, settings, context.seed, declared)
        kind = stages if episodes.lengths.max() > 1 else dose if _is_dose(episodes) else arms
        solution: Solution = kind.solved(cases, context)
        evidence, unconfounded = cases.evidence, not episodes.confounded.all()
        assumed = {"trial": unconfounded and evidence != "log", "log": cases.observational}
        assumed |= {"events": episodes.events is not None, "received": episodes.received is not None}
        source = f"Brackets hold {settings.level:.0%} intervals, from held-out rows of the {evidence}, each weighted "
        source += "by how likely its action was."
        about = Provenance(
            source=source if unconfounded else "Brackets hold all that the log leaves possible.",
            evidence=evidence,
            assumptions=tuple(text for key, text in _ASSUMPTIONS.items() if assumed.get(key, True)),
        )
        return replace(solution, findings=Findings.of(solution.findings, about, Studied(follow_up=episodes.follow_up)))

    def alternatives(self, solution: Solution, settings: EffectsSettings, context: Context) -> list[Policy]:
        if not (solution.policy and isinstance(rule := solution.policy.rule, BestAction)):
            return []
        return [replace(solution.policy, rule=Leaning(rule, at)) for at in range(len(rule.actions))]


def _is_dose(episodes: Episodes) -> bool:
    return any(column.labels is None for column in episodes.schema.actions)


def _unsuited(episodes: Episodes) -> str | None:
    longest, others = episodes.lengths.max(), "or choose --method augmented."
    if longest > MAX_STAGES or (longest > 1 and _is_dose(episodes)):
        return f"effects takes one decision an episode, or up to three among arms.\nPass --one-step, {others}"
    if not episodes.terminated[episodes.lengths < longest].all():
        return f"some episodes were cut off before their last stage.\nMark those that ended with --terminated, {others}"
    if _is_dose(episodes) and episodes.schema.actions[1:]:
        return f"effects takes arms, or one dose.\nPass --action-kind discrete, {others}"
    if _is_dose(episodes) and not np.ptp(episodes.actions):
        return "the dose never varied.\nPass --action-kind discrete."
    if (longest > 1 or _is_dose(episodes)) and (episodes.confounded.all() or episodes.schema.reward is None):
        return (
            f"for stages or a dose, effects needs a reward, and a trial or an --unconfounded log.\nGive one, {others}"
        )
    return None
