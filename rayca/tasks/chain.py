"""A true system with many states, whose reward comes with the state that is reached."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayca.core.types import Array, Behaviour, Rng, Schema, Step
from rayca.simulation.rollout import Sampler


@dataclass(frozen=True, eq=False)
class Chain:
    schema: Schema
    horizon: int
    initial: Array
    transition: Array  # (states, actions, states)
    reward: Array
    ends: Array
    shown: Array  # (states, observation columns)

    @cached_property
    def _moving(self) -> Sampler:
        return Sampler(self.transition.reshape(-1, len(self.reward)))

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        state = rng.choice(len(self.initial), count, p=self.initial / self.initial.sum())
        return state, self.shown[state]

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        state = self._moving(state * self.transition.shape[1] + action[:, 0].astype(int), rng)
        return Step(state, self.shown[state], self.reward[state], self.ends[state])

    def best_actions(self) -> Array:
        """Return the best first action in each state, for someone who sees it."""
        values = np.zeros(self.transition.shape[:2])
        for _ in range(self.horizon):
            values = self.transition @ (self.reward + ~self.ends * values.max(axis=1)).astype(self.transition.dtype)
        return values.round(6).argmax(axis=1)


def by_state(chances: Array) -> Behaviour:
    """Act by a table of shape (states, actions)."""
    choose = Sampler(chances)
    return lambda state, observation, reward, rng: choose(state, rng)[:, None].astype(float)
