"""From models that each lack one fold of some episodes to a policy, its value and the checks.

Each fold's model is the regression of the doubly robust estimator, and the fold's trial episodes correct it. The
candidates are found again without the fold, so that an episode does not value a policy that it helped to make.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Rng, stream
from rayca.core.workers import parallel_calls
from rayca.errors import quoted
from rayca.evaluation import diagnostics
from rayca.evaluation.advice import may_be_a_tie
from rayca.evaluation.folds import FOLDS, Appraisal, ByFold, Folds, Valued
from rayca.evaluation.selection import drawn_in, outpredicts, select, unless_beaten, unsettled
from rayca.evaluation.status_quo import possible_returns
from rayca.evaluation.verdict import drawn_together, estimates, verdict
from rayca.policies.model_free import RecentPast, always, model_free, squared_errors
from rayca.policies.policy import Policy, familiar_range
from rayca.policies.terms import Terms
from rayca.protocols.findings import Advised, Checked, Findings, Provenance
from rayca.protocols.model import Model

MODEL_FREE, FIXED = "from the trial alone, with no model", "fixed"
_PLAYED_STEPS = 20_000  # of each policy in each fold
_NO_HELP = "The log was no help in finding the policy, which comes from the trial alone."
_SET_ASIDE = "The log was no help, so the trial is used alone. This check failed with the log."

Again = Callable[[Rng], Mapping[str, Policy]]
"""Finds the proposals again without one fold. Any that it leaves out are valued as they are."""


class Evaluation(NamedTuple):
    policy: Policy
    findings: Findings
    misled: str | None  # why the log is best set aside: the trial shows the models wrong, and owes them no policy


@dataclass(frozen=True, eq=False)
class CrossFit(Folds):
    terms: Terms | None = None
    without_log: bool = False  # the models did not see it, and it only shows how episodes start

    def evaluated(
        self, models: Sequence[Model], proposals: Mapping[str, Policy], again: Sequence[Again] = (), others: bool = True
    ) -> Evaluation:
        """Choose among the proposals and, with `others`, the fixed actions and the policy from the trial alone."""
        calls = [
            partial(self._validated, each, proposals, again[at] if again else None, others, at)
            for at, each in enumerate(models)
        ]
        by_fold, replayed = zip(*parallel_calls(calls), strict=True)
        columns, count = [dict(enumerate(each)) for each in zip(*by_fold, strict=True)], len(self.actions)
        valued = [self.valued(each) for each in columns]
        kinds = [FIXED] * count + [*proposals, MODEL_FREE][: len(columns) - count]
        open_ = [at for at in range(count) if self._terms.conditions[at] is None]
        running, sign = [*range(count, len(kinds)), *open_ * others] or [*range(count)], self.settings.sign
        selected = partial(self._selected, [columns[at] for at in running], np.less(running, count))
        winner = running[selected()]
        # The choice too is made again without each fold, or the luck that won it would count as value.
        again_chosen = {fold: appraisals[running[selected(fold)]] for fold, appraisals in enumerate(by_fold)}
        kind, proposed = kinds[winner], count <= winner < count + len(proposals)
        policy = proposals[kind] if proposed else self._own_policy(winner)
        taken = self.choices(policy)
        value = unsettled(self.valued(again_chosen).stated, self.disagreement(taken, again_chosen))
        actions = {name: each.stated for name, each in zip(self._names, valued, strict=False)}
        stated = estimates(value, actions, self.settings.level, possible_returns(self.episodes, self.horizon))
        gains = [(value - valued[at].stated) * sign for at in open_ if not self._is_fixed(taken, at) and at != winner]
        with_log = bool(self.episodes.confounded.any()) and not self.without_log
        checked = self._checked(columns[winner], valued[winner], valued[:count], with_log and _outpredicts(columns[-1]))
        wrong = [check.detail for check in checked.checks or () if check.name == "effects" and not check.passed]
        unaided = with_log and not proposed
        findings = Findings.of(
            stated,
            Advised(
                trial_value=stated.policy,
                may_be_a_tie=with_log and may_be_a_tie(value, [*actions.values()], self.settings),
            )
            if len(taken)
            else None,
            diagnostics.reproduction(replayed),
            checked,
            Checked(warnings=[_NO_HELP]) if unaided and kind == MODEL_FREE else None,
            verdict(drawn_together(gains, self.seed), self.episodes, count),
            Provenance(chosen={"policy": kind}, source=self._source),
        )
        return Evaluation(policy, findings, f"{_SET_ASIDE} {wrong[0]}" if unaided and wrong else None)

    @property
    def _names(self) -> list[str]:
        return [self.episodes.schema.action_name(each) for each in self.actions]

    @cached_property
    def _terms(self) -> Terms:
        count = len(self.actions)
        return self.terms or Terms(
            self.episodes.schema.observations, np.zeros(count), (None,) * count, self.settings.sign
        )

    @cached_property
    def _history(self) -> RecentPast:
        return RecentPast(self.episodes.schema, self.actions, np.array(familiar_range(self.episodes)), 0.0)

    @property
    def _source(self) -> str:
        if not len(self.trial):
            return "Brackets hold all that the log leaves possible, and the estimates rest on the model."
        return (
            f"Brackets hold {self.settings.level:.0%} intervals. Each value is that in a model, corrected by "
            "held-out steps of the trial. A baseline is one model's word on its own policy, with rough intervals."
        )

    def _model_free(self, used: Array) -> Policy:
        trial = self.trial.select(used[self.in_trial])
        return model_free(trial, self.actions, self._terms, self.horizon, self.settings.discount or 1.0)

    def _own_policy(self, at: int) -> Policy:
        if at < len(self.actions):
            return always(self._history, self._terms, self.horizon, at)
        return self._model_free(np.ones(len(self.episodes), dtype=bool))

    def _is_fixed(self, taken: Array, action: int) -> bool:
        return bool(len(taken) and (taken == self.actions[action]).all())

    def _validated(
        self, model: Model, proposals: Mapping[str, Policy], again: Again | None, others: bool, fold: int
    ) -> tuple[list[Appraisal], diagnostics.Replayed]:
        """Appraise each fixed action, and then each candidate."""
        rng, used, count = stream(self.seed, "validate", fold), self.training[fold], len(self.actions)
        anywhere = replace(self._terms, conditions=(None,) * count)
        found = {**proposals, **(again(rng) if again else {})}
        policies = [always(self._history, anywhere, self.horizon, at) for at in range(count)]
        policies += [found[kind] for kind in proposals]
        if others and len(np.unique(self.fold[self.in_trial])) == FOLDS:
            policies.append(self._model_free(used))
        validation = self.validation(model, fold, rng)
        steps = max(_PLAYED_STEPS, len(self.trial.actions))
        sizes = [steps // min(count, 5)] * count + [steps] * (len(policies) - count)
        appraisals = [self.appraised(validation, *each, fold) for each in zip(policies, sizes, strict=True)]
        if len(policies) > count + len(proposals):
            tried = self.trial.select(validation.held_out)
            lead = validation.squared_errors() - squared_errors(policies[-1], tried)
            appraisals[-1] = appraisals[-1]._replace(lead=np.bincount(tried.episode_of_step, lead))
        held_out = (self.fold == fold) & ~(self.without_log & self.episodes.confounded)
        return appraisals, diagnostics.replayed(model, self.episodes, held_out, rng)

    def _selected(self, candidates: Sequence[ByFold], fixed: Array, without: int | None = None) -> int:
        """Choose by all the folds or, `without` one, by its own model and the other folds' trial episodes."""
        sign, alone = self.settings.sign, without is None or len(candidates[0]) == 1
        priors = np.array([[it.value for it in each.values()] for each in candidates])
        priors[fixed] = drawn_in(priors[fixed])
        rest = [{at: it for at, it in each.items() if alone or at != without} for each in candidates]
        by_model = sign * (priors.mean(axis=1) if alone else priors[:, without])
        if not len(self.trial):
            return int(by_model.argmax())
        corrected = [self.valued(each).corrected * sign for each in rest]
        favourite = next((at for at, each in enumerate(rest) if _outpredicts(each)), None)
        return select(by_model, corrected) if favourite is None else unless_beaten(favourite, corrected)

    def _checked(self, appraisals: ByFold, policy: Valued, actions: Sequence[Valued], refuted: bool) -> Checked:
        errors = [each.errors for each in appraisals.values() if each.errors]
        tried = diagnostics.borne_out(sum(len(each.steps) for each in errors))
        if not errors:
            return tried
        share = float(np.mean([each.unmatched_share for each in errors]))
        detail = f"In the model, the policy takes {share:.0%} of its steps where the trial hardly shows its action."
        best = max(range(len(actions)), key=lambda at: self.settings.sign * actions[at].by_model.mean)
        leaders = {
            "the policy's value": policy,
            f"the value of always taking {quoted(self._names[best])}": actions[best],
        }
        gaps = {
            f"{ours} less that of always taking {quoted(name)}": (
                one.by_model - other.by_model,
                one.corrected - other.corrected,
            )
            for ours, one in leaders.items()
            for name, other in zip(self._names, actions, strict=True)
            if one is not other
        }
        effects = Checked(checks=[diagnostics.effects(gaps, self.episodes, refuted)])
        return Findings.of(effects, diagnostics.support(share, detail), tried)


def _outpredicts(appraisals: ByFold) -> bool:
    leads = [each.lead for each in appraisals.values() if each.lead is not None]
    return bool(leads) and outpredicts(np.concatenate(leads))
