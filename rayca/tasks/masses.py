"""Two masses between two walls, joined by springs and dampers: the DMSD task of NeoRL-2 (Gao et al., 2025)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from rayca.core.types import Array, Rng, Schema, Step
from rayca.tasks.continuous import numbered
from rayca.tasks.task import Task, simulator_task

SECONDS, MASS, FORCE, SPRING, DAMPER = 0.2, 20.0, 30.0, 2.0, 4.0
_COUPLING = np.array([[-2.0, 1.0], [1.0, -2.0]])
_FARTHEST_GOAL, _GOALS_MAY_CHANGE_AT = 1.5, 50


@dataclass(frozen=True)
class Masses:
    """It shows both positions, both velocities and both set points. The state also holds the time."""

    schema = Schema(numbered("obs", 6), numbered("action", 2))
    horizon = 100

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        seen = rng.uniform(-1, 1, (count, 6)) * np.repeat([0.25, 0.1, _FARTHEST_GOAL], 2)
        return np.column_stack([seen, np.zeros(count)]), seen

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        position, velocity, goal, time = np.split(state, [2, 4, 6], axis=1)
        force = (SPRING * position + DAMPER * velocity) @ _COUPLING + FORCE * action.clip(-1, 1)
        position, velocity = position + SECONDS * velocity, velocity + SECONDS * force / MASS
        changes = (time + 1 == _GOALS_MAY_CHANGE_AT) & (rng.random(time.shape) < 0.5)
        goal = np.where(changes, rng.uniform(-_FARTHEST_GOAL, _FARTHEST_GOAL, goal.shape), goal)
        seen, reward = np.hstack([position, velocity, goal]), -np.log(np.abs(position - goal) + 0.01).sum(axis=1)
        return Step(np.hstack([seen, time + 1]), seen, reward, np.zeros(len(state), dtype=bool))


def _towards_the_goal(gain: float, slip: float, state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
    position, velocity, goal = np.split(observation, 3, axis=1)
    holding = -SPRING * goal @ _COUPLING / FORCE
    pull = gain * (goal - position) - 1.3 * np.sqrt(gain) * velocity
    return (holding + pull + slip * rng.standard_normal(goal.shape)).clip(-1, 1)


def dmsd() -> Task:
    experts = {"steady": partial(_towards_the_goal, 0.5, 0.1)}
    return simulator_task(Masses(), experts=experts, best=partial(_towards_the_goal, 6.0, 0.0), steps=20_000)
