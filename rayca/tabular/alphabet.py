"""The finite sets of values that a tabular model knows, and the mapping of data onto them."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayca.core.types import UNSEEN, Array, Column, Episodes, Schema
from rayca.errors import InputError, quoted

BINS, MAX_EXACT_LEVELS = 12, 32
MAX_ACTIONS = 256


@dataclass(frozen=True, eq=False)
class Levels:
    """The values that one column takes in a model, ascending. A bin's value is its mean."""

    values: Array
    binned: bool = False

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def cuts(self) -> Array:
        """The values halfway between levels."""
        return (self.values[1:] + self.values[:-1]) / 2

    def nearest(self, values: Array) -> Array:
        if len(self.cuts) > 4 or values.size < 256:
            return self.cuts.searchsorted(values)
        positions = np.zeros(len(values), dtype=np.int64)
        for cut in self.cuts:  # free of the branches that slow a search down
            positions += values > cut
        return positions

    def lacks(self, values: Array) -> Array:
        """Return which of the recorded values match no level."""
        if self.binned:
            return np.zeros(len(values), dtype=bool)
        nearest = self.values[self.nearest(values)]
        return np.abs(values - nearest) > 1e-6 * np.abs(nearest)


def find_levels(column: Column, values: Array, bins: int) -> Levels:
    """Keep labels and few numbers as they are; put many numbers in the bins that lose least variance."""
    if column.labels is not None:
        return Levels(np.arange(len(column.labels), dtype=float))
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= max(MAX_EXACT_LEVELS, bins):
        return Levels(distinct if len(distinct) else np.zeros(1))
    sizes, sums = (np.concatenate([[0], np.cumsum(terms)]) for terms in (counts, counts * distinct))
    cuts = np.linspace(0, len(distinct), bins + 1).astype(int)
    for _ in range(200):  # Lloyd's algorithm
        means = np.diff(sums[cuts]) / np.diff(sizes[cuts])
        inner = np.searchsorted(distinct, (means[1:] + means[:-1]) / 2, side="right")
        cuts = np.unique([0, *inner, len(distinct)])
    return Levels(means, binned=True)


