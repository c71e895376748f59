"""From models that each lack one fold of some episodes to a policy, its value and the checks.

Each fold's model is the regression of the doubly robust estimator, and the fold's trial episodes correct it. Every
candidate is found again without the fold, so no episode values a policy that it helped to make.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from rayca.core.settings import MethodSettings
from rayca.core.types import Array, Episodes, Rng, cut_off, stream
from rayca.core.workers import parallel_calls
from rayca.evaluation import diagnostics, splits
from rayca.evaluation.doubly_robust import STUDY, Residuals, Scatter
from rayca.evaluation.estimate import Estimate, average
from rayca.evaluation.model_based import in_ensemble, played
from rayca.evaluation.residuals import PRIOR_STEPS, StepErrors, Validation
from rayca.evaluation.selection import select, unsettled
from rayca.evaluation.verdict import drawn_together, estimates, verdict
from rayca.policies.model_free import always, model_free
from rayca.policies.policy import Policy, choices_along, memories_along
from rayca.policies.terms import Terms
from rayca.protocols.findings import Advised, Checked, Findings, Provenance
from rayca.protocols.model import Model

FOLDS = 4
MODEL_FREE, FIXED = "from the trial alone, with no model", "fixed"
_PLAYED_STEPS, _TRIAL_STEPS, _STARTS = 20_000, 100_000, 5000  # of each policy in each fold; in all; of each fold
_NO_HELP = "The log was no help in finding the policy, which comes from the trial alone."
_SET_ASIDE = "The log was no help, so the trial is used alone."

Again = Callable[[Rng], Mapping[str, Policy]]
"""Finds the proposals again without one fold. Any that it leaves out are valued as they are."""


class Appraisal(NamedTuple):
    """What one fold says of one policy."""

    in_model: Estimate  # its mean return, less the value function at the start
    starts: Array = np.zeros(0)  # the value function at the starts of the fold's episodes
    errors: StepErrors | None = None

    @property
    def value(self) -> float:
        return self.in_model.mean + (self.starts.mean() if len(self.starts) else 0)


ByFold = Mapping[int, Appraisal]


class Valued(NamedTuple):
    by_model: Estimate
    by_trial: Estimate  # the same, corrected
    remainder: Estimate = Estimate(0.0)  # what the correction may leave, which is no reason to trust the model more

    @property
    def stated(self) -> Estimate:
        return self.by_trial + self.remainder


class Evaluation(NamedTuple):
    policy: Policy
    findings: Findings
    misled: str | None  # why the log is best set aside: the trial shows the models wrong, and owes them no policy


@dataclass(frozen=True, eq=False)
class CrossFit:
    """Rewards, in the episodes and in the models, are net of any costs."""

    episodes: Episodes
    actions: Array  # (actions, action columns)
    horizon: int
    settings: MethodSettings
    seed: int
    terms: Terms | None = None

    @cached_property
    def fold(self) -> Array:
        return splits.folds(self.episodes, FOLDS, stream(self.seed, "folds"))

    @cached_property
    def training(self) -> list[Array]:
        """For each fold, a mask of the episodes that its model may see. One episode alone must serve for both."""
        return [(self.fold != at) | (not self.fold.any()) for at in range(self.fold.max() + 1)]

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
        valued = [self._estimates(each) for each in columns]
        kinds = [FIXED] * count + [*proposals, MODEL_FREE][: len(columns) - count]
        open_ = [at for at in range(count) if self._terms.conditions[at] is None]
        running, sign = [*range(count, len(kinds)), *open_ * others] or [*range(count)], self.settings.sign
        winner = running[self._selected([columns[at] for at in running])]
        # The choice too is made again without each fold, or the luck that won it would count as value.
        again_chosen = {
            fold: appraisals[running[self._selected([columns[at] for at in running], fold)]]
            for fold, appraisals in enumerate(by_fold)
        }
        policy, kind = self._policy(kinds[winner], winner, proposals), kinds[winner]
        taken = self._choices(policy)
        value = unsettled(self._estimates(again_chosen).stated, self._disagreement(taken, again_chosen))
        actions = {name: each.stated for name, each in zip(self._names, valued, strict=False)}
        stated = estimates(value, actions, self.settings.level)
        gains = [(value - valued[at].stated) * sign for at in open_ if not self._is_fixed(taken, at) and at != winner]
        checked = self._checked(columns[winner], valued[winner], valued[:count])
        wrong = [check.detail for check in checked.checks or () if check.name == "effects" and not check.passed]
        unaided = kind not in proposals and bool(self.episodes.confounded.any())
        findings = Findings.of(
            stated,
            Advised(trial_value=stated.policy if len(taken) else None),
            diagnostics.reproduction(replayed),
            checked,
            Checked(warnings=[_NO_HELP]) if unaided and kind == MODEL_FREE else None,
            verdict(drawn_together(gains, self.seed), self.episodes, count),
            Provenance(chosen={"policy": kind}, source=self._source),
        )
        return Evaluation(policy, findings, f"{_SET_ASIDE} {wrong[0]}" if unaided and wrong else None)

    # The data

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
    def _in_trial(self) -> Array:
        """The positions of the trial's episodes, or of evenly spaced ones of a very large trial."""
        rows = np.flatnonzero(~self.episodes.confounded)
        return rows[:: 1 + self.episodes.lengths[rows].clip(max=self.horizon).sum() // _TRIAL_STEPS]

    @cached_property
    def _trial(self) -> Episodes:
        return cut_off(self.episodes.select(self._in_trial), np.full(len(self._in_trial), self.horizon))

    @cached_property
    def _units(self) -> Array:
        return splits.units_of(self.episodes)

    def _starting(self, fold: int) -> Array:
        rows = np.flatnonzero(self.fold == fold)
        return rows[:: 1 + len(rows) // _STARTS]

    @property
    def _source(self) -> str:
        if not len(self._trial):
            return "Brackets hold all that the log leaves possible, and the estimates rest on the model."
        return (
            f"Brackets hold {self.settings.level:.0%} intervals. Each value is that in a model, corrected by steps "
            "of the trial that neither the model nor the policy had seen."
        )

    # The candidates

    def _model_free(self, used: Array) -> Policy:
        trial = self._trial.select(used[self._in_trial])
        return model_free(trial, self.actions, self._terms, self.horizon, self.settings.discount or 1.0)

    def _policy(self, kind: str, at: int, proposals: Mapping[str, Policy]) -> Policy:
        if kind in proposals:
            return proposals[kind]
        if kind == MODEL_FREE:
            return self._model_free(np.ones(len(self.episodes), dtype=bool))
        return always(self.episodes, self.actions, self._terms, self.horizon, at)

    def _choices(self, policy: Policy) -> Array:
        """Return the policy's action at each step of the trial."""
        trial = self._trial
        return choices_along(policy, memories_along(policy.filter, trial), trial.times) if len(trial) else trial.actions

    def _is_fixed(self, taken: Array, action: int) -> bool:
        return bool(len(taken) and (taken == self.actions[action]).all())

    def _disagreement(self, taken: Array, appraisals: ByFold) -> float:
        fold = self.fold[self._in_trial][self._trial.episode_of_step]
        differing = [
            (each.errors.chosen != taken).any(axis=1)[fold == at].sum()
            for at, each in appraisals.items()
            if each.errors
        ]
        return sum(differing) / max(len(taken), 1)

    # One fold

    def _validated(
        self, model: Model, proposals: Mapping[str, Policy], again: Again | None, others: bool, fold: int
    ) -> tuple[list[Appraisal], diagnostics.Replayed]:
        """Appraise each fixed action, and then each candidate."""
        rng, used, count = stream(self.seed, "validate", fold), self.training[fold], len(self.actions)
        anywhere = replace(self._terms, conditions=(None,) * count)
        found = {**proposals, **(again(rng) if again else {})}
        policies = [always(self.episodes, self.actions, anywhere, self.horizon, at) for at in range(count)]
        policies += [found[kind] for kind in proposals]
        if others and len(self._trial) >= FOLDS:
            policies.append(self._model_free(used))
        validation = Validation(model, self.actions, self._trial, self.fold[self._in_trial] == fold, rng)
        steps = max(_PLAYED_STEPS, len(self._trial.actions))
        sizes = [steps // min(count, 5)] * count + [steps] * (len(policies) - count)
        appraisals = [self._appraised(validation, *each, fold) for each in zip(policies, sizes, strict=True)]
        return appraisals, diagnostics.replayed(model, self.episodes, self.fold == fold, rng)

    def _appraised(self, validation: Validation, policy: Policy, steps: int, fold: int) -> Appraisal:
        episodes = played(validation.model, policy, steps, stream(self.seed, "play", fold))
        if not len(self._trial):
            return Appraisal(Estimate(episodes.returns.mean()))
        value, wanted = validation.value_function(episodes)
        imagined, real = (
            validation.at_start(policy, value, each.observations[each.first_rows[rows]])
            for each, rows in ((episodes, slice(None)), (self.episodes, self._starting(fold)))
        )
        in_model = Estimate.mean_of(episodes.returns - imagined, object())
        return Appraisal(in_model, real, validation.errors(policy, value, wanted))

    # All the folds

    def _selected(self, candidates: Sequence[ByFold], without: int | None = None) -> int:
        """Choose by all the folds or, `without` one, by its own model and the other folds' trial episodes."""
        sign, alone = self.settings.sign, without is None or len(candidates[0]) == 1
        priors = [[it.value for at, it in each.items() if alone or at == without] for each in candidates]
        rest = [{at: it for at, it in each.items() if alone or at != without} for each in candidates]
        by_model = sign * np.mean(priors, axis=1)
        if not len(self._trial):
            return int(by_model.argmax())
        return select(by_model, [self._estimates(each).by_trial * sign for each in rest])

    def _estimates(self, appraisals: ByFold) -> Valued:
        if not (errors := [each.errors for each in appraisals.values() if each.errors]):
            by_model = in_ensemble([each.value for each in appraisals.values()])
            return Valued(by_model, by_model)
        units, rows = self._units, np.concatenate([*map(self._starting, appraisals)])
        centred = [each.starts - each.starts.mean() for each in appraisals.values()]
        by_model = average([each.in_model + each.starts.mean() for each in appraisals.values()])
        by_model += Estimate.mean_of(np.concatenate(centred), STUDY, units[rows], units.max() + 1)
        steps, sizes, drawn, weights = (np.concatenate(each) for each in list(zip(*errors, strict=True))[:4])
        scatter = Scatter.of(
            np.append(sizes, drawn) if len(steps) >= diagnostics.FEWEST_STEPS else self.episodes.rewards
        )
        # The model's error in a kind of step is taken to be as uncertain as the mean of `PRIOR_STEPS` such steps.
        unseen = Estimate.allowance(np.sqrt(np.mean([it.unmatched for it in errors]) * scatter.variance / PRIOR_STEPS))
        if not len(steps):
            return Valued(by_model, by_model + unseen)
        residuals = Residuals(
            sizes,
            sizes - sizes.mean(),
            units[self._in_trial][self._trial.episode_of_step[steps]],
            units.max() + 1,
            scatter._replace(variance=drawn.var(axis=1, ddof=1)),
        )
        weights = weights * len(self.training) / len(appraisals)
        correction = residuals.weighted([weights])
        # A model that is off by so many standard deviations a step misplaces about half that share of the steps,
        # at which the weights aim. So the correction leaves an error of the order of its own square.
        off = abs(correction.mean) / (np.abs(weights).sum() * np.sqrt(scatter.variance) or np.inf)
        return Valued(by_model, by_model + correction + unseen, Estimate.allowance(correction.mean * min(off, 1) / 2))

    def _checked(self, appraisals: ByFold, policy: Valued, actions: Sequence[Valued]) -> Checked:
        errors = [each.errors for each in appraisals.values() if each.errors]
        tried = Checked(checks=[diagnostics.borne_out(sum(len(each.steps) for each in errors))])
        if not errors:
            return tried
        share = float(np.mean([each.unmatched_share for each in errors]))
        detail = f"In the model, the policy takes {share:.0%} of its steps where the trial hardly shows its action."
        said, seen = (
            [policy.by_model - it.by_model for it in actions],
            [policy.by_trial - it.by_trial for it in actions],
        )
        effects = Checked(checks=[diagnostics.effects(self._names, said, seen, self.episodes)])
        return Findings.of(effects, diagnostics.support(share, detail), tried)
