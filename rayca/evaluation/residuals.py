"""What a model has wrong about a policy, step by step, by trial episodes that it was not fitted to.

A step's residual is its reward and the policy's value from there on, less what the model expected of the two. Summed
over the policy's own steps, residuals are the model's error in the policy's value. The trial's steps are not the
policy's, so those that took its action are weighted to stand for them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from rayca.core.types import Array, Episodes, Filter, Rng, Step
from rayca.policies.policy import Policy, choices_along, memories_along
from rayca.protocols.model import HasHiddenState, Model

PRIOR_STEPS = 4  # where the trial has fewer steps than this, the model's error is mostly left in doubt
_DRAWS, _DRAWN_STEPS = 16, 400_000  # of what may follow a step, and of all steps. 16 add a sixteenth to the variance.
_KEPT, _BY_CHANCE = (0.6, 0.9), 0.05  # how much of a quick and of a slow running mean carries over; the test for each
_LEAST_MOVEMENT = 0.1  # of a summary's size


class StepErrors(NamedTuple):
    """One policy's residuals, on the held-out trial steps that took its action."""

    steps: Array  # positions among the trial's steps
    sizes: Array
    drawn: Array  # (steps, draws): what they would be if the model were right
    weights: Array
    unmatched: float  # the square of how many of an episode's steps the weights do not stand for
    unmatched_share: float
    chosen: Array  # the policy's action at every step of the trial


