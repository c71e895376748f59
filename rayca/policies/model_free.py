"""A policy from a trial alone, with no model: fitted Q-iteration, linear in the columns and the recent past."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rayca.core.types import Array, Episodes, Schema
from rayca.policies.policy import Policy, familiar_range, memories_along
from rayca.policies.terms import Terms

# Running means of past actions and rewards stand in for whatever hidden state carries their effects, quick or slow.
KEPT = np.array([0.0, 0.6, 0.9])
_LOOKAHEAD, _MOST_COEFFICIENTS, _MOST_STEPS, _FARTHEST = 32, 240, 50_000, 6.0
_FIRST_ROUNDS, _LATER_ROUNDS = 30, 4


@dataclass(frozen=True, eq=False)
class RecentPast:
    """A filter. Its memory is each column's last recorded value, and then the running means."""

    schema: Schema
    actions: Array  # (actions, action columns)
    limits: Array  # (2, columns): beyond these a value is unfamiliar
    usual_reward: float
    charges: Array | None = None  # added to each action's reward, where the rule was fitted net of costs

    def start(self, observation: Array) -> Array:
        return np.hstack([observation, np.zeros((len(observation), len(KEPT) * (len(self.actions) + 1)))])

    def update(self, memory: Array, action: Array, observation: Array, reward: Array) -> Array:
        width, taken = observation.shape[1], (action[:, None] == self.actions).all(axis=2)
        paid = reward - self.usual_reward + (0 if self.charges is None else taken @ self.charges)
        latest = np.column_stack([taken, np.nan_to_num(paid)])
        means = memory[:, width:] * KEPT.repeat(latest.shape[1]) + np.kron(1 - KEPT, latest)
        return np.hstack([np.where(np.isnan(observation), memory[:, :width], observation), means])

    def features(self, memory: Array) -> Array:
        return memory

    def unfamiliar(self, observation: Array) -> Array:
        return (observation < self.limits[0]) | (observation > self.limits[1])


@dataclass(frozen=True, eq=False)
class LinearValues:
    """Takes the allowed action of the highest value. An input is a part of the memory, or whether it is some label."""

    actions: Array
    terms: Terms
    columns: Array
    labels: Array  # NaN for an amount
    centre: Array
    scale: Array
    coefficients: Array  # (steps left, a constant and the inputs, actions)

    def inputs(self, memory: Array) -> Array:
        values = np.where(self._amounts, memory[:, self.columns], memory[:, self.columns] == self.labels)
        standard = np.nan_to_num((values - self.centre) / self.scale).clip(-_FARTHEST, _FARTHEST)
        return np.column_stack([np.ones(len(memory)), standard])

    @cached_property
    def _amounts(self) -> Array:
        return np.isnan(self.labels)

    def allowed(self, memory: Array) -> Array:
        return self.terms.allowed(memory[:, : len(self.terms.columns)])

    def choose(self, features: Array, steps_left: int) -> Array:
        values = self.inputs(features) @ self.coefficients[min(steps_left, len(self.coefficients)) - 1]
        return self.actions[np.where(self.allowed(features), values, -np.inf).argmax(axis=1)]


