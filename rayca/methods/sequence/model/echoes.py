"""Columns whose next value mostly repeats the reward or other columns, as "yesterday's sales" does.

A step's parts are independent given the hidden values, so those would be spent on tying such a column to its source,
and none would be left for what the decision maker saw. The model therefore predicts only what a regression leaves.
"""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array

EXACT = 1e-3  # of a column's scatter
_MOSTLY, _ROWS_PER_SLOPE, _MOST_ROWS = 0.5, 10, 20_000


def found(known: Array, reward: Array, following: Array, continuous: Array) -> tuple[Array, Array]:
    """Return the slopes on `known`, the reward and `following`, and the scatter that is left in each column.

    A column that echoes nothing has no slopes. Others lean on earlier columns that have no gaps, and a label only
    if it is then exact.
    """
    rows = np.flatnonzero(~np.isnan(following).all(axis=1))
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    design, first = np.column_stack([known, reward, following])[rows], known.shape[1]
    slopes, left = np.zeros((design.shape[1], following.shape[1])), np.zeros(following.shape[1])
    if len(rows) < _ROWS_PER_SLOPE * design.shape[1]:
        return slopes, left
    size = np.append(np.ones(first), [reward.std() or 1, *np.ones(len(left))])
    whole, design = ~np.isnan(design).any(axis=0), np.nan_to_num(design) / size
    products = design.T @ design / len(rows)

    def regressed(sources: Array, target: int) -> tuple[Array, float]:
        own = np.linalg.lstsq(products[np.ix_(sources, sources)], products[sources, target], 1e-12)[0]
        return own, float(np.sqrt(max(products[target, target] - products[target, sources] @ own, 0)))

    for at in np.flatnonzero(whole[first + 1 :]):
        target, sources = first + 1 + at, np.flatnonzero(whole[: first + 1 + at])
        own, alone = regressed(np.arange(first), target)
        if alone < EXACT:
            slopes[:first, at] = own
            continue
        own, scatter = regressed(sources, target)
        if scatter < EXACT or (continuous[at] and scatter**2 < (1 - _MOSTLY) * alone**2):
            slopes[sources, at], left[at] = own * (np.abs(own) > EXACT**2) / size[sources], scatter * (scatter >= EXACT)
    return slopes, left


def explained(slopes: Array, known: Array, reward: Array, following: Array) -> Array:
    """Return what the sources explain of each column, or NaN where one of its sources was not recorded."""
    design = np.column_stack([known, reward, following])
    gaps = np.isnan(design)
    return np.where(gaps @ (slopes != 0), np.nan, np.where(gaps, 0, design) @ slopes)


def with_sources(slopes: Array, known: Array, reward: Array, own: Array) -> Array:
    """Return the next values, given what is each column's own."""
    count = own.shape[1]
    return (own + np.column_stack([known, reward]) @ slopes[:-count]) @ np.linalg.inv(np.eye(count) - slopes[-count:])
