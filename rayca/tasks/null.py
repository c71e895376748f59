"""Problems in which no policy beats today's practice, so that any advice to adopt is wrong."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rayca.core.types import Array, Column, Rng, Schema, Step
from rayca.errors import InputError, choices, quoted
from rayca.tasks.task import Task, simulator_task

REWARDS = {  # from whether things are going well, and a generator
    "coin": lambda well, rng: rng.random(len(well)) < 0.5,
    "confounded": lambda well, rng: rng.random(len(well)) < 0.3 + 0.4 * well,
    "rare": lambda well, rng: rng.random(len(well)) < 0.005 + 0.03 * well,
    "skewed": lambda well, rng: rng.lognormal(well, 1.5) * (rng.random(len(well)) < 0.3),
    "offset": lambda well, rng: 1e9 + (rng.random(len(well)) < 0.3 + 0.4 * well),
}


@dataclass(frozen=True)
class Null:
    """Things go well or badly for a while, whatever is done. The observation hints at which."""

    rewards: str
    horizon: int
    edge: float = 0.0  # what is added where the action suits how things go: `a` when well, and `b` when badly
    schema = Schema((Column("obs", ("high", "low")),), (Column("action", ("a", "b", "c")),))

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        return self._seen(rng.integers(2, size=count), rng)

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        reward = REWARDS[self.rewards](state, rng) + self.edge * (action[:, 0] == 1 - state)
        return Step(*self._seen(state ^ (rng.random(len(state)) < 0.2), rng), reward, np.zeros(len(state), bool))

    def _seen(self, state: Array, rng: Rng) -> tuple[Array, Array]:
        return state, (state ^ (rng.random(len(state)) < 0.7))[:, None] * 1.0


def null(rewards: str = "coin", horizon: int = 5, tiny_arm: bool = False) -> Task:
    """The expert `leaning` mostly takes `a` when things go well. With `tiny_arm`, `c` is one action in a hundred."""
    if rewards not in REWARDS:
        raise InputError(f"there are no rewards {quoted(rewards)}.\n{choices(str(rewards), REWARDS)}")

    def either(first: Array | float, count: int, rng: Rng) -> Array:
        third = rng.random(count) < (0.01 if tiny_arm else 1 / 3)
        return np.where(third, 2.0, rng.random(count) >= first)[:, None]

    task = simulator_task(Null(rewards, horizon), random=lambda state, _, __, rng: either(0.5, len(state), rng))
    return replace(
        task,
        best=task.random,
        experts={"leaning": lambda state, _, __, rng: either(0.1 + 0.8 * state, len(state), rng)},
    )


def close_call(edge: float = 0.2, horizon: int = 5) -> Task:
    """The expert `leaning` suits the action to the hidden state nine times in ten, and no policy can do so as often."""
    return replace(null("confounded", horizon, tiny_arm=True), simulator=Null("confounded", horizon, edge), best=None)
