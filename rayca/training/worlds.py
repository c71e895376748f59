"""Tasks and fitted models as worlds to learn in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from rayca.core.types import Array, Rng, Schema, Simulator, Step
from rayca.data.translate import Translation
from rayca.models.structural.domain_filter import DomainFilter
from rayca.models.structural.model import StructuralModel
from rayca.simulation.world import ACTION_GRID, Choices, Observed, World
from rayca.tabular.pomdp import Pomdp

if TYPE_CHECKING:  # a saved policy opens without the tasks
    from rayca.tasks.task import Task


def model_world(model: Pomdp | StructuralModel, action_grid: int = ACTION_GRID) -> World:
    if isinstance(model, Pomdp):
        return World(model, model, Choices((model.alphabet.actions,)), model.horizon)
    choices = Choices.on_grid(model.schema, model.action_range, action_grid)
    return World(model, DomainFilter.unknowing(model.schema, model.dynamics), choices, model.horizon)


def task_world(task: Task, domain: str | Sequence[str] | None = None, action_grid: int = ACTION_GRID) -> World:
    """A tabular task shows its exact belief, and any other its observation."""
    if isinstance(task.simulator, Pomdp):
        task.in_domains(domain)
        return model_world(task.simulator)
    simulators, schema = tuple(task.in_domains(domain).values()), task.simulator.schema
    limits = np.zeros((2, len(schema.actions))) if task.action_range is None else task.action_range
    simulator = simulators[0] if len(simulators) == 1 else Mixture(simulators)
    return World(simulator, Observed(schema), Choices.on_grid(schema, limits, action_grid), simulator.horizon)


class _Wrapper:
    def __init__(self, inner: Simulator) -> None:
        self.inner, self.schema, self.horizon = inner, inner.schema, inner.horizon

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        return self.inner.reset(count, rng)


class Mixture(_Wrapper):
    """Runs each episode in one of several simulators. The state's last column says which."""

    def __init__(self, simulators: Sequence[Simulator]) -> None:
        super().__init__(simulators[0])
        self.simulators = simulators

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        which = rng.integers(len(self.simulators), size=count)
        state, observation = _pick(which, [each.reset(count, rng) for each in self.simulators])
        return np.column_stack([state, which]), observation

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        which = state[:, -1].astype(int)
        step = Step(*_pick(which, [each.step(state[:, :-1], action, rng)[:4] for each in self.simulators]))
        return step._replace(state=np.column_stack([step.state, which]))


def _pick(which: Array, results: Sequence[tuple[Array, ...]]) -> list[Array]:
    return [np.stack(options)[which, np.arange(len(which))] for options in zip(*results, strict=True)]


class Translated(_Wrapper):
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


class Cautious(_Wrapper):
    """A structural model that charges for leaving the bulk of its data, where it knows nothing.

    A log of random play may never reach the end of a track, so the model cannot know that there is one.
    """

    def __init__(self, model: StructuralModel, price: float) -> None:
        super().__init__(model)
        self.dynamics, self.price = model.dynamics, price

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        step = self.inner.step(state, action, rng)
        distance = self.dynamics.excess(step.observation, of_bulk=True).max(axis=1)
        charge = self.price * np.minimum(1, distance / 2)  # bounded, so that ending the episode does not pay
        return step._replace(reward=step.reward - charge)
