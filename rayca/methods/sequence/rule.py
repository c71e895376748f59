"""The stored policy of a sequence fit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayca.core.network import Network
from rayca.core.types import Array
from rayca.methods.sequence.model.encoding import Encoding
from rayca.methods.sequence.model.network import Weights
from rayca.policies.terms import Terms

USUAL = 0.15  # of the chance of the likeliest action
LOOKAHEAD = 32


def clock(steps_left: Array) -> Array:
    """The last few steps differ most from each other."""
    return np.column_stack([1 / steps_left, 2 * steps_left / LOOKAHEAD]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class BestOpen:
    """Takes the allowed action of the highest value. Its features are the memory of `Beliefs`."""

    encoding: Encoding
    terms: Terms
    habits: Weights  # a model that knows what is usually done
    habit: int  # whose: the log's decision maker's at one of its hidden values or, after those, the trial's
    held: bool  # to the usual actions
    values: Network | None  # None takes the most usual action
    USUAL, CLOCKS = USUAL, clock(1 + np.arange(LOOKAHEAD))

    @cached_property
    def _recorded(self) -> int:
        return 2 * len(self.encoding.centre) + 1

    def chances(self, inputs: Array) -> Array:
        return np.exp(self.habits.before(self.habits.situation(inputs, -1)).choice[:, self.habit])

    def open(self, memory: Array, inputs: Array) -> Array:
        allowed = self.terms.allowed(memory[:, : len(self.encoding.centre)])
        if not self.held:
            return allowed
        chances = self.chances(inputs) * allowed
        return chances >= USUAL * chances.max(axis=1, keepdims=True)

    def choose(self, features: Array, steps_left: int) -> Array:
        inputs = self.encoding.inputs(features[:, : self._recorded]).dense()
        if self.values is None:
            scores = self.chances(inputs)
        else:
            left = self.CLOCKS[np.full(len(inputs), min(steps_left, LOOKAHEAD) - 1)]
            scores = self.values(np.hstack([inputs, features[:, self._recorded :], left]))[0, :, 1:]
        return self.encoding.alphabet.actions[np.where(self.open(features, inputs), scores, -np.inf).argmax(axis=1)]
