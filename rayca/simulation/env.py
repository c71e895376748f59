"""Any task or fitted model as a Gymnasium environment."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rayca.core.types import Array
from rayca.simulation.world import Batch, World

Spaces = tuple[spaces.Box, spaces.Space[Any], Callable[[Array], Array]]
_LARGEST = float(np.finfo(np.float32).max)


def _spaces(world: World, continuous: bool) -> Spaces:
    """Return the observation space, the action space, and the map from a batch of its actions to the simulator's."""
    choices, width = world.choices, world.feature_count
    observations = spaces.Box(-_LARGEST, _LARGEST, (width,), np.float32)
    if continuous:
        low, high = (np.concatenate([extreme(head, axis=0) for head in choices.heads]) for extreme in (np.min, np.max))
        return observations, spaces.Box(np.float32(low), np.float32(high)), lambda actions: np.clip(actions, low, high)
    discrete = spaces.Discrete(choices.sizes[0]) if len(choices.heads) == 1 else spaces.MultiDiscrete(choices.sizes)
    return observations, discrete, choices.actions


def _ends(world: World, terminated: Array, truncated: Array) -> tuple[Array, Array]:
    """Nothing follows a single decision, so a learner must not add a value for what would."""
    return (terminated | truncated, np.zeros_like(truncated)) if world.horizon == 1 else (terminated, truncated)


class WorldEnv(gymnasium.Env[Array, Any]):
    """One episode at a time. Actions are picks from the world's choices or, if `continuous`, the values themselves."""

    def __init__(self, world: World, continuous: bool = False) -> None:
        self.world, self.continuous = world, continuous
        self._batch: Batch | None = None
        self.observation_space, self.action_space, self._decode = _spaces(world, continuous)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._batch = Batch(self.world, 1, self.np_random)
        return self._batch.features[0], {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._batch is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        features, reward, terminated, truncated = self._batch.step(self._decode(np.reshape(action, (1, -1))))
        terminated, truncated = _ends(self.world, terminated, truncated)
        return features[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), {}


class WorldVectorEnv(VectorEnv[Array, Array, Array]):
    """Many episodes in one batch. The step after an episode's end restarts it, and ignores the action."""

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(self, world: World, num_envs: int, continuous: bool = False) -> None:
        self.world, self.num_envs, self.continuous = world, num_envs, continuous
        self._batch: Batch | None = None
        self.single_observation_space, self.single_action_space, self._decode = _spaces(world, continuous)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._batch, self._ended = Batch(self.world, self.num_envs, self.np_random), np.zeros(self.num_envs, dtype=bool)
        return self._batch.features, {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        if self._batch is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        advance, running = self._batch.step(self._decode(np.reshape(actions, (self.num_envs, -1)))), ~self._ended
        self._batch.restart(self._ended)
        terminated, truncated = _ends(self.world, advance.terminated & running, advance.truncated & running)
        self._ended = terminated | truncated
        return self._batch.features, np.where(running, advance.reward, 0.0), terminated, truncated, {}
