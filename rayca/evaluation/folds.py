"""The folds of some episodes, and what a policy is worth by their models and their held-out trial steps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rayca.core.settings import MethodSettings
from rayca.core.types import Array, Episodes, Rng, cut_off, stream
from rayca.evaluation import diagnostics, splits
from rayca.evaluation.doubly_robust import STUDY, Residuals, Scatter
from rayca.evaluation.estimate import Estimate, average
from rayca.evaluation.model_based import in_ensemble, played
from rayca.evaluation.residuals import PRIOR_STEPS, StepErrors, Validation
from rayca.policies.policy import Policy, choices_along, memories_along
from rayca.protocols.model import Model

FOLDS = 4
_TRIAL_STEPS, _STARTS = 100_000, 5000  # the most that are used: in all, and of each fold


class Appraisal(NamedTuple):
    """What one fold says of one policy."""

    in_model: Estimate  # its mean return, less the value function at the start
    starts: Array = np.zeros(0)  # the value function at the starts of the fold's episodes
    errors: StepErrors | None = None
    lead: Array | None = None  # of a policy with its own regression: by episode, how much better that predicts rewards

    @property
    def value(self) -> float:
        return self.in_model.mean + (self.starts.mean() if len(self.starts) else 0)


ByFold = Mapping[int, Appraisal]


class Valued(NamedTuple):
    by_model: Estimate
    corrected: Estimate  # by the trial: this is the doubly robust estimate
    remainder: Estimate = Estimate(0.0)  # what the correction may leave, which is no reason to trust the model more

    @property
    def stated(self) -> Estimate:
        return self.corrected + self.remainder


@dataclass(frozen=True, eq=False)
class Folds:
    """Rewards, in the episodes and in the models, are net of any costs."""

    episodes: Episodes
    actions: Array  # (actions, action columns)
    horizon: int
    settings: MethodSettings
    seed: int

    @cached_property
    def fold(self) -> Array:
        return splits.folds(self.episodes, FOLDS, stream(self.seed, "folds"))

    @cached_property
    def training(self) -> list[Array]:
        """For each fold, a mask of the episodes that its model may see. One episode alone must serve for both."""
        return [(self.fold != at) | (not self.fold.any()) for at in range(self.fold.max() + 1)]

    @cached_property
    def in_trial(self) -> Array:
        """The positions of the trial's episodes, or of evenly spaced ones of a very large trial."""
        rows = np.flatnonzero(~self.episodes.confounded)
        return rows[:: 1 + self.episodes.lengths[rows].clip(max=self.horizon).sum() // _TRIAL_STEPS]

    @cached_property
    def trial(self) -> Episodes:
        return cut_off(self.episodes.select(self.in_trial), np.full(len(self.in_trial), self.horizon))

    @cached_property
    def _units(self) -> Array:
        return splits.units_of(self.episodes)

    def _starting(self, fold: int) -> Array:
        rows = np.flatnonzero(self.fold == fold)
        return rows[:: 1 + len(rows) // _STARTS]

    def validation(self, model: Model, fold: int, rng: Rng) -> Validation:
        return Validation(model, self.actions, self.trial, self.fold[self.in_trial] == fold, rng)

    def appraised(self, validation: Validation, policy: Policy, steps: int, fold: int) -> Appraisal:
        episodes = played(validation.model, policy, steps, stream(self.seed, "play", fold))
        if not len(self.trial):
            return Appraisal(Estimate(episodes.returns.mean()))
        value, wanted = validation.value_function(episodes)
        imagined, real = (
            validation.at_start(policy, value, each.observations[each.first_rows[rows]])
            for each, rows in ((episodes, slice(None)), (self.episodes, self._starting(fold)))
        )
        in_model = Estimate.mean_of(episodes.returns - imagined, object())
        return Appraisal(in_model, real, validation.errors(policy, value, wanted))

    def valued(self, appraisals: ByFold) -> Valued:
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
            units[self.in_trial][self.trial.episode_of_step[steps]],
            units.max() + 1,
            scatter._replace(variance=drawn.var(axis=1, ddof=1)),
        )
        weights = weights * len(self.training) / len(appraisals)
        correction = residuals.weighted([weights])
        # A model that is off by so many standard deviations a step misplaces about half that share of the steps,
        # at which the weights aim. So the correction leaves an error of the order of its own square.
        off = abs(correction.mean) / (np.abs(weights).sum() * np.sqrt(scatter.variance) or np.inf)
        return Valued(by_model, by_model + correction + unseen, Estimate.allowance(correction.mean * min(off, 1) / 2))

    def choices(self, policy: Policy) -> Array:
        """Return the policy's action at each step of the trial."""
        trial = self.trial
        return choices_along(policy, memories_along(policy.filter, trial), trial.times) if len(trial) else trial.actions

    def disagreement(self, taken: Array, appraisals: ByFold) -> float:
        fold = self.fold[self.in_trial][self.trial.episode_of_step]
        differing = [
            (each.errors.chosen != taken).any(axis=1)[fold == at].sum()
            for at, each in appraisals.items()
            if each.errors
        ]
        return sum(differing) / max(len(taken), 1)