@dataclass(frozen=True, eq=False)
class ValueFunction:
    """A policy's value in a model, linear in the model's features and the policy's next action."""

    coefficients: Array
    horizon: int

    @classmethod
    def fitted(cls, played: Episodes, features: Array, taken: Array, horizon: int) -> ValueFunction:
        """Solve Bellman's equation on the policy's own episodes, by least-squares temporal differences."""
        now = _terms(features, taken, horizon - played.times, horizon)
        change = now - np.roll(now, -1, axis=0)
        change[played.last_steps] = now[played.last_steps]
        ridge = np.ones(now.shape[1])
        ridge[:: len(ridge) // 3] = 1e-9  # the rewards' level is not shrunk
        return cls(np.linalg.solve(now.T @ change + np.diag(ridge), now.T @ played.rewards), horizon)

    def __call__(self, features: Array, taken: Array, times: Array) -> Array:
        return _terms(features, taken, self.horizon - times, self.horizon) @ self.coefficients


def _terms(features: Array, taken: Array, left: Array, horizon: int) -> Array:
    terms, left = np.hstack([features, taken]) * (left[:, None] > 0), left[:, None]
    return np.hstack([terms, terms * left / horizon, terms / np.maximum(left, 1)])


@dataclass(frozen=True, eq=False)
class Validation:
    """A model, and a trial of whose episodes it did not see those `held_out`. Actions are one-hot rows here."""

    model: Model
    actions: Array
    trial: Episodes
    held_out: Array
    rng: Rng

    def value_function(self, played: Episodes) -> tuple[ValueFunction, Array]:
        """Return that of the policy that played these episodes, and an episode's total of features by action."""
        features, taken = self._features(memories_along(self._filter, played)), self._one_hot(played.actions)
        wanted = taken.T @ np.hstack([features, self._habits(played)]) / len(played)
        return ValueFunction.fitted(played, features, taken, self.model.horizon), wanted

    def at_start(self, policy: Policy, value: ValueFunction, observations: Array) -> Array:
        times = np.zeros(len(observations), dtype=int)
        taken = self._one_hot(choices_along(policy, policy.filter.start(observations), times))
        return value(self._features(self._filter.start(observations)), taken, times)

    def errors(self, policy: Policy, value: ValueFunction, wanted: Array) -> StepErrors:
        trial = self.trial
        memory = memories_along(policy.filter, trial)
        chosen = choices_along(policy, memory, trial.times)
        agrees = (chosen == trial.actions).all(axis=1)
        weights, unmatched = _balanced(self._places[agrees], self._one_hot(trial.actions[agrees]), wanted)
        steps, own = np.flatnonzero(agrees & self._is_held_out), agrees[self._is_held_out].repeat(1 + self._draws)
        worth = np.zeros((0, 1 + self._draws))
        if len(steps):
            (seen, rewards, ended, features), rows = (each[own] for each in self._outcomes), steps.repeat(len(worth.T))
            then, times = policy.filter.update(memory[rows], trial.actions[rows], seen, rewards), trial.times[rows] + 1
            later = value(features, self._one_hot(choices_along(policy, then, times)), times)
            worth = (rewards + ~ended * later).reshape(len(steps), -1)
        apart = worth - worth[:, 1:].mean(axis=1, keepdims=True)
        share = np.average(unmatched / (wanted**2).sum(axis=1).clip(min=1e-300), weights=wanted[:, 0])
        weights = weights[self._is_held_out[agrees]]
        return StepErrors(steps, apart[:, 0], apart[:, 1:], weights, unmatched.sum(), share, chosen)

    def squared_errors(self) -> Array:
        """Return those of the rewards that the model expects, at the held-out steps."""
        real, drawn = np.split(self._outcomes[1].reshape(-1, 1 + self._draws), [1], axis=1)
        return (real[:, 0] - drawn.mean(axis=1)) ** 2 - drawn.var(axis=1, ddof=1) / self._draws

    def _one_hot(self, actions: Array) -> Array:
        return 1.0 * (actions[:, None] == self.actions).all(axis=2)

    @cached_property
    def _filter(self) -> Filter:
        return self.model.world().filter

    @cached_property
    def _memory(self) -> Array:
        return memories_along(self._filter, self.trial)

    def _summary(self, memory: Array) -> Array:
        return self.model.summary(memory) if isinstance(self.model, HasHiddenState) else self._filter.features(memory)

    @cached_property
    def _scale(self) -> tuple[Array, Array | float]:
        """A model's summary has one scale, and recorded columns each have their own."""
        summary = self._summary(self._memory)
        variances = summary.var(axis=0)
        spread = np.sqrt(variances * len(variances))
        if isinstance(self.model, HasHiddenState):  # a belief that hardly moves in the trial must not be blown up
            spread = np.sqrt(max(variances.sum(), _LEAST_MOVEMENT**2 * (summary**2).sum(axis=1).mean()))
        return summary.mean(axis=0), np.where(spread > 1e-6, spread, 1)

    def _features(self, memory: Array) -> Array:
        """Return a constant and the summary of each history, which then has a total variance of 1 in the trial."""
        return np.column_stack([np.ones(len(memory)), (self._summary(memory) - self._scale[0]) / self._scale[1]])

    @cached_property
    def _places(self) -> Array:
        return np.hstack([self._features(self._memory), self._habits(self.trial)])

    def _past_actions(self, episodes: Episodes, kept: float) -> Array:
        """Return running means of the actions before each step, less the trial's shares."""
        apart = self._one_hot(episodes.actions) - self._one_hot(self.trial.actions).mean(axis=0)
        means = np.zeros_like(apart)
        for time in range(1, episodes.lengths.max()):
            steps = episodes.first_steps[episodes.lengths > time] + time
            means[steps] = kept * means[steps - 1] + (1 - kept) * apart[steps - 1]
        return means

    @cached_property
    def _missed(self) -> dict[float, float]:
        """For each running mean that the rewards follow, where the model does not, the scale that this deserves.

        Something hidden may carry an action's effect on, and then a policy differs from the trial in a way that the
        model's summary does not show. Matching in that costs precision, so it is done only on evidence.
        """
        trial, found = self.trial, {}
        rows = np.arange(len(trial.actions)).repeat(_DRAWS // 4)
        errors = trial.rewards - self._step(rows).reward.reshape(len(trial.actions), -1).mean(axis=1)
        for kept in _KEPT if errors.std() > 1e-9 * np.abs(trial.rewards).max() else ():
            past = self._past_actions(trial, kept)
            # Only episodes that differ at one time are evidence: the rest is the passing of time itself.
            usual = (
                np.transpose([np.bincount(trial.times, each) for each in past.T]) / np.bincount(trial.times)[:, None]
            )
            past = (past - usual[trial.times]).round(9)
            slopes, _, rank, _ = np.linalg.lstsq(past, errors - errors.mean(), 1e-6)
            explained = ((past @ slopes) ** 2).sum() / errors.var()
            if rank and special.chdtrc(rank, explained) < _BY_CHANCE:
                found[kept] = np.sqrt(PRIOR_STEPS * (explained - rank) / (past**2).sum())
        return found

    def _habits(self, episodes: Episodes) -> Array:
        scaled = [scale * self._past_actions(episodes, kept) for kept, scale in self._missed.items()]
        return np.hstack([np.zeros((len(episodes.actions), 0)), *scaled])

    def _step(self, rows: Array) -> Step:
        """Take some of the trial's steps again, in the model."""
        trial, model = self.trial, self.model
        hidden = isinstance(model, HasHiddenState) and model
        state = hidden.states(self._memory[rows], self.rng) if hidden else trial.observations[trial.row_of_step[rows]]
        return model.step(state, trial.actions[rows], self.rng)

    @cached_property
    def _is_held_out(self) -> Array:
        return self.held_out[self.trial.episode_of_step]

    @cached_property
    def _draws(self) -> int:
        return int(np.clip(_DRAWN_STEPS // len(self.trial.actions), _DRAWS // 4, _DRAWS))

    @cached_property
    def _outcomes(self) -> tuple[Array, Array, Array, Array]:
        """For each held-out step in turn, what followed it, and then the model's draws of that."""
        trial, steps = self.trial, np.flatnonzero(self._is_held_out)
        rows, real = steps.repeat(1 + self._draws), slice(None, None, 1 + self._draws)
        memory, taken, step = self._memory[rows], trial.actions[rows], self._step(rows)
        seen, rewards, ended = np.array(step.observation, float), np.array(step.reward, float), step.terminated.copy()
        seen[real], rewards[real] = trial.observations[trial.row_of_step[steps] + 1], trial.rewards[steps]
        ended[real] = trial.ended[steps]
        # An episode that was cut off often lacks its last observation, and then so must the draws.
        cut = np.isin(steps, trial.last_steps[~trial.terminated])[:, None] & np.isnan(seen[real])
        seen[cut.repeat(1 + self._draws, axis=0)] = np.nan
        return seen, rewards, ended, self._features(self._filter.update(memory, taken, seen, rewards))


def _balanced(features: Array, taken: Array, wanted: Array) -> tuple[Array, Array]:
    """Return the smallest weights that give each action's steps about the totals `wanted`, and the squares left."""
    weights, unmatched = np.zeros(len(taken)), []
    for own, totals in zip(taken.T > 0, wanted, strict=True):
        rows = features[own]
        weights[own] = rows @ np.linalg.solve(rows.T @ rows + PRIOR_STEPS * np.eye(len(totals)), totals)
        unmatched.append(((totals - weights[own] @ rows) ** 2).sum())
    return weights, np.array(unmatched)