def model_free(trial: Episodes, actions: Array, terms: Terms, horizon: int, discount: float = 1.0) -> Policy:
    """The trial's rewards are net of any costs. An action that it never took is chosen only if no other is allowed."""
    trial = trial.select(slice(None, None, 1 + len(trial.actions) // _MOST_STEPS))
    history = RecentPast(trial.schema, actions, np.array(familiar_range(trial)), float(trial.rewards.mean()))
    now, taken = memories_along(history, trial), (trial.actions[:, None] == actions).all(axis=2)
    then = history.update(now, trial.actions, trial.observations[trial.row_of_step + 1], trial.rewards)
    rule = _blank_rule(trial, now, actions, terms)
    inputs, later, closed = rule.inputs(now), rule.inputs(then), np.where(rule.allowed(then), 0, -np.inf)
    untried = np.where(taken.any(axis=0), 0, -1e30)
    design = np.hstack([inputs, *(inputs * own[:, None] for own in taken.T)])

    def by_action(coefficients: Array) -> Array:
        shared, *own = coefficients.reshape(-1, inputs.shape[1])
        return shared[:, None] + np.transpose(own)

    of_rewards, of_future = (_Relevance(design) for _ in range(2))
    stages = [by_action(of_rewards.fit(terms.sign * trial.rewards, _FIRST_ROUNDS))]
    for left in range(1, min(horizon, _LOOKAHEAD)):
        best = (later @ stages[-1] + closed + untried).argmax(axis=1)
        future = discount * ~trial.ended * (later @ stages[-1])[np.arange(len(later)), best]
        stages.append(stages[0] + by_action(of_future.fit(future, _FIRST_ROUNDS if left == 1 else _LATER_ROUNDS)))
    coefficients = np.array(stages)
    coefficients[:, 0] += untried
    return Policy(history, replace(rule, coefficients=coefficients), horizon)


def squared_errors(policy: Policy, episodes: Episodes) -> Array:
    """Return those of the rewards that a policy of `model_free` expects, at each step of other episodes."""
    rule = policy.rule
    assert isinstance(rule, LinearValues)
    values = rule.inputs(memories_along(policy.filter, episodes)) @ rule.coefficients[0]
    expected = rule.terms.sign * values[(episodes.actions[:, None] == rule.actions).all(axis=2)]
    return (episodes.rewards - expected.clip(episodes.rewards.min(), episodes.rewards.max())) ** 2


def always(history: RecentPast, terms: Terms, horizon: int, action: int) -> Policy:
    actions = history.actions
    none, preferred = np.zeros(0), np.eye(len(actions))[action].reshape(1, 1, -1)
    rule = LinearValues(actions, terms, none.astype(int), none, none, none, preferred)
    return Policy(history, rule, horizon)


def _blank_rule(trial: Episodes, memory: Array, actions: Array, terms: Terms) -> LinearValues:
    """Where there are too many inputs, those stay that say most of the reward."""
    sizes = [len(column.labels or ()) for column in trial.schema.observations]
    sizes += [0] * (memory.shape[1] - len(sizes))
    columns = np.repeat(np.arange(len(sizes)), [size if size > 2 else 1 for size in sizes])
    labels = np.concatenate([np.arange(size) if size > 2 else [np.nan] for size in sizes])
    facts, reward = np.zeros((3, len(columns))), trial.rewards - trial.rewards.mean()
    for at, (column, label) in enumerate(zip(columns, labels, strict=True)):
        values = memory[:, column] if np.isnan(label) else 1.0 * (memory[:, column] == label)
        if (known := ~np.isnan(values)).any() and np.ptp(values[known]):
            centre, scale = values[known].mean(), values[known].std()
            facts[:, at] = centre, scale, abs((values[known] - centre) @ reward[known]) / scale
    kept = np.argsort(-facts[2], kind="stable")[: max(_MOST_COEFFICIENTS // (len(actions) + 1) - 1, 1)]
    kept = kept[facts[1, kept] > 0]
    return LinearValues(actions, terms, columns[kept], labels[kept], facts[0, kept], facts[1, kept], np.zeros(0))


class _Relevance:
    """Bayesian regression with a variance of its own for each coefficient, found as MacKay (1992) does.

    The first column is a constant, and the variances carry over from one target to the next.
    """

    def __init__(self, design: Array) -> None:
        self.design, self.gram = design, design.T @ design
        self.variances = np.full(design.shape[1], 1 / design.shape[1])

    def fit(self, target: Array, rounds: int) -> Array:
        from scipy.linalg import lapack  # a stored policy needs NumPy alone

        centre, spread, count = target.mean(), target.std() or 1.0, len(target)
        totals, noise = self.design.T @ (target - centre) / spread, 1.0
        for _ in range(rounds):
            # The covariance is root.T @ root, and only its diagonal is needed.
            root = lapack.dtrtri(np.linalg.cholesky(self.gram / noise + np.diag(1 / self.variances)), lower=True)[0]
            mean, settled = root.T @ (root @ totals) / noise, 1 - np.einsum("ij,ij->j", root, root) / self.variances
            noise = max(count - 2 * mean @ totals + mean @ self.gram @ mean, 1e-4 * count) / max(
                count - settled.sum(), 1
            )
            self.variances = np.clip(mean**2 / np.maximum(settled, 1e-12), 0.01 / count, 1e3)
        return spread * mean + centre * (np.arange(len(mean)) == 0)
