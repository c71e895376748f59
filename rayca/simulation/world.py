"""What a learner trains in: a simulator seen through a filter, stepped in batches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Filter, Rng, Schema, Simulator

ACTION_GRID = 9


@dataclass(frozen=True, eq=False)
class Choices:
    """The actions open to a learner, as independent heads. A head's rows are its options for some action columns."""

    heads: tuple[Array, ...]

    @classmethod
    def on_grid(cls, schema: Schema, limits: Array, points: int = ACTION_GRID) -> Choices:
        """Give each column a head: its labels or, if it is continuous, evenly spaced values within `limits`."""
        options = [
            np.arange(len(column.labels), dtype=float) if column.labels else np.linspace(low, high, points)
            for column, low, high in zip(schema.actions, *limits, strict=True)
        ]
        return cls(tuple(values[:, None] for values in options))

    @property
    def sizes(self) -> list[int]:
        return [len(head) for head in self.heads]

    def actions(self, picks: Array) -> Array:
        """Turn a pick for each head, shape (N, heads), into actions."""
        return np.hstack([head[pick] for head, pick in zip(self.heads, picks.T, strict=True)])

    def nearest(self, actions: Array) -> Array:
        parts = np.split(actions, np.cumsum([head.shape[1] for head in self.heads])[:-1], axis=1)
        pairs = zip(self.heads, parts, strict=True)
        return np.column_stack([np.abs(part[:, None] - head).sum(axis=2).argmin(axis=1) for head, part in pairs])

    def best(self, scores: Array) -> Array:
        """Return each head's highest-scoring pick. The heads' scores lie side by side, and more may follow."""
        if len(self.heads) == 1:
            return scores[:, : len(self.heads[0])].argmax(axis=1)[:, None]
        ends = np.cumsum(self.sizes)
        return np.column_stack(
            [scores[:, end - size : end].argmax(axis=1) for size, end in zip(self.sizes, ends, strict=True)]
        )

    def joined(self) -> Choices:
        """Return one head with every combination."""
        return Choices((self.actions(np.indices(self.sizes).reshape(len(self.heads), -1).T),))


@dataclass(frozen=True, eq=False)
class Observed:
    """The filter of a system that hides nothing: the features are the last observation, with labels one-hot."""

    schema: Schema

    def start(self, observation: Array) -> Array:
        return np.nan_to_num(observation)

    def update(self, memory: Array, action: Array, observation: Array, reward: Array) -> Array:
        return np.where(np.isnan(observation), memory, observation)

    def features(self, memory: Array) -> Array:
        pairs = zip(self.schema.observations, memory.T, strict=True)
        parts = [
            values[:, None] == np.arange(len(column.labels)) if column.labels else values for column, values in pairs
        ]
        return np.column_stack([memory[:, :0], *parts]).astype(float)

    def unfamiliar(self, observation: Array) -> Array:
        return np.zeros(observation.shape, dtype=bool)


@dataclass(frozen=True, eq=False)
class World:
    simulator: Simulator
    filter: Filter
    choices: Choices
    horizon: int
    only_choices: bool = False  # the simulator knows no amounts between its choices
    sign: int = 1  # a learner is paid the reward times this

    @property
    def feature_count(self) -> int:
        return Batch(self, 1, np.random.default_rng(0)).features.shape[1]


class Advance(NamedTuple):
    features: Array  # after the step, even where the episode has ended
    reward: Array
    terminated: Array
    truncated: Array


class Batch:
    """Episodes that run side by side. The caller restarts those that end."""

    def __init__(self, world: World, count: int, rng: Rng) -> None:
        self.world, self.rng = world, rng
        state, observation = world.simulator.reset(count, rng)
        self.state = state.copy()  # a simulator may return one array as both
        self.memory = world.filter.start(observation).copy()
        self.time = np.zeros(count, dtype=np.int64)
        self.steps = 0  # of all the episodes together

    @property
    def features(self) -> Array:
        return self.world.filter.features(self.memory).astype(np.float32)

    def step(self, action: Array) -> Advance:
        step = self.world.simulator.step(self.state, action, self.rng)
        self.state, self.time, self.steps = step.state, self.time + 1, self.steps + len(action)
        self.memory = self.world.filter.update(self.memory, action, step.observation, step.reward)
        cut = (self.time >= self.world.horizon) | step.truncated
        return Advance(self.features, self.world.sign * step.reward, step.terminated, cut & ~step.terminated)

    def restart(self, which: Array) -> None:
        if which.any():
            self.state[which], observation = self.world.simulator.reset(int(which.sum()), self.rng)
            self.memory[which], self.time[which] = self.world.filter.start(observation), 0
