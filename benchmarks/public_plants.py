"""Other people's simulators, as tasks. They need `gymnasium[box2d,mujoco]`, and NeoRL-2's package on the path."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np

Array = np.ndarray
_NOISE = 0.05  # of an actuator's half range


def _logged_by(name: str, rule: Callable[[Any, Array], Any], **arguments: Any) -> gymnasium.Env:
    env = gymnasium.make(name, **arguments)
    space = env.action_space

    def steady(inner: Any, seen: Array, rng: np.random.Generator) -> Array:
        return np.clip(rule(inner, seen) + _NOISE * space.high * rng.normal(size=space.shape), space.low, space.high)

    env.unwrapped.experts = {"steady": steady}
    return env


def lander() -> gymnasium.Env:
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return _logged_by("LunarLanderContinuous-v3", heuristic, enable_wind=True, wind_power=10, max_episode_steps=400)


def car() -> gymnasium.Env:
    return _logged_by("MountainCarContinuous-v0", lambda _, seen: np.tanh(200 * seen[1:] + 0.2), max_episode_steps=300)


def pole() -> gymnasium.Env:
    """The controller minds the pole alone, so the cart drifts into the end of its rail."""
    return _logged_by("InvertedPendulum-v5", lambda _, seen: seen @ [[0], [3], [0], [0.3]], max_episode_steps=200)


def reacher() -> gymnasium.Env:
    def towards_the_target(_: Any, seen: Array) -> Array:
        first, second = np.arctan2(seen[2:4], seen[:2])
        outer = 0.11 * np.array([-np.sin(first + second), np.cos(first + second)])
        return -20 * np.array([0.1 * np.array([-seen[2], seen[0]]) + outer, outer]) @ seen[8:10] - 0.05 * seen[6:8]

    return _logged_by("Reacher-v5", towards_the_target)


def _of_neorl(name: str) -> gymnasium.Env:
    import neorl2  # noqa: F401  (it registers them)

    with warnings.catch_warnings(action="ignore"):
        return gymnasium.make(name)


pump, rocket, hopper, cheetah = (
    partial(_of_neorl, name) for name in ("Simglucose", "RocketRecovery", "RandomFrictionHopper", "SafetyHalfCheetah")
)
