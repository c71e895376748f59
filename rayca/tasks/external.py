"""Any Gymnasium environment as a task: by its id, or from a user's `module:function`."""

from __future__ import annotations

import hashlib
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rayca.core.types import Array, Behaviour, Column, Rng, Schema, Step
from rayca.errors import InputError, printable, quoted
from rayca.simulation import spaces
from rayca.tasks.task import Task

_UNLIMITED_HORIZON = 1000
_BLOCK = 16

Env = gymnasium.Env[Any, Any]


@dataclass(eq=False)
class _Episode:
    """An environment keeps its own state, so it stands in for the state."""

    env: Env
    observation: Any
    running: bool = True


class GymnasiumSimulator:
    def __init__(self, make: Callable[[], Env], env: Env) -> None:
        self.make, self.observation_space, self.action_space = make, env.observation_space, env.action_space
        self.schema = Schema(
            spaces.columns_of_space(env.observation_space, "obs"), spaces.columns_of_space(env.action_space, "action")
        )
        self.horizon = (env.spec and env.spec.max_episode_steps) or _limit(env) or _UNLIMITED_HORIZON
        self._idle = [env]

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.make,)

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        episodes = np.empty(count, dtype=object)
        for at, seed in enumerate(rng.integers(2**31, size=count).tolist()):
            env = self._idle.pop() if self._idle else self.make()
            episodes[at] = _Episode(env, env.reset(seed=seed)[0])
        return episodes, self._observations(episodes)

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        outcomes = np.tile([0.0, 0.0, 1.0], (len(state), 1))
        for episode, row, outcome in zip(state, action + _first_labels(self.schema.actions), outcomes, strict=True):
            if episode.running:
                episode.observation, *outcome[:], _ = episode.env.step(spaces.from_row(self.action_space, row))
                if outcome[1:].any():
                    episode.running = False
                    self._idle.append(episode.env)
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
                    row[:] = spaces.to_rows(self.action_space, chosen)[0] - _first_labels(self.schema.actions)
            return actions

        return act


def _rebuilt(make: Callable[[], Env]) -> GymnasiumSimulator:
    return GymnasiumSimulator(make, make())


def _limit(env: Env) -> int | None:
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None


def _first_labels(columns: tuple[Column, ...]) -> Array:
    """A discrete space's labels count up from its start, and our arrays hold their positions."""
    return np.array([column.labels[0] if column.labels else 0 for column in columns], dtype=float)


def is_registered(name: str) -> bool:
    return name in gymnasium.registry


def external_task(name: str) -> Task:
    make, fingerprint = _factory(name)
    try:
        env = make()
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(
            f"the task {quoted(name)} cannot be made: {printable(str(error))}\nCheck its name, and what it needs."
        ) from None
    if not isinstance(env, gymnasium.Env):
        raise InputError(
            f"{quoted(name)} returned {quoted(type(env).__name__)}.\nReturn a gymnasium.Env; see docs/tasks.md."
        )
    simulator, limits = GymnasiumSimulator(make, env), spaces.limits(env.action_space)
    sizes = np.array([len(column.labels or ()) for column in simulator.schema.actions])

    def at_random(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        luck = rng.random((len(state), len(sizes)))
        return np.where(sizes > 0, np.floor(luck * sizes), limits[0] + luck * (limits[1] - limits[0]))

    rules = env.get_wrapper_attr("experts") if env.has_wrapper_attr("experts") else {}
    experts = {expert: simulator.behaviour(rule) for expert, rule in rules.items()}
    return Task(name, simulator, at_random, experts, action_range=limits, block=_BLOCK, fingerprint=fingerprint)


def _factory(name: str) -> tuple[Callable[[], Env], str | None]:
    """Return what makes the environment, and a hash of the user's source. Gymnasium's `module:Id-v0` works too."""
    module_name, colon, function = name.partition(":")
    if not colon:
        return partial(gymnasium.make, name), None
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name.removesuffix(".py"))
    except (ImportError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"the task {quoted(name)} cannot be imported: {printable(str(error))}.\n"
            "Run from the folder that holds the module, or install it."
        ) from None
    source = getattr(module, "__file__", None)
    fingerprint = hashlib.sha256(Path(source).read_bytes()).hexdigest()[:16] if source else None
    if is_registered(function):
        return partial(gymnasium.make, function), fingerprint
    make = getattr(module, function, None)
    try:
        inspect.signature(make).bind()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise InputError(
            f"{quoted(module_name)} has no function {quoted(function)} that takes no arguments.\n"
            "Write one that returns a gymnasium.Env."
        ) from None
    return make, fingerprint  # type: ignore[return-value]
