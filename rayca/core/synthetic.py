"""Made-up rows that are distributed like the user's, for a stored model to start its episodes from."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rayca.core.types import Array, Rng

_CROWD = 5  # so many share a row, or a value, that describes nobody
_GROUP = 10  # the fewest rows that one is made from
_FEWEST_MADE = 200


def synthetic(rows: Array, rng: Rng, labelled: Array | bool = False, scale: Array | float = 1.0) -> Array:
    """Return at least as many rows. Each is drawn from a normal with the moments of ten to twenty neighbouring ones.

    Labels are drawn from the neighbours', column by column. `scale` is each column's scatter, in case there are too
    few rows to show it.
    """
    if not rows.size:
        return rows
    times, (_, kind, counts) = -(-_FEWEST_MADE // len(rows)), _distinct(rows)
    common, own = rows[counts[kind] >= _CROWD], rows[counts[kind] < _CROWD]
    if not len(own):
        return rows
    if len(own) < _GROUP:
        common, own = rows[:0], rows
    coarse = np.array([_distinct(values[:, None])[2].size * 2 * _CROWD <= len(rows) for values in rows.T]) | labelled
    made = np.vstack([_like(group, times * len(group), coarse, rng) for group in _groups(own, rng)])
    known = np.ma.masked_invalid(rows)
    if len(rows) < _CROWD:
        made += ~coarse * scale * rng.standard_normal(made.shape) / _GROUP
    else:
        for at in np.flatnonzero(~coarse):
            made[:, at] = _spread_like(made[:, at], own[:, at], rng)
    whole = (known % 1 == 0).filled(True).all(axis=0) & (len(rows) >= _CROWD)
    return np.vstack([np.tile(common, (times, 1)), np.where(whole, made.round(), made)])


def by_domain(rows: Array, domains: Array, rng: Rng, labelled: Array | bool, scale: Array) -> tuple[Array, Array]:
    """Return such rows for each domain, in the domains' own shares, and the domain of each."""
    times, parts = -(-_FEWEST_MADE // len(rows)), []
    for domain, count in zip(*np.unique(domains, return_counts=True), strict=True):
        made = synthetic(rows[domains == domain], rng, labelled, scale)
        parts.append(np.resize(rng.permutation(made), (times * count, rows.shape[1])))
    return np.vstack(parts), np.sort(domains).repeat(times)


def _spread_like(made: Array, real: Array, rng: Rng) -> Array:
    """Keep the values' order, and put them between the real ones, so that the column keeps its range and its shape."""
    known, made = np.flatnonzero(~np.isnan(made)), made.copy()
    if len(known):
        made[known[np.argsort(made[known])]] = np.nanquantile(
            real, (np.arange(len(known)) + rng.random(len(known))) / len(known)
        )
    return made


def _distinct(rows: Array) -> tuple[Array, Array, Array]:
    return np.unique(np.nan_to_num(rows, nan=np.inf), axis=0, return_inverse=True, return_counts=True)


def _groups(rows: Array, rng: Rng) -> Iterator[Array]:
    """Halve the rows again and again, along the direction in which they spread most."""
    known = np.ma.masked_invalid(rows)
    points = ((known - known.mean(axis=0)) / known.std(axis=0)).filled(0)
    waiting = [rng.permutation(len(rows))]
    while waiting:
        if len(members := waiting.pop()) < 2 * _GROUP:
            yield rows[members]
            continue
        centred = points[members] - points[members].mean(axis=0)
        along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
        waiting += np.array_split(members[np.argsort(along, kind="stable")], 2)


def _like(group: Array, count: int, coarse: Array, rng: Rng) -> Array:
    known = np.ma.masked_invalid(group)
    mean = known.mean(axis=0)
    drawn = mean.filled(0) + rng.standard_normal((count, len(group))) @ (known - mean).filled(0) / np.sqrt(len(group))
    borrowed = np.take_along_axis(group, rng.integers(len(group), size=drawn.shape), axis=0)
    # A number that only one of the group has, the others' being empty, would be its own mean.
    lone = (known.count(axis=0) < 2) & (len(group) > 1)
    return np.where(coarse, borrowed, np.where(np.isnan(borrowed) | lone, np.nan, drawn))
