"""Means over all the rows of an input that is too large to hold. Each part sends back only its totals."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Episodes, stream
from rayca.data.folder import GROUPS, Folder
from rayca.data.reader import Reading
from rayca.evaluation.bounds import action_bounds
from rayca.evaluation.doubly_robust import STUDY
from rayca.evaluation.estimate import Estimate, Influence
from rayca.evaluation.status_quo import completed_returns, too_short
from rayca.protocols.findings import Bounds, Check, Value
from rayca.tabular.alphabet import Alphabet

Scores = Callable[[Reading], tuple[Episodes, list[Array | float]]]
"""Returns some episodes, and columns of values for them. A number stands for a column that holds nothing else."""


class Totals(NamedTuple):
    """Sums over independent groups of episodes: over clusters where there are any, and otherwise over random ones."""

    weights: Array  # (GROUPS,)
    values: Array  # (columns, GROUPS)

    @classmethod
    def of(cls, folder: Folder, scores: Scores, doing: str, unsampled: bool = False) -> Totals:
        weights, *values = sum(folder.map(partial(_totals, scores), doing, unsampled), np.zeros((1, GROUPS)))
        return cls(weights, np.array(values))

    def means(self, units: Array | None = None, count: int = 0) -> list[Estimate]:
        """`units` gives each group's number among the `count` units of the study, or -1 where it is not one of them."""
        units = np.full(GROUPS, -1) if units is None else units
        known, freedom, found = units >= 0, float(np.count_nonzero(self.weights) - 1), []
        others, size = object(), self.weights.sum()
        for totals in self.values:
            moved = (totals - totals.sum() / size * self.weights) / size * np.sqrt(1 + 1 / max(freedom, 1))
            ours = Influence(np.bincount(units[known], moved[known], count), freedom)
            found.append(Estimate(float(totals.sum() / size), {others: Influence(moved[~known], freedom), STUDY: ours}))
        return found


def _totals(scores: Scores, reading: Reading) -> Array:
    episodes, columns = scores(reading)
    groups = stream(0, "groups", int(reading.tables[0].frame.index[0])).integers(GROUPS, size=len(episodes))
    groups = groups if episodes.clusters is None else np.where(episodes.clusters < 0, groups, episodes.clusters)
    weights = np.ones(len(episodes)) if episodes.weights is None else episodes.weights
    return np.array([np.bincount(groups, weights * each, GROUPS) for each in (1.0, *columns)])


class Today(NamedTuple):
    status_quo: Value
    too_short: Check | None
    bounds: dict[str, Bounds]


def today_in(
    folder: Folder,
    restated: Callable[[Reading], Episodes],
    horizon: int,
    level: float,
    alphabet: Alphabet | None = None,
) -> Today:
    """Return what `status_quo` would say of all the rows and, with an alphabet, what `action_bounds` would."""
    scores = partial(_of_today, restated, horizon, alphabet)
    returns, seen, guessed, *ends = Totals.of(folder, scores, "Valuing today's practice").means()
    value = ((returns - returns.mean) * seen.mean**-0.5 + returns.mean).value(level)
    return Today(value, too_short(guessed.mean, horizon), as_bounds(alphabet, ends) if alphabet else {})


def _of_today(
    restated: Callable[[Reading], Episodes], horizon: int, alphabet: Alphabet | None, reading: Reading
) -> tuple[Episodes, list[Array | float]]:
    episodes = restated(reading)
    return episodes, [*completed_returns(episodes, horizon), *ends_of_bounds(episodes, alphabet, horizon)]


def ends_of_bounds(log: Episodes, alphabet: Alphabet | None, horizon: int) -> list[float]:
    bounds = action_bounds(log, alphabet, horizon).values() if alphabet else ()
    return [end for each in bounds for end in (each.low, each.high)]


def as_bounds(alphabet: Alphabet, ends: list[Estimate]) -> dict[str, Bounds]:
    pairs = zip(alphabet.action_names, ends[::2], ends[1::2], strict=True)
    return {name: Bounds(low=low.mean, high=high.mean) for name, low, high in pairs}
