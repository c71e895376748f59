"""A replay buffer of multi-step transitions."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Rng
from rayca.simulation.world import Advance


class Replayed(NamedTuple):
    """The target of a row is `reward + carry * value(following)`."""

    features: Array
    picks: Array
    reward: Array
    following: Array
    carry: Array


class Replay:
    """The rows that it starts with stay for good; the rest is a ring."""

    def __init__(self, fixed: Replayed, capacity: int, lookahead: int, discount: float) -> None:
        self.columns = Replayed(
            *(np.concatenate([each, np.zeros((capacity, *each.shape[1:]), each.dtype)]) for each in fixed)
        )
        self.fixed, self.capacity, self.added, self.discount = len(fixed.reward), capacity, 0, discount
        self.window: deque[tuple[Array, Array, Advance]] = deque(maxlen=lookahead)

    def __len__(self) -> int:
        return self.fixed + min(self.added, self.capacity)

    def add(self, features: Array, picks: Array, advance: Advance) -> None:
        """Take one step of a batch. A row stops at its episode's end, and bootstraps there unless it terminated."""
        self.window.append((features, picks, advance))
        if len(self.window) != self.window.maxlen:
            return
        count = len(features)
        reward, carry, following, running = np.zeros(count), np.ones(count), features, np.ones(count, dtype=bool)
        for _, _, step in self.window:
            reward += running * carry * step.reward
            carry = np.where(running, carry * self.discount * ~step.terminated, carry)
            following = np.where(running[:, None], step.features, following)
            running &= ~(step.terminated | step.truncated)
        rows = self.fixed + (self.added + np.arange(count)) % self.capacity
        for column, values in zip(self.columns, (*self.window[0][:2], reward, following, carry), strict=True):
            column[rows] = values
        self.added += count

    def sample(self, count: int, rng: Rng) -> Replayed:
        rows = rng.integers(len(self), size=count)
        return Replayed(*(column.take(rows, axis=0) for column in self.columns))
