"""The policy of a roll-out: a fair coin gives each episode to the fit's policy, or leaves it to today's practice."""

from __future__ import annotations

import hashlib
import secrets
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rayca.core.types import ARMS, Array, label_key
from rayca.policies.policy import Policy, Scoring
from rayca.policies.session import Session
from rayca.simulation.world import Observed

if TYPE_CHECKING:
    from rayca.core.store import Location


@dataclass(frozen=True, eq=False)
class RollOut(Policy):
    """Beside the policy, it holds what the fit knew of an episode's return, net of any costs."""

    salt: str
    least: float
    most: float
    spread: float
    slopes: Array  # of the return, on `start_terms`

    def arm_of(self, episode: object) -> str:
        """An id keeps its arm, in any process."""
        return ARMS[hashlib.blake2b(f"{self.salt} {label_key(episode)}".encode()).digest()[0] % 2]

    def session(self, seed: int | None = None, *, episode: object = None, record: Location | None = None) -> Session:
        """Begin one episode, or go on with it. Where its `arm` is "today", `act` returns None, and you act as usual."""
        arm = self.arm_of(next(each for each in (episode, seed, secrets.token_hex()) if each is not None))
        return Session(self, self.actor(), episode, record, arm)

    def guesses(self, first_observations: Array) -> Array:
        """Return what each episode is expected to earn, on the average of the two arms."""
        if isinstance(self.rule, Scoring) and self.horizon == 1:
            scores = self.rule.score(first_observations)
            return (scores.values[np.arange(len(scores.chosen)), scores.chosen] + scores.values.mean(axis=1)) / 2
        return start_terms(self, first_observations) @ self.slopes


def start_terms(policy: Policy, observations: Array) -> Array:
    """Return a constant, the observation, and its squares."""
    seen = Observed(policy.schema)
    features = seen.features(seen.start(observations))
    return np.column_stack([np.ones(len(features)), features, features**2])
