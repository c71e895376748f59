"""Gymnasium's Pendulum-v1, with a controller whose log is narrow, and the same pendulum under other gravities."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import gymnasium
import numpy as np

from rayca.core.types import Array, Column, Rng, Schema, Step
from rayca.tasks.continuous import numbered
from rayca.tasks.external import gymnasium_task
from rayca.tasks.task import Task, simulator_task

_TORQUE, _FASTEST, _SECONDS = 2.0, 8.0, 0.05
GRAVITIES = {"a": 8.0, "b": 10.0, "c": 12.0, "near": 11.0, "far": 14.0}


@dataclass(frozen=True)
class Pendulum:
    """Pendulum-v1, in batches. It shows the angle's cosine and sine, and the speed."""

    gravity: float
    schema = Schema(numbered("obs", 3), (Column("action"),))
    horizon = 200

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        angle, speed = rng.uniform(-np.pi, np.pi, count), rng.uniform(-1, 1, count)
        return (state := np.column_stack([np.cos(angle), np.sin(angle), speed])), state

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        angle, speed, torque = np.arctan2(state[:, 1], state[:, 0]), state[:, 2], action[:, 0].clip(-_TORQUE, _TORQUE)
        cost = angle**2 + 0.1 * speed**2 + 0.001 * torque**2
        speed = (speed + _SECONDS * (1.5 * self.gravity * np.sin(angle) + 3 * torque)).clip(-_FASTEST, _FASTEST)
        angle = angle + _SECONDS * speed
        state = np.column_stack([np.cos(angle), np.sin(angle), speed])
        return Step(state, state, -cost, np.zeros(len(state), dtype=bool))


def _swing_up(noise: float, state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
    """Pump in the energy that reaches the top, and balance once near it."""
    height, side, speed = observation.T
    lacking = 15 * (1 - height) - speed**2 / 2
    torque = np.where(height > 0.85, -10 * np.arctan2(side, height) - 2 * speed, lacking * np.where(speed < 0, -1, 1))
    return np.clip(torque.clip(-_TORQUE, _TORQUE) + noise * rng.standard_normal(len(torque)), -_TORQUE, _TORQUE)[
        :, None
    ]


def pendulum() -> Task:
    task = gymnasium_task(partial(gymnasium.make, "Pendulum-v1"), steps=10_000)
    return replace(task, experts={"steady": partial(_swing_up, 0.1)}, best=partial(_swing_up, 0.0))


def sites() -> Task:
    systems = {name: Pendulum(gravity) for name, gravity in GRAVITIES.items()}
    return simulator_task(systems, action_range=(-_TORQUE, _TORQUE), targets=("near", "far"), steps=10_200)
