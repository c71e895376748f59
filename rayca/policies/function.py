"""A user's plain function as a policy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, SupportsIndex

import numpy as np

from rayca.core.types import UNSEEN, Array, Schema
from rayca.errors import InputError, choices, quoted
from rayca.policies.policy import Policy
from rayca.policies.session import encode, in_column_order
from rayca.simulation.world import Observed


class Observation(tuple[Any, ...]):
    """The values of several columns, by position or by name."""

    names: list[str]

    def __new__(cls, values: list[Any], names: list[str]) -> Self:
        observation = super().__new__(cls, values)
        observation.names = names
        return observation

    def __getitem__(self, key: str | SupportsIndex | slice) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise InputError(f"the observation has no {quoted(key)}.\n{choices(key, self.names)}")
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)


@dataclass(frozen=True, eq=False)
class Raw(Observed):
    """The features are each column's last recorded value, or NaN."""

    def start(self, observation: Array) -> Array:
        return observation

    def features(self, memory: Array) -> Array:
        return memory


@dataclass(frozen=True, eq=False)
class _Calling:
    function: Callable[[Any], Any]
    schema: Schema

    def choose(self, features: Array, steps_left: int) -> Array:
        return np.array([self._action(row) for row in features])

    def _action(self, row: Array) -> list[float]:
        observed, acted = self.schema.observations, self.schema.actions
        values = [
            column.decode(value) if column.labels is None or value >= 0 else None
            for column, value in zip(observed, row, strict=True)
        ]
        answer = self.function(values[0] if len(values) == 1 else Observation(values, [each.name for each in observed]))
        cells = in_column_order(answer, acted, "action")
        action = [encode(column, cell) for column, cell in zip(acted, cells, strict=True)]
        for column, cell, value in zip(acted, cells, action, strict=True):
            if np.isnan(value) or (column.labels and value == UNSEEN):
                cure = choices(str(cell), column.labels) if column.labels else "Return a number."
                raise InputError(f"the policy gave {quoted(cell)} for {quoted(column.name)}.\n{cure}")
        return action


def from_function(function: Callable[[Any], Any], schema: Schema, horizon: int) -> Policy:
    """`function` gets one observation and returns one action, both in the user's own labels. It has no memory."""
    return Policy(Raw(schema), _Calling(function, schema), horizon)
