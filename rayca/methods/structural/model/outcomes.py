"""Reward and termination, as functions of a transition."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core.network import Network
from rayca.core.types import Array


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The networks see (state, action, next state), standardised. There is none for what never varies."""

    reward: Network | None
    reward_centre: float
    reward_scale: float
    reward_noise: float
    termination: Network | None
    reward_range: Array | None = None  # the data's, which a learned reward keeps to
    reward_formula: str | None = None
    terminate_when: str | None = None
    worst_reward: float = 0.0  # paid where the formula has no value
    final: Outcomes | None = None  # pays the step that ends an episode, where that is unlike the others

    def expected_reward(self, transition: Array) -> Array:
        shape = np.zeros(len(transition)) if self.reward is None else self.reward(transition)[0, :, 0]
        reward = self.reward_centre + self.reward_scale * shape.astype(float)
        return reward if self.reward_range is None else reward.clip(*self.reward_range)

    def termination_logit(self, transition: Array) -> Array:
        return np.full(len(transition), -np.inf) if self.termination is None else self.termination(transition)[0, :, 0]
