"""Gymnasium's spaces as named columns, for environments and for Minari's datasets alike."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from rayca.core.types import Array, Column
from rayca.errors import InputError, printable

MAX_COLUMNS = 1000


def columns_of_space(space: spaces.Space[Any], prefix: str) -> tuple[Column, ...]:
    """A lone value is called `prefix`, and several `prefix_0`, `prefix_1` and so on."""
    labels = [each for leaf in _leaves(space) for each in _labels(leaf)]
    return tuple(Column(prefix if len(labels) == 1 else f"{prefix}_{at}", each) for at, each in enumerate(labels))


def _leaves(space: spaces.Space[Any]) -> list[spaces.Space[Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [
            leaf for each in (space.values() if isinstance(space, spaces.Dict) else space) for leaf in _leaves(each)
        ]
    return [space]


def _labels(space: spaces.Space[Any]) -> list[tuple[int, ...] | None]:
    known = isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
    size = int(np.prod(space.shape or ()))
    counts = np.ravel(getattr(space, "nvec", 2 if isinstance(space, spaces.MultiBinary) else getattr(space, "n", 0)))
    if not known or size > MAX_COLUMNS or counts.max() > MAX_COLUMNS:
        raise InputError(
            f"the space {printable(str(space)[:80])} cannot be a table's columns.\n"
            f"Use Discrete and Box spaces, with at most {MAX_COLUMNS:,} values or labels."
        )
    if isinstance(space, spaces.Box):
        return [None] * size
    starts = np.ravel(getattr(space, "start", 0))
    return [
        tuple(range(start, start + count))
        for start, count in zip(np.resize(starts, size), np.resize(counts, size), strict=True)
    ]


def to_rows(space: spaces.Space[Any], values: Any) -> Array:
    """Return values of a space as a matrix. Each array in `values` has the batch as its first axis."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return np.hstack([to_rows(part, values[key]) for key, part in parts])
    return np.asarray(values, dtype=float).reshape(-1, int(np.prod(space.shape or ())))


def from_row(space: spaces.Space[Any], row: Array) -> Any:
    """Return one value of a space. A box clips it, and one of whole numbers rounds it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))
        ends = np.cumsum([len(columns_of_space(part, "")) for part in parts.values()])
        values = [from_row(part, piece) for part, piece in zip(parts.values(), np.split(row, ends), strict=False)]
        return dict(zip(parts, values, strict=True)) if isinstance(space, spaces.Dict) else tuple(values)
    if isinstance(space, spaces.Discrete):
        return int(row[0])
    value = row.reshape(space.shape or ())
    value = value.clip(space.low, space.high) if isinstance(space, spaces.Box) else value
    return (value if np.issubdtype(space.dtype, np.floating) else value.round()).astype(space.dtype)


def whole_numbers(space: spaces.Space[Any]) -> Array:
    """Return which columns take whole numbers alone."""
    return np.concatenate(
        [[not np.issubdtype(leaf.dtype, np.floating)] * len(_labels(leaf)) for leaf in _leaves(space)]
    )


def limits(space: spaces.Space[Any]) -> Array:
    """Return each column's least and greatest value, shape (2, columns). An open side of a box ends at 1."""
    sides = [
        np.array([leaf.low.ravel(), leaf.high.ravel()], float)
        if isinstance(leaf, spaces.Box)
        else np.zeros((2, len(_labels(leaf))))
        for leaf in _leaves(space)
    ]
    low, high = np.hstack(sides)
    low = np.where(np.isfinite(low), low, np.minimum(-1, high - 2))
    return np.array([low, np.where(np.isfinite(high), high, np.maximum(1, low + 2))])
