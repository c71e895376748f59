"""Gymnasium's Pendulum-v1, with a controller whose log is narrow."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np

from rayca.core.types import Array, Rng
from rayca.tasks.external import gymnasium_task
from rayca.tasks.task import Task

_TORQUE = 2.0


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
