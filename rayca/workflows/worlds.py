"""Tasks as worlds to learn in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pydantic import Field

from rayca.core.settings import MethodSettings
from rayca.core.types import Array, Rng, Schema, Simulator, Step
from rayca.data.translate import Translation
from rayca.protocols.model import Model
from rayca.simulation.world import ACTION_GRID, Choices, Observed, World
from rayca.tasks.task import Task


class GridSettings(MethodSettings):
    """The keys of a method whose learner takes continuous actions from a grid."""

    action_grid: int = Field(default=ACTION_GRID, ge=2, le=101)


def task_world(task: Task, domain: str | Sequence[str] | None = None, action_grid: int = ACTION_GRID) -> World:
    """A simulator that is its own model, as a tabular one is, shows its exact belief; any other its observation."""
    simulators, schema = tuple(task.in_domains(domain).values()), task.simulator.schema
    if len(simulators) == 1 and isinstance(simulators[0], Model):
        return simulators[0].world()
    limits = np.zeros((2, len(schema.actions))) if task.action_range is None else task.action_range
    simulator = simulators[0] if len(simulators) == 1 else Mixture(simulators)
    return World(simulator, Observed(schema), Choices.on_grid(schema, limits, action_grid), simulator.horizon)


class Wrapper:
    def __init__(self, inner: Simulator) -> None:
        self.inner, self.schema, self.horizon = inner, inner.schema, inner.horizon

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        return self.inner.reset(count, rng)


class Mixture(Wrapper):
    """Runs each episode in one of several simulators. The state's last column says which."""

    def __init__(self, simulators: Sequence[Simulator]) -> None:
        super().__init__(simulators[0])
        self.simulators = simulators
        first = self.inner.reset(1, np.random.default_rng(0))[0]
        self._shape, self._type = first.shape[1:], first.dtype

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        which = rng.integers(len(self.simulators), size=count)
        state, observation = self._in_each(which, lambda each, rows: each.reset(len(rows), rng))
        return state, observation

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        own = state[:, :-1].reshape(-1, *self._shape).astype(self._type)
        return Step(
            *self._in_each(state[:, -1].astype(int), lambda each, rows: each.step(own[rows], action[rows], rng))
        )

    def _in_each(self, which: Array, call: Callable[[Simulator, Array], Sequence[Any]]) -> list[Array]:
        groups = {at: np.flatnonzero(which == at) for at in np.unique(which)}
        parts = [
            [np.broadcast_to(each, (len(rows), *np.shape(each)[1:])) for each in call(self.simulators[at], rows)]
            for at, rows in groups.items()
        ]
        back = np.argsort(np.concatenate(list(groups.values())))
        state, *rest = (np.concatenate(each)[back] for each in zip(*parts, strict=True))
        return [np.column_stack([state.reshape(len(which), -1), which]), *rest]


class Translated(Wrapper):
    """A task's simulator, in a model's order of columns and labels."""

    def __init__(self, inner: Simulator, schema: Schema, name: str) -> None:
        super().__init__(inner)
        self.schema = schema
        self.see = Translation(inner.schema.observations, schema.observations, f"the task {name}")
        self.do = Translation(schema.actions, inner.schema.actions, "the policy")

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        state, observation = self.inner.reset(count, rng)
        return state, self.see(observation)

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        step = self.inner.step(state, self.do(action), rng)
        return step._replace(observation=self.see(step.observation))
