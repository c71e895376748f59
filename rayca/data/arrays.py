"""The arrays of d3rlpy and D4RL, as a table with the default column names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rayca.core.types import Array
from rayca.errors import InputError, choices, quoted

_NEEDED = ("observations", "actions", "rewards", "terminals")
_OPTIONAL = ("timeouts", "next_observations")
_MAX_COLUMNS = 1000


def arrays_to_frame(source: Mapping[str, Any], name: str) -> pd.DataFrame:
    """Each array has a row for each decision, and the index of the table is that row's number."""
    if absent := [key for key in _NEEDED if key not in source]:
        raise InputError(f"{name}: there is no array {quoted(absent[0])}.\n{choices(absent[0], source)}")
    arrays = {key: _matrix(source[key], key, name) for key in _NEEDED + _OPTIONAL if source.get(key) is not None}
    count = len(arrays.get("actions", ()))
    for key in (*_NEEDED, *arrays):
        width = (
            arrays["observations"].shape[1]
            if "observations" in key and key in arrays
            else None
            if key == "actions"
            else 1
        )
        if key not in arrays or len(arrays[key]) != count or arrays[key].shape[1] != (width or arrays[key].shape[1]):
            raise InputError(
                f"{name}: {quoted(key)} has the shape {np.shape(source[key])}, and there are {count:,} actions.\n"
                "Give each array one row for each decision."
            )
    terminated, truncated = (
        _flags(arrays.get(key, np.zeros((count, 1))), key, name) for key in ("terminals", "timeouts")
    )
    ends = terminated | truncated
    episode: Array = np.cumsum(ends) - ends
    time = np.arange(count) - np.searchsorted(episode, episode)
    decisions = {"reward": arrays["rewards"][:, 0], "terminated": terminated, "truncated": truncated & ~terminated}
    frame = pd.DataFrame(
        {
            "episode": episode,
            "t": time,
            **named("obs", arrays["observations"]),
            **named("action", arrays["actions"]),
            **decisions,
        }
    )
    if "next_observations" not in arrays:
        return frame
    last = np.flatnonzero(np.append(ends[:-1], True))
    final = {"episode": episode[last], "t": time[last] + 1, **named("obs", arrays["next_observations"][last])}
    return pd.concat([frame, pd.DataFrame({**final, "terminated": False, "truncated": False}, index=last)])


def named(prefix: str, matrix: Array) -> dict[str, Array]:
    return {prefix if matrix.shape[1] == 1 else f"{prefix}_{at}": column for at, column in enumerate(matrix.T)}


def _matrix(values: Any, key: str, name: str) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.zeros(0)
    if not array.ndim or not 0 < array.size <= _MAX_COLUMNS * len(array) or array.dtype.kind not in "biufU":
        raise InputError(
            f"{name}: {quoted(key)} is empty, ragged or not numbers, or has over {_MAX_COLUMNS:,} values in a row.\n"
            "Give one array, with the episodes laid end to end."
        )
    return array.reshape(len(array), -1)


def _flags(matrix: Array, key: str, name: str) -> Array:
    if (odd := ~np.isin(matrix[:, 0], (0, 1))).any():
        raise InputError(
            f"{name}, row {odd.argmax()}, {quoted(key)}: {quoted(matrix[odd.argmax(), 0])} is neither 0 nor 1.\n"
            "Correct it."
        )
    return matrix[:, 0] == 1
