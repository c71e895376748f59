"""The rule of a continuous controller, and what its learner needs of a world."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from rayca.core.network import Network
from rayca.core.types import Array

if TYPE_CHECKING:
    from torch import Tensor

PullBack = Callable[["Tensor"], tuple["Tensor", "Tensor"]]
"""From a loss's slope in the next states to its slopes in the states and in the actions."""

OVERSHOOT = 1.05  # tanh never reaches its limits, and an actuator must


@dataclass(frozen=True, eq=False)
class Steering:
    network: Network
    limits: Array  # (2, action columns)

    def choose(self, features: Array, steps_left: int) -> Array:
        low, high = self.limits
        shares = OVERSHOOT * np.tanh(self.network(features)[0], dtype=float)
        return ((high + low) / 2 + (high - low) / 2 * shares).clip(low, high)


@dataclass(frozen=True, eq=False)
class Blend:
    """Goes a share of the way from one controller's amounts to another's."""

    first: Steering
    second: Steering
    share: float

    def choose(self, features: Array, steps_left: int) -> Array:
        return (1 - self.share) * self.first.choose(features, 0) + self.share * self.second.choose(features, 0)


@dataclass(frozen=True, eq=False)
class Scaled:
    """RLlib's controllers: the first outputs, squashed or not, are the amounts on a scale from -1 to 1."""

    network: Network
    reach: Array  # (2, action columns): what -1 and 1 stand for
    limits: Array
    squashed: bool

    def choose(self, features: Array, steps_left: int) -> Array:
        (low, high), shares = self.reach, self.network(features)[0, :, : self.reach.shape[1]].astype(float)
        return ((high + low) / 2 + (high - low) / 2 * (np.tanh(shares) if self.squashed else shares)).clip(*self.limits)


class Smooth(Protocol):
    """A world in torch, through whose steps gradients pass."""

    def starts(self, count: int) -> Tensor:
        """Return states from anywhere in the data."""

    def logged(self) -> tuple[Tensor, Tensor]:
        """Return the data's states, and the actions that were taken there."""

    def features(self, state: Tensor) -> Tensor: ...

    def of_state(self, of_features: Tensor) -> Tensor:
        """Turn a slope in the features into one in the state."""

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, PullBack]:
        """Return the next states, and their derivative."""

    def outcomes(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rewards of some steps, which are better when higher, and the chances of going on, for autograd."""
