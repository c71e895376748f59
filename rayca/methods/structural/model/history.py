"""What a state remembers of the steps before it, for unmeasured states and dead time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayca.core.types import Array, Episodes, Label, Schema


@dataclass(frozen=True, eq=False)
class History:
    """A state is the observation and then, for each earlier step, how that changed and the action that was taken.

    Before an episode's start nothing changed, and the action was the data's mean one.
    """

    schema: Schema
    lags: int
    resting: Array

    @classmethod
    def of(cls, episodes: Episodes, lags: int) -> History | None:
        resting = encoded_actions(action_tables(episodes.schema), episodes.actions).mean(axis=0)
        return cls(episodes.schema, lags, resting) if lags > 1 else None

    @cached_property
    def _tables(self) -> list[Array | None]:
        return action_tables(self.schema)

    @cached_property
    def blank(self) -> Array:
        """What is remembered at the start."""
        return np.tile(np.append(np.zeros(len(self.schema.observations)), self.resting), self.lags - 1)

    def after(self, state: Array, action: Array, observation: Array) -> Array:
        width = observation.shape[1]
        latest = np.hstack([observation - state[:, :width], encoded_actions(self._tables, action)])
        return np.hstack([observation, latest, state[:, width : -latest.shape[1]]])

    def states(self, episodes: Episodes) -> Array:
        """Return the state before each decision."""
        rows, seen = episodes.row_of_step, episodes.observations
        time = np.arange(len(rows)) - episodes.first_steps[episodes.episode_of_step]
        steps = np.hstack([np.nan_to_num(seen[rows + 1] - seen[rows]), encoded_actions(self._tables, episodes.actions)])
        blank = self.blank[: steps.shape[1]]
        earlier = [np.where((time >= lag)[:, None], np.roll(steps, lag, axis=0), blank) for lag in range(1, self.lags)]
        return np.hstack([seen[rows], *earlier])

    def last_action(self, state: Array) -> Array:
        at, columns = 2 * len(self.schema.observations), []
        for table in self._tables:
            own = state[:, at : (at := at + (1 if table is None else table.shape[1]))]
            columns.append(own[:, 0] if table is None else np.abs(own[:, None] - table).sum(axis=2).argmin(axis=1))
        return np.column_stack(columns)


def action_tables(schema: Schema) -> list[Array | None]:
    """Return the inputs that stand for each label of each action, or None for an amount."""
    return [None if column.labels is None else _label_inputs(column.labels) for column in schema.actions]


def encoded_actions(tables: list[Array | None], action: Array) -> Array:
    pairs = zip(tables, action.T, strict=True)
    return np.column_stack(
        [action[:, :0], *(values if table is None else table[values.astype(int)] for table, values in pairs)]
    )


def _label_inputs(labels: tuple[Label, ...]) -> Array:
    """Words and small whole numbers name choices. Other numbers, such as 5%, 70% and 100%, are amounts."""
    if all(not isinstance(label, str) for label in labels) and any(label not in range(21) for label in labels):
        return np.array(labels, dtype=float)[:, None]
    return np.eye(len(labels))[:, -1 if len(labels) == 2 else 0 :]