@dataclass(frozen=True, eq=False)
class Alphabet:
    """What a tabular model can emit and do.

    A state emits on several channels: each observation column, the reward, and termination. Their
    levels are stacked as the rows of one emission table, and a *symbol* is one row per channel.
    The row `missing`, one past the last, stands for a channel that was not recorded.
    """

    schema: Schema
    observations: tuple[Levels, ...]
    reward: Levels
    terminates: bool
    actions: Array  # (actions, action columns): the combinations that can be taken

    @classmethod
    def of(cls, episodes: Episodes, bins: int = BINS) -> Alphabet:
        schema = episodes.schema
        observations = tuple(
            find_levels(column, values, bins)
            for column, values in zip(schema.observations, episodes.observations.T, strict=True)
        )
        reward = find_levels(Column("reward"), episodes.rewards, bins)
        if set(reward.values) <= {0, 1}:  # nothing but successes does not show that failure is impossible
            reward = Levels(np.array([0.0, 1.0]))
        return cls(schema, observations, reward, bool(episodes.terminated.any()), _find_actions(episodes, bins))

    @cached_property
    def channels(self) -> tuple[Levels, ...]:
        ending = (Levels(np.array([0.0, 1.0])),) if self.terminates else ()
        return (*self.observations, self.reward, *ending)

    @cached_property
    def offsets(self) -> Array:
        """The first emission row of each channel, and then `missing`."""
        return np.cumsum([0, *map(len, self.channels)])

    @property
    def missing(self) -> int:
        return int(self.offsets[-1])

    def rows(self, channel: int) -> slice:
        return slice(self.offsets[channel], self.offsets[channel + 1])

    def symbols(self, observation: Array, reward: Array | float, terminated: Array | float) -> Array:
        """Return emission rows, shape (N, channels). NaN and unseen labels count as not recorded."""
        labelled = np.array([column.labels is not None for column in self.schema.observations], dtype=bool)
        recorded = [*np.where((observation == UNSEEN) & labelled, np.nan, observation).T, reward, terminated]
        symbols = np.empty((len(observation), len(self.channels)), dtype=np.int32)
        for channel, (levels, values) in enumerate(zip(self.channels, recorded, strict=False)):
            rows = self.offsets[channel] + levels.nearest(np.asarray(values))
            symbols[:, channel] = np.where(np.isnan(values), self.missing, rows)
        return symbols

    def recorded_rows(self, values: list[float]) -> list[int]:
        """Return the rows of one symbol, as `symbols` would but ten times as fast, without those that are `missing`."""
        return [
            first + bisect_left(cuts, value)
            for (first, cuts, unseen), value in zip(self._plain_channels, values, strict=False)
            if value == value and value != unseen
        ]

    @cached_property
    def _plain_channels(self) -> list[tuple[int, list[float], float | None]]:
        unseen = [None if column.labels is None else UNSEEN for column in self.schema.observations]
        described = zip(self.offsets.tolist(), self.channels, [*unseen, None, None], strict=False)
        return [(first, levels.cuts.tolist(), code) for first, levels, code in described]

    def emitted(self, picks: list[Array]) -> tuple[Array, Array, Array]:
        """Turn a level for each channel into observations, rewards and terminations."""
        values = np.array([levels.values.take(pick) for levels, pick in zip(self.channels, picks, strict=True)])
        width = len(self.observations)
        return values[:width].T, values[width], values[-1] > (0 if self.terminates else np.inf)

    def episode_symbols(self, episodes: Episodes) -> Array:
        """Return a symbol for each row of observations. No reward comes with an episode's first."""
        reward, terminated = np.full((2, len(episodes.observations)), np.nan)
        reward[episodes.row_of_step + 1] = episodes.rewards
        terminated[episodes.row_of_step + 1] = 0
        terminated[episodes.first_rows + episodes.lengths] = episodes.terminated
        return self.symbols(episodes.observations, reward, terminated)

    @cached_property
    def _action_levels(self) -> tuple[Levels, ...]:
        return tuple(Levels(np.unique(values)) for values in self.actions.T)

    def action_indices(self, actions: Array) -> Array:
        """Return the position in `actions` of the combination nearest to each row."""
        if len(self._action_levels) == 1:
            return self._action_levels[0].nearest(actions[:, 0])
        differences = np.zeros((len(actions), len(self.actions)), dtype=np.int16)
        for levels, taken, known in zip(self._action_levels, actions.T, self.actions.T, strict=True):
            differences += levels.nearest(taken)[:, None] != levels.nearest(known)
        return differences.argmin(axis=1)

    @cached_property
    def action_names(self) -> list[str]:
        return [self.schema.action_name(action) for action in self.actions]

    def caveats(self, episodes: Episodes) -> list[str]:
        """Say what is lost of the actions, and of the episodes' ends."""
        notes = [
            f"{quoted(column.name)} is continuous; the policy chooses among {len(np.unique(values))} of its values."
            for column, values in zip(self.schema.actions, self.actions.T, strict=True)
            if column.labels is None
        ]
        if np.ptp(episodes.lengths) and not self.terminates:
            notes.append("Episodes differ in length and none is marked --terminated, so all count as cut off.")
        return notes


def _find_actions(episodes: Episodes, bins: int) -> Array:
    columns = episodes.schema.actions
    levels = [find_levels(column, values, bins) for column, values in zip(columns, episodes.actions.T, strict=True)]
    if len(columns) == 1:
        actions = levels[0].values[:, None]
    else:
        rounded = [each.values[each.nearest(values)] for each, values in zip(levels, episodes.actions.T, strict=True)]
        actions = np.unique(np.column_stack(rounded), axis=0)
    if len(actions) > MAX_ACTIONS:
        names = ", ".join(quoted(column.name) for column in columns)
        raise InputError(
            f"{names}: there are {len(actions)} different actions, and the limit is {MAX_ACTIONS}.\n"
            "Group the actions, or name fewer columns in --action."
        )
    return actions
