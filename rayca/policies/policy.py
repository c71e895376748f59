"""A policy: a filter that keeps the history, and a rule that acts on its features."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from rayca.core.types import Array, Column, Episodes, Filter, Label, Rng, Schema, Simulator, stream
from rayca.errors import InputError, quoted
from rayca.simulation.rollout import rollout

_REWARD = Column("reward")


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

    def session(self) -> Session:
        """Begin one episode."""
        return Session(self, self.actor())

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


class Session:
    """One episode of a policy, in the user's own labels."""

    def __init__(self, policy: Policy, actor: Actor) -> None:
        self._policy, self._actor = policy, actor
        self._warned = False

    @property
    def propensity(self) -> float:
        """The chance of the last action. It is 1 unless the policy is that of a planned trial."""
        return float(self._actor.propensity[0])

    def act(self, observation: Any = None, reward: float | None = None) -> Label | dict[str, Label]:
        """Return the next action, given what is seen now and the reward of the previous action.

        `observation` is a mapping from column name to value, a sequence in the columns' order or, with
        one column, the value itself. None means not recorded. With several action columns the result
        is a dict by column name.
        """
        schema = self._policy.schema
        cells = in_column_order(observation, schema.observations, "observation")
        encoded = np.array([[encode(*pair) for pair in zip(schema.observations, cells, strict=True)]], dtype=float)
        self._warn_once(cells, encoded)
        action = self._actor.act(encoded, np.array([encode(_REWARD, reward)]))[0]
        labels = {
            column.name: column.decode(value) for column, value in zip(schema.actions, action.tolist(), strict=True)
        }
        return labels if len(labels) > 1 else labels[schema.actions[0].name]

    def _warn_once(self, cells: Sequence[Any], encoded: Array) -> None:
        if not self._warned and True in (unfamiliar := self._policy.filter.unfamiliar(encoded)[0].tolist()):
            self._warned, first = True, unfamiliar.index(True)
            name = self._policy.schema.observations[first].name
            seen = f"{quoted(cells[first])} in {quoted(name)}"
            warnings.warn(
                f"{seen} was never seen in fitting, nor anything near it: the action is a guess.", stacklevel=3
            )


def in_column_order(given: Any, columns: Sequence[Column], what: str) -> list[Any]:
    """Return the cells of a mapping, a sequence or a lone value."""
    names = [column.name for column in columns]
    if given is None:
        return [None] * len(names)
    if hasattr(given, "keys"):  # a pandas row is no Mapping
        if not (absent := [name for name in names if name not in given]):
            return [given[name] for name in names]
        fault = f"no {quoted(absent[0])}"
    elif len(cells := list(given) if np.ndim(given) else [given]) == len(names):
        return cells
    else:
        fault = f"{len(cells)} values, not {len(names)}"
    raise InputError(f"the {what} has {fault}.\nIts columns are: {', '.join(map(quoted, names)) or 'none'}.")


def encode(column: Column, cell: Any) -> float:
    if cell is None or str(cell) in ("", "nan", "<NA>"):
        return np.nan
    try:
        value = column.encode(cell)
    except (TypeError, ValueError):
        value = np.inf
    if math.isinf(value):
        raise InputError(f"{quoted(column.name)}: {quoted(cell)} is not a finite number.\nPass one, or None.")
    return value


def imagined_return(model: Simulator, policy: Policy, seed: int) -> float:
    """Return what a model says that a policy earns."""
    count = max(20, min(2000, 2_000_000 // model.horizon))
    return float(rollout(model, Actor(policy), count, stream(seed, "imagine")).returns.mean())
