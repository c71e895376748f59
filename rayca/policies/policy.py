"""A policy: a filter that keeps the history, and a rule that acts on its features."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

import numpy as np

from rayca.core.types import Array, Episodes, Filter, Rng, Schema, Simulator, stream
from rayca.policies.session import Session
from rayca.simulation.rollout import rollout

if TYPE_CHECKING:
    from rayca.core.store import Location


class Rule(Protocol):
    def choose(self, features: Array, steps_left: int) -> Array:
        """Return an action for each row of features, shape (N, action columns)."""


class Scores(NamedTuple):
    """What a rule makes of some single decisions. The arrays after `chosen` have the shape (N, actions)."""

    actions: Array  # (actions, action columns)
    chosen: Array
    values: Array
    low: Array
    high: Array
    given_intention: Array | None  # what to do if the decision maker intends each action


@runtime_checkable
class Scoring(Protocol):
    """A rule that knows what each action is worth."""

    def score(self, features: Array) -> Scores: ...


@runtime_checkable
class Contrasting(Protocol):
    def effects(self, features: Array) -> tuple[int, Array, Array, Array]:
        """Return the reference, and each action's effect against it on each case, with the ends of its interval."""


@dataclass(frozen=True, eq=False)
class Policy:
    """Acts from raw observations, with no data, task or Ray. Start each episode with `session()`."""

    filter: Filter
    rule: Rule
    horizon: int
    stride: int = field(default=1, kw_only=True)  # the steps of the system that each action is held for

    @property
    def schema(self) -> Schema:
        return self.filter.schema

    def session(self, *, episode: object = None, record: Location | None = None) -> Session:
        """Begin one episode. With a `record`, its steps are added to that file, and an `episode` in it is taken up."""
        return Session(self, self.actor(), episode, record)

    @property
    def plain(self) -> Policy:
        """The policy with no exploration, where it is that of a planned trial."""
        return Policy(self.filter, self.rule, self.horizon, stride=self.stride)

    def actor(self, horizon: int | None = None) -> Actor:
        return Actor(self, horizon)


class Actor:
    """A policy running a batch of episodes, on arrays. It is a `Behaviour` that ignores the state."""

    def __init__(self, policy: Policy, horizon: int | None = None) -> None:
        self.policy, self.steps_left = policy, horizon or policy.horizon
        self._last: tuple[Array, Array] | None = None
        self.steps_taken, self.features = 0, np.zeros((0, 0))
        self.propensity = np.ones(1)  # the chance of each of the last actions

    def __call__(self, state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return self.act(observation, reward)

    def act(self, observation: Array, reward: Array) -> Array:
        history = self.policy.filter
        memory = history.update(*self._last, observation, reward) if self._last else history.start(observation)
        # Past the horizon nobody knows when the episode will end, so look as far ahead as possible.
        steps_left = self.steps_left if self.steps_left > 0 else self.policy.horizon
        self.features = history.features(memory)
        action = self.policy.rule.choose(self.features, steps_left)
        self._last, self.steps_left, self.steps_taken = (memory, action), self.steps_left - 1, self.steps_taken + 1
        return action

    @property
    def last_action(self) -> Array:
        assert self._last
        return self._last[1]

    def took(self, action: Array) -> None:
        """Say that these actions were taken in place of the last ones."""
        assert self._last
        self._last = self._last[0], action


def familiar_range(episodes: Episodes) -> tuple[Array, Array]:
    """A number is unfamiliar if it lies beyond the data by half their range, and a label if the fit lacks it."""
    low, high = (np.nan_to_num(each.reduce(episodes.observations)) for each in (np.fmin, np.fmax))
    amounts = np.array([column.labels is None for column in episodes.schema.observations], dtype=bool)
    return np.where(amounts, low - (high - low) / 2, 0), np.where(amounts, high + (high - low) / 2, np.inf)


def memories_along(history: Filter, episodes: Episodes) -> Array:
    """Return a filter's memory before each step of some recorded episodes."""
    memory = history.start(episodes.observations[episodes.first_rows])
    found, steps = np.empty((len(episodes.actions), *memory.shape[1:]), memory.dtype), episodes.first_steps
    for time in range(1, episodes.lengths.max() + 1):
        found[steps] = memory
        goes_on = episodes.lengths[episodes.episode_of_step[steps]] > time
        if len(steps := steps[goes_on]):
            following = episodes.observations[episodes.row_of_step[steps] + 1]
            memory = history.update(memory[goes_on], episodes.actions[steps], following, episodes.rewards[steps])
        steps = steps + 1
    return found


def choices_along(policy: Policy, memory: Array, times: Array) -> Array:
    """Return the policy's action for each memory of its filter, after so many steps."""
    features, chosen = policy.filter.features(memory), np.empty((len(times), len(policy.schema.actions)))
    order = np.argsort(times, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(times[order])) + 1):
        left = policy.horizon - int(times[rows[0]])
        chosen[rows] = policy.rule.choose(features[rows], left if left > 0 else policy.horizon)
    return chosen


def imagined_return(model: Simulator, policy: Policy, seed: int) -> float:
    """Return what a model says that a policy earns."""
    count = max(20, min(2000, 2_000_000 // model.horizon))
    return float(rollout(model, Actor(policy), count, stream(seed, "imagine")).returns.mean())
