"""Any Gymnasium environment as a task: by its id, or from a user's `module:function`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from rayca.core.types import Array, Behaviour, Column, Rng, Schema, Step
from rayca.errors import InputError, printable, quoted
from rayca.simulation import spaces
from rayca.tasks.task import Task, simulator_task

_UNLIMITED_HORIZON = 1000
_BLOCK = 16

Env = gymnasium.Env[Any, Any]


@dataclass(eq=False)
class _Episode:
    """An environment keeps its own state, so it stands in for the state."""

    env: Env
    observation: Any
    idle: list[Env]  # where the environment goes when the episode is over
    running: bool = True

    def end(self) -> None:
        if self.running:
            self.running = False
            self.idle.append(self.env)

    __del__ = end  # whoever cuts an episode off simply drops it


class GymnasiumSimulator:
    def __init__(self, make: Callable[[], Env], env: Env) -> None:
        self.make, self.observation_space, self.action_space = make, env.observation_space, env.action_space
        self.schema = Schema(
            spaces.columns_of_space(env.observation_space, "obs"), spaces.columns_of_space(env.action_space, "action")
        )
        self.horizon = (env.spec and env.spec.max_episode_steps) or _limit(env) or _UNLIMITED_HORIZON
        self._idle = [_unlimited(env)]

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.make,)

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        episodes = np.empty(count, dtype=object)
        for at, seed in enumerate(rng.integers(2**31, size=count).tolist()):
            env = self._idle.pop() if self._idle else _unlimited(self.make())
            episodes[at] = _Episode(env, env.reset(seed=seed)[0], self._idle)
        return episodes, self._observations(episodes)

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        outcomes = np.tile([0.0, 0.0, 1.0], (len(state), 1))
        for episode, row, outcome in zip(state, action + _first_labels(self.schema.actions), outcomes, strict=True):
            if episode.running:
                episode.observation, *outcome[:], _ = episode.env.step(spaces.from_row(self.action_space, row))
                if outcome[1:].any():
                    episode.end()
        return Step(state, self._observations(state), outcomes[:, 0], outcomes[:, 1] > 0, outcomes[:, 2] > 0)

    def _observations(self, episodes: Array) -> Array:
        rows = np.vstack([spaces.to_rows(self.observation_space, each.observation) for each in episodes])
        return rows - _first_labels(self.schema.observations)

    def behaviour(self, rule: Callable[[Env, Any, Rng], Any]) -> Behaviour:
        def act(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
            actions = np.zeros((len(state), len(self.schema.actions)))
            for row, episode in zip(actions, state, strict=True):
                if episode.running:
                    chosen = rule(episode.env.unwrapped, episode.observation, rng)
                    played = spaces.from_row(self.action_space, spaces.to_rows(self.action_space, chosen)[0])
                    row[:] = spaces.to_rows(self.action_space, played)[0] - _first_labels(self.schema.actions)
            return actions

        return act


def _rebuilt(make: Callable[[], Env]) -> GymnasiumSimulator:
    return GymnasiumSimulator(make, make())


def _limit(env: Env) -> int | None:
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None


def _unlimited(env: Env) -> Env:
    """Episodes are cut off at our horizon, which may lie beyond the environment's own time limit."""
    wrapper = env
    while isinstance(wrapper, gymnasium.Wrapper):
        if isinstance(wrapper, gymnasium.wrappers.TimeLimit):
            wrapper._max_episode_steps = sys.maxsize
        wrapper = wrapper.env
    return env


def _first_labels(columns: tuple[Column, ...]) -> Array:
    """A discrete space's labels count up from its start, and our arrays hold their positions."""
    return np.array([column.labels[0] if column.labels else 0 for column in columns], dtype=float)


def is_registered(name: str) -> bool:
    return name in gymnasium.registry


def gymnasium_task(makers: Callable[[], Env] | Mapping[str, Callable[[], Env]], **more: Any) -> Task:
    """Make a task of what makes an environment, or of one such for each domain. `more` are other fields of `Task`."""
    named = dict(makers) if isinstance(makers, Mapping) else {"": makers}
    envs = {domain: make() for domain, make in named.items()}
    if odd := [env for env in envs.values() if not isinstance(env, gymnasium.Env)]:
        raise InputError(
            f"the task's function returned {quoted(type(odd[0]).__name__)}.\n"
            "Return a gymnasium.Env or a rayca.plugins.Task; see docs/tasks.md."
        )
    simulators = {domain: GymnasiumSimulator(named[domain], env) for domain, env in envs.items()}
    simulator, env = next(zip(simulators.values(), envs.values(), strict=True))
    limits, whole = spaces.limits(env.action_space), spaces.whole_numbers(env.action_space)
    sizes = np.array([len(column.labels or ()) for column in simulator.schema.actions])

    def at_random(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        luck = rng.random((len(state), len(sizes)))
        drawn = limits[0] * (sizes == 0) + luck * np.where(sizes > 0, sizes, limits[1] - limits[0] + whole)
        return np.where(whole, np.floor(drawn), drawn)

    rules = env.get_wrapper_attr("experts") if env.has_wrapper_attr("experts") else {}
    experts = {expert: simulator.behaviour(rule) for expert, rule in rules.items()}
    fields: dict[str, Any] = {"random": at_random, "experts": experts, "action_range": limits, "block": _BLOCK}
    return simulator_task(simulators if isinstance(makers, Mapping) else simulator, **fields | more)


def registered_task(name: str, arguments: Mapping[str, Any]) -> Task:
    try:
        return gymnasium_task(partial(gymnasium.make, name, **arguments))
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise InputError(
            f"the task {quoted(name)} cannot be made: {printable(str(error))}\nCheck its name, and what it needs."
        ) from None
