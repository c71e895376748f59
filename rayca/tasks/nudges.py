"""A coach's nudges, in a log that makes a harmful habit look like a large gain."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from rayca.core.types import Array, Column, Rng, Schema, Step
from rayca.tasks.continuous import numbered
from rayca.tasks.task import Task, simulator_task


@dataclass(frozen=True)
class Nudges:
    """A nudge adds steps at home, and each one tires. The state is how keen a person is, and then what is recorded."""

    schema = Schema(
        (Column("obs_yesterday"), Column("obs_burden"), Column("obs_home", (0, 1)), *numbered("obs_trait", 4)),
        (Column("action", ("none", "nudge")),),
    )
    horizon = 14

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        seen = np.column_stack([np.zeros((count, 2)), rng.random(count) < 0.4, rng.standard_normal((count, 4))])
        return np.column_stack([rng.standard_normal(count), seen]), seen

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        (keen, _, burden, home, trait), nudge, count = state.T[:5], action[:, 0], len(state)
        steps = keen + 0.4 * trait + nudge * (0.9 * home - 0.1) - 0.25 * burden + rng.normal(0, 0.7, count)
        seen = np.column_stack([steps, 0.5 * burden + nudge, rng.random(count) < 0.4, state[:, 4:]])
        return Step(np.column_stack([rng.normal(0.4 * keen, 0.9), seen]), seen, steps, np.zeros(count, dtype=bool))


def _coach(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
    return 1.0 * (rng.random((len(state), 1)) < special.expit(2.5 * state[:, :1]))


def _at_home(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
    return observation[:, 2:3].copy()


def nudges() -> Task:
    """The expert `coach` nudges the keen, who would have walked anyway."""
    return simulator_task(Nudges(), experts={"coach": _coach}, best=_at_home)
