"""Columns whose next value mostly repeats the reward or other columns, as "yesterday's sales" does.

A step's parts are independent given the hidden values, so those would be spent on tying such a column to its source,
and none would be left for what the decision maker saw. The model therefore predicts only what a regression leaves.
"""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array, stream

_EXACT = 1e-6  # of a column's scatter
_MOSTLY, _ROWS_PER_SLOPE, _MOST_ROWS = 0.5, 10, 5000


def found(given: Array, actions: int, reward: Array, following: Array, continuous: Array) -> tuple[Array, Array]:
    """Return the slopes on `given`, the reward and `following`, and the scatter that is left in each column.

    `given` begins with a flag for each of so many actions. A column that echoes nothing has no slopes. Others lean on
    earlier columns that have no gaps, and a label only if it is then exact.
    """
    rows, known = np.flatnonzero(~np.isnan(following).all(axis=1)), given.shape[1]
    centre, spread = reward.mean(), reward.std() or 1.0
    design = np.column_stack([given, (reward - centre) / spread, following])[stream(0, "echoes").permutation(rows)]
    slopes, left = np.zeros((design.shape[1], following.shape[1])), np.zeros(following.shape[1])
    gaps, design = np.isnan(design), np.nan_to_num(design, copy=False)
    whole, of_all = ~gaps.any(axis=0), _products(design[:_MOST_ROWS])
    for at, target in enumerate(range(known + 1, design.shape[1])):
        if (seen := ~gaps[:, target]).sum() < _ROWS_PER_SLOPE * design.shape[1]:
            continue
        products, fits = of_all if whole[target] else _products(design[np.flatnonzero(seen)[:_MOST_ROWS]]), []
        for sources in (np.arange(known), np.flatnonzero(whole[:target])):
            own = np.zeros(len(slopes))
            own[sources] = np.linalg.lstsq(products[np.ix_(sources, sources)], products[sources, target], 1e-12)[0]
            own[np.abs(own) < _EXACT**2] = 0
            fits.append((own, np.sqrt(np.mean((design[:, target] - design @ own)[seen] ** 2))))
        (plain, alone), (leaning, scatter) = fits
        if min(alone, scatter) < _EXACT:
            slopes[:, at] = plain if alone < _EXACT else leaning
        elif continuous[at] and scatter**2 < (1 - _MOSTLY) * alone**2:
            slopes[:, at], left[at] = leaning, scatter
    slopes[known] /= spread
    slopes[:actions] -= centre * slopes[known]
    return slopes, left


def _products(rows: Array) -> Array:
    return rows.T @ rows


def explained(slopes: Array, given: Array, reward: Array, following: Array) -> Array:
    """Return what the sources explain of each column, or NaN where one of its sources was not recorded."""
    design = np.column_stack([given, reward, following])
    gaps = np.isnan(design)
    return np.where(gaps @ (slopes != 0), np.nan, np.where(gaps, 0, design) @ slopes)


def with_sources(slopes: Array, given: Array, reward: Array, own: Array) -> Array:
    """Return the next values, given what is each column's own."""
    count = own.shape[1]
    return (own + np.column_stack([given, reward]) @ slopes[:-count]) @ np.linalg.inv(np.eye(count) - slopes[-count:])
