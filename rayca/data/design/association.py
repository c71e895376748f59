"""Whether a column goes with the action, and with the outcome, beyond what the recorded columns explain.

Each test sums products of residuals, as Shah and Peters' generalised covariance measure (2020) does.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy
from scipy import special

from rayca.core.projection import Projection, flags_of
from rayca.core.types import MAX_STAGES, Array, Column, Episodes, stream

ALPHA = 0.001  # of each family of tests, so that all together stop under one clean study in a hundred
MATERIAL = 0.5  # standard errors: a smaller bias takes under five points off the coverage of a 90% interval

_NOTABLE = 1.96  # standard errors
_MOST_CELLS, _MOST_STEPS = 10**7, 100_000
_FEWEST_UNITS, _FEWEST_SPARE = 40, 10
_MOST_FLAGS, _MOST_KNOTS, _MOST_HALVED, _ROWS_PER_TERM = 8, 8, 4, 20


class Variable(NamedTuple):
    """An order, such as that of ids, may stand for time, and is only asked for slow changes."""

    values: Array  # NaN where a cell is empty
    kind: Literal["numbers", "labels", "time", "order"]


class Link(NamedTuple):
    action: float  # the p-value of going with the action
    outcome: float  # the same, with the outcome
    bias: float  # how far leaving the column out may well move an effect, in standard errors


NO_LINK = Link(1.0, 1.0, 0.0)


class Adjusted:
    """Some decisions, with what the recorded columns leave unexplained of their actions and outcomes."""

    def __init__(self, episodes: Episodes, first_only: bool, without: Collection[str] = ()) -> None:
        """`without` names what is not adjusted for: observations, "site", or "past"."""
        self.episodes, self.first_only, self.without = episodes, first_only, without
        steps = episodes.first_steps if first_only else np.arange(len(episodes.actions))
        most = min(_MOST_STEPS, _MOST_CELLS // (3 * episodes.observations.shape[1] + 1))
        self.steps = np.sort(stream(0, "design").choice(steps, most, replace=False)) if len(steps) > most else steps
        self.sampled = len(self.steps) / len(steps)

    @cached_property
    def units(self) -> Array:
        """Which decisions may move together: a cluster, an episode, or a stretch of a long series."""
        data = self.episodes
        units = data.episode_of_step[self.steps]
        if data.clusters is not None and data.clusters.min() >= 0:
            units = data.clusters[units]
        elif len(data) < _FEWEST_UNITS and not self.first_only:
            units = np.arange(len(units)) * _FEWEST_UNITS // len(units)
        codes = pd.factorize(units)[0]
        return stream(0, "units").permutation(codes.max() + 1)[codes]

    @cached_property
    def _terms(self) -> tuple[list[Array], list[Array]]:
        data, steps = self.episodes, self.steps
        seen = recorded(data, steps)
        known = [(column, values) for column, values in seen if column.name not in self.without]
        if not self.first_only and "past" not in self.without:
            known += past(data, steps)
        sites = data.domains[data.episode_of_step[steps]] * ("site" not in self.without)
        sites = sites if self.first_only else sites * MAX_STAGES + data.stages[steps]
        knots = min(_MOST_KNOTS, len(steps) // (_ROWS_PER_TERM * max(1, len(known))))
        knots = min(knots, _MOST_CELLS // (len(steps) * max(1, len(known))))
        numbers = [term for column, values in known if column.labels is None for term in _bends(values, knots)]
        return numbers, [sites, *(np.nan_to_num(values + 1) for column, values in known if column.labels)]

    @cached_property
    def _contexts(self) -> Array:
        """Group the decisions by the halves of the first few columns that are adjusted for."""
        data = self.episodes
        used = [at for at, each in enumerate(data.schema.observations) if each.name not in self.without][:_MOST_HALVED]
        halves = [_standard(data.observations[data.row_of_step[self.steps], at]) > 0 for at in used]
        return sum((each << at for at, each in enumerate(halves)), np.zeros(len(self.steps), dtype=np.int64))

    def _projection(self, *more: Array) -> Projection:
        numbers, factors = self._terms
        return Projection(np.column_stack([np.zeros((len(self.steps), 0)), *numbers, *more]), factors)

    @cached_property
    def _given(self) -> Projection:
        return self._projection()

    @cached_property
    def taken(self) -> Array:
        """A column for each amount, and for each of the commonest labels."""
        pairs = zip(self.episodes.schema.actions, self.episodes.actions[self.steps].T, strict=True)
        return np.column_stack([_flags(values) if column.labels else _standard(values) for column, values in pairs])

    @cached_property
    def actions(self) -> Array:
        return _varying(self._given.residuals(self.taken))

    @cached_property
    def outcomes(self) -> Array:
        """The reward or, where that is all alike, the return; and in episodes the measurements that followed."""
        data, steps = self.episodes, self.steps
        rewards = data.rewards[steps] if np.ptp(data.rewards[steps]) else data.returns[data.episode_of_step[steps]]
        following = [] if self.first_only else data.observations[data.row_of_step[steps] + 1].T[:_MOST_FLAGS]
        outcomes = np.column_stack([_standard(each) for each in (rewards, *following)])
        return _varying(self._projection(self.taken).residuals(outcomes))

    def link(self, variable: Variable) -> Link:
        if len(self.steps) - self._given.rank < _FEWEST_SPARE or not self.actions.size:
            return NO_LINK
        shapes, groupings = _scores(variable)
        shapes = _varying(self._given.residuals(shapes))
        p_values, of_outcome, biases = [], [1.0], [0.0]
        earlier = [self._earlier(each, np.ones((len(each), 1))) for each in groupings]
        if shapes.size and self._contexts.any() and variable.kind != "order":  # a link may turn round with a column
            contexts, trend = self._contexts, shapes[:, 0] / shapes[:, 0].std()
            trend = trend - (np.bincount(contexts, trend) / np.bincount(contexts).clip(min=1))[contexts]
            earlier.append(self._earlier(contexts, trend[:, None]))
        for at, action in enumerate(self.actions.T):
            scores = np.hstack([shapes, *(_varying(each[:, [at]]) for each in earlier)])
            z = self.z(action, scores)
            z = np.append(np.abs(z[: shapes.shape[1]]), z[shapes.shape[1] :])  # a label that misleads shows nothing
            # Most links are a plain trend, so the first shape gets half of the chance of a false alarm.
            shares = np.append(1, np.full(max(len(z) - 1, 0), len(z) - 1)) * min(len(z), 2)
            p_values += list(2 * special.ndtr(-z) * shares[: len(z)] * self.actions.shape[1])
            if not (scores := scores[:, z > _NOTABLE]).size:
                continue
            together = np.abs(action @ scores) / np.linalg.norm(action) / np.linalg.norm(scores, axis=0)
            shown = [np.abs(self.z(each * by, scores)) for each in self.outcomes.T for by in (1, action)]
            strongest = np.max([0 * together, *shown], axis=0)
            of_outcome += list(2 * special.ndtr(-strongest) * len(shown) * len(strongest) + (not shown))
            # The formula of an omitted variable, with one standard error more of its link to the outcome than is seen.
            biases += list((strongest + 1) * together / np.sqrt((1 - together**2).clip(min=1e-9) * self.sampled))
        return Link(min(p_values), min(of_outcome), max(biases)) if p_values else NO_LINK

    def z(self, residual: Array, scores: Array) -> Array:
        """Each sum of products, over the larger of two errors: one fails on a rare flag, and the other on clusters."""
        by_unit = flags_of(self.units).T @ (residual[:, None] * scores)
        pooled = residual @ residual / len(residual) * np.einsum("ns,ns->s", scores, scores)
        variance = np.maximum(np.einsum("us,us->s", by_unit, by_unit), pooled)
        return by_unit.sum(axis=0) / np.sqrt(variance * len(residual) / (len(residual) - self._given.rank) + 1e-300)

    def _earlier(self, groups: Array, term: Array) -> Array:
        """Predict `actions` by their shrunken slope on a term in the earlier units of each row's group."""
        units = self.units.max() + 1
        cells, cell_of = np.unique(groups * units + self.units, return_inverse=True)
        own = flags_of(cell_of).T @ np.column_stack([self.actions * term, term**2])
        before = own.cumsum(axis=0) - own
        before -= before[np.searchsorted(cells, cells // units * units)]
        return term * (before[:, :-1] / (before[:, -1:] + _MOST_FLAGS))[cell_of]

    def shift(self, weights: Array, levels: bool) -> tuple[float, float]:
        """Return how far weighing the rows moves an effect, or with `levels` a value, in standard errors, and its z."""
        if not self.outcomes.size:
            return 0.0, 0.0
        arms = [
            each for each in (*self.taken.T, 1 - self.taken.sum(axis=1)) if np.isin(each, (0, 1)).all() and each.any()
        ]
        plain = np.column_stack([each / each.sum() for each in arms or [np.ones(len(weights))]])
        moves = plain * weights[:, None] / (weights @ plain) - plain
        if not levels:
            plain, moves = (each[:, 1:] - each[:, :1] for each in (plain, moves))
        outcome = self.outcomes[:, 0]
        errors = outcome.std() * np.linalg.norm(plain, axis=0) * np.sqrt(self.sampled)
        return float(np.abs(outcome @ moves / errors).max(initial=0)), float(
            np.abs(self.z(outcome, moves)).max(initial=0)
        )


def recorded(episodes: Episodes, steps: Array) -> list[tuple[Column, Array]]:
    """Return each observation column, with its values before some decisions."""
    return list(zip(episodes.schema.observations, episodes.observations[episodes.row_of_step[steps]].T, strict=True))


def past(episodes: Episodes, steps: Array) -> list[tuple[Column, Array]]:
    """Return what a decision maker remembers: the step's number, and the last action and reward."""
    time = steps - episodes.first_steps[episodes.episode_of_step[steps]]
    last = np.where(
        time[:, None] > 0, np.column_stack([episodes.actions[steps - 1], episodes.rewards[steps - 1]]), np.nan
    )
    columns = [Column(f"the last {each.name}", each.labels) for each in episodes.schema.actions]
    return [(Column("the step's number"), 1.0 * time), *zip([*columns, Column("the last reward")], last.T, strict=True)]


def variable_of(column: Column, values: Array) -> Variable:
    return Variable(values, "labels" if column.labels else "numbers")


def _scores(variable: Variable) -> tuple[Array, list[Array]]:
    """Return some shapes that a link may have, and groupings that are too fine to have a flag for each group."""
    values, kind = variable
    missing, groups = np.isnan(values), pd.factorize(values, use_na_sentinel=False)[0]
    if groups.max() < _MOST_FLAGS:
        return _flags(groups), []
    if kind == "labels":
        return _flags(groups), [groups]
    ranks = np.where(missing, 0.5, (scipy.stats.rankdata(values, nan_policy="omit") - 0.5) / max(1, (~missing).sum()))
    shapes = np.column_stack([ranks, np.abs(ranks - 0.5), ranks < 0.1, ranks > 0.9, ranks > 0.5, missing])
    bins = [(ranks * count).astype(np.int64) for count in ((4,) if kind == "order" else (8, 64))]
    return shapes, bins + [groups] * bool(groups.max() + 1 < len(groups))


def _flags(codes: Array) -> Array:
    """Of two values, one flag says it all."""
    distinct, counts = np.unique(codes, return_counts=True)
    return 1.0 * (codes[:, None] == distinct[np.argsort(-counts)[: 1 if len(distinct) == 2 else _MOST_FLAGS]])


def _standard(values: Array) -> Array:
    known = values[~np.isnan(values)]
    return np.nan_to_num((values - known.mean()) / (known.std() or 1)) if len(known) else np.zeros(len(values))


def _bends(values: Array, knots: int) -> list[Array]:
    """Return a line that may bend at some quantiles, and a flag for any empty cells."""
    line, missing = _standard(values), np.isnan(values)
    places = np.unique(np.quantile(line, np.linspace(0, 1, knots + 2), method="nearest"))[1:-1]
    return [line, *(np.maximum(line - place, 0) for place in places), *[1.0 * missing] * bool(missing.any())]


def _varying(columns: Array) -> Array:
    return columns[:, np.abs(columns).max(axis=0, initial=0) > 1e-5]
