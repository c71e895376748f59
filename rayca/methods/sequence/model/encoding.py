"""From recorded values to a network's inputs and targets.

A *memory* is a row with each column's last recorded value, whether it is missing now, and the last action (or -1).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rayca.core.types import UNSEEN, Array, Episodes, Schema
from rayca.methods.sequence.model import echoes
from rayca.tabular.alphabet import Alphabet

_FARTHEST, _LEAST_SURPRISE = 6.0, 1e-3  # standard deviations


class Coded(NamedTuple):
    """Inputs, without the many zeros of their labels."""

    hot: Array  # the positions of the ones; `width` stands for none
    numbers: Array
    width: int

    def dense(self, rows: Array | slice = slice(None)) -> Array:
        hot, numbers = self.hot[rows], self.numbers[rows]
        inputs = np.zeros((len(hot), self.width + 1), dtype=np.float32)
        inputs[:, : numbers.shape[1]] = numbers
        inputs[np.arange(len(hot))[:, None], hot] = 1
        return inputs[:, :-1]


class Targets(NamedTuple):
    """What followed some steps. A value counts only where it is `seen`."""

    outcome: Array  # the reward's level, plus the number of levels if the episode ended
    labels: Array
    labels_seen: Array
    changes: Array
    changes_seen: Array


@dataclass(frozen=True, eq=False)
class Encoding:
    alphabet: Alphabet  # a column that it would bin is continuous here
    centre: Array
    scale: Array
    carried: Array  # the share of a value that carries over to the next
    surprise: Array  # the scatter of the rest; 0 for a column that has none
    gaps: Array  # how often each column is missing
    limits: Array  # (2, columns)
    echoing: Array | None = None  # the slopes of `echoes`, if any column has some

    @classmethod
    def of(cls, episodes: Episodes, alphabet: Alphabet) -> Encoding:
        values, width = np.ma.masked_invalid(episodes.observations), episodes.observations.shape[1]
        centre, scale = values.mean(axis=0).filled(0), values.std(axis=0).filled(0)
        limits = np.array([values.min(axis=0).filled(0), values.max(axis=0).filled(0)])
        scale, unknown = np.where(np.ptp(limits, axis=0) > 0, scale, 1), np.zeros(width)
        first = cls(alphabet, centre, scale, unknown, unknown, unknown, limits)
        memory, following = first.memories(episodes), first.following(episodes)
        before, after = (np.ma.masked_invalid((each - centre) / first.scale) for each in (memory[:, :width], following))
        carried = ((before * after).sum(axis=0) / (before**2 + 0 * after).sum(axis=0)).filled(0)
        surprise = np.sqrt(((after - carried * before.filled(0)) ** 2).mean(axis=0).filled(0))
        moves = (before != after).filled(False).any(axis=0) | (before.mask & ~after.mask).any(axis=0)
        later = memory[memory[:, -1] >= 0, width:-1]
        gaps = later.mean(axis=0) if len(later) else np.zeros(width)
        given = first._given(memory, alphabet.action_indices(episodes.actions))
        continuous = np.array([each.binned for each in alphabet.observations], dtype=bool)
        moved = np.where(moves, after.filled(np.nan), np.nan)
        slopes, left = echoes.found(given, len(alphabet.actions), episodes.rewards, moved, continuous)
        own = ~slopes.any(axis=0)
        surprise = np.maximum(np.where(own, surprise, left), _LEAST_SURPRISE) * np.where(own, moves, left > 0)
        return replace(
            first, carried=carried * own, surprise=surprise, gaps=gaps, echoing=None if own.all() else slopes
        )

    @property
    def schema(self) -> Schema:
        return self.alphabet.schema

    @cached_property
    def discrete(self) -> Array:
        return np.flatnonzero([not each.binned for each in self.alphabet.observations])

    @cached_property
    def numeric(self) -> Array:
        return np.array([column.labels is None for column in self.schema.observations], dtype=bool)

    @cached_property
    def drawn_labels(self) -> Array:
        return self.discrete[self.surprise[self.discrete] > 0]

    @cached_property
    def drawn_numbers(self) -> Array:
        return np.setdiff1d(np.flatnonzero(self.surprise), self.discrete)

    def sizes(self, columns: Array) -> list[int]:
        return [len(self.alphabet.observations[at]) for at in columns]

    @property
    def outcomes(self) -> int:
        return len(self.alphabet.reward) * (1 + self.alphabet.terminates)

    @cached_property
    def _offsets(self) -> Array:
        numbers = self.numeric.sum() + np.count_nonzero(self.gaps)
        return np.cumsum([numbers, *self.sizes(self.discrete), len(self.alphabet.actions)])

    @property
    def width(self) -> int:
        return int(self._offsets[-1])

    def known(self, observation: Array) -> Array:
        """A label that fitting never saw counts as not recorded."""
        return np.where((observation == UNSEEN) & ~self.numeric, np.nan, observation)

    def start(self, observation: Array) -> Array:
        blank = np.full((len(observation), 2 * observation.shape[1] + 1), np.nan)
        return self.remember(blank, np.full(len(observation), -1), observation)

    def remember(self, memory: Array, taken: Array, observation: Array) -> Array:
        missing = np.isnan(observation := self.known(observation))
        return np.column_stack([np.where(missing, memory[:, : missing.shape[1]], observation), missing, taken])

    def memories(self, episodes: Episodes) -> Array:
        """Return the memory before each step."""
        seen, first = self.known(episodes.observations[episodes.row_of_step]), episodes.first_steps
        missing, last = np.isnan(seen), np.roll(self.alphabet.action_indices(episodes.actions), 1)
        source = np.arange(len(seen))[:, None] * ~missing
        source[first], last[first] = first[:, None], -1
        return np.column_stack([np.take_along_axis(seen, np.maximum.accumulate(source), axis=0), missing, last])

    def following(self, episodes: Episodes) -> Array:
        """Return the observation after each step. One that comes with the episode's end is left out."""
        return np.where(episodes.ended[:, None], np.nan, self.known(episodes.observations[episodes.row_of_step + 1]))

    def standardised(self, memory: Array) -> Array:
        values = (memory[:, : len(self.centre)] - self.centre) / self.scale
        return np.where(np.isnan(values), 0, values)

    def _levels(self, values: Array, columns: Array) -> tuple[Array, Array]:
        own = values[:, columns]
        own = np.where(known := ~np.isnan(own), own, 0)
        levels = [self.alphabet.observations[at].nearest(each) for at, each in zip(columns, own.T, strict=True)]
        return np.array(levels, dtype=int).reshape(len(columns), len(values)).T, known

    def inputs(self, memory: Array) -> Coded:
        (levels, known), last = self._levels(memory, self.discrete), memory[:, -1:].astype(int)
        hot = np.where(np.hstack([known, last >= 0]), np.hstack([levels, last]) + self._offsets[:-1], self.width)
        amounts = self.standardised(memory)[:, self.numeric].clip(-_FARTHEST, _FARTHEST)
        missing = memory[:, len(self.gaps) : -1][:, self.gaps > 0]
        return Coded(hot, np.hstack([amounts, missing], dtype=np.float32), self.width)

    def _given(self, memory: Array, taken: Array) -> Array:
        """Return what an echo leans on from before the step."""
        return np.hstack([taken[:, None] == np.arange(len(self.alphabet.actions)), self.standardised(memory)])

    def targets(self, memory: Array, taken: Array, following: Array, reward: Array, over: Array) -> Targets:
        at, rewards, standard = self.drawn_numbers, self.alphabet.reward, (following - self.centre) / self.scale
        changes = standard - self.carried * self.standardised(memory)
        if self.echoing is not None:
            changes -= echoes.explained(self.echoing, self._given(memory, taken), reward, standard)
        changes_seen = ~np.isnan(changes := changes[:, at] / self.surprise[at])
        labels, seen = self._levels(following, self.drawn_labels)
        outcome = rewards.nearest(np.nan_to_num(reward)) + len(rewards) * (over & self.alphabet.terminates)
        changes = np.where(changes_seen, changes, 0).clip(-10 * _FARTHEST, 10 * _FARTHEST)
        return Targets(outcome, labels, *(each.astype(np.float32) for each in (seen, changes, changes_seen)))

    def observed(self, memory: Array, taken: Array, reward: Array, labels: list[Array], changes: Array) -> Array:
        """Return the observation that has these targets. It keeps near the data's range, lest a rollout overflow."""
        seen, at = memory[:, : len(self.centre)].copy(), self.drawn_numbers
        for column, drawn in zip(self.drawn_labels, labels, strict=True):
            seen[:, column] = self.alphabet.observations[column].values[drawn]
        standard = self.standardised(seen)
        standard[:, at] = self.carried[at] * standard[:, at] + self.surprise[at] * changes
        if self.echoing is not None:
            exact = np.flatnonzero(self.echoing.any(axis=0) & (self.surprise == 0))
            standard[:, exact], at = 0, np.union1d(at, exact)
            standard = echoes.with_sources(self.echoing, self._given(memory, taken), reward, standard)
        seen[:, at] = (self.centre + self.scale * standard)[:, at].clip(*self.near_the_data[:, at])
        for column in np.intersect1d(at, self.discrete):
            seen[:, column] = (levels := self.alphabet.observations[column]).values[levels.nearest(seen[:, column])]
        return seen

    @cached_property
    def near_the_data(self) -> Array:
        return self.limits + [[-0.5], [0.5]] * np.ptp(self.limits, axis=0) * self.numeric
