"""The arrays of D4RL, d3rlpy, Stable-Baselines and NeoRL, as a table."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rayca.core.store import MAX_UNPACKED_BYTES
from rayca.core.types import Array
from rayca.data.columns import Columns
from rayca.data.unused import unused_note
from rayca.errors import InputError, choices, quoted

_USUAL_KEYS = {
    "obs": ("observations", "obs", "observation", "states", "state"),
    "action": ("actions", "action", "acts"),
    "reward": ("rewards", "reward", "rews"),
    "terminated": ("terminals", "terminal", "terminations", "terminated", "dones", "done"),
    "truncated": ("timeouts", "timeout", "truncations", "truncated"),
    "episode": ("episode",),
    "domain": ("domain",),
    "propensity": ("propensity",),
    "cluster": (),
}
_WIDE = ("obs", "action")
_MAX_COLUMNS = 1000


class FromArrays(NamedTuple):
    frame: pd.DataFrame  # its index is the number of each decision's row in the arrays
    columns: Columns  # with the names of arrays replaced by those of their columns
    notes: list[str]


def arrays_to_frame(source: Mapping[str, Any], file: str, columns: Columns) -> FromArrays:
    """A flag may name arrays. An array under one of its role's usual keys gets the default column names."""
    arrays = _Arrays(source, file, columns)
    table: dict[str, Array] = {}
    named_by_flag: dict[str, Any] = {}
    for role in (*_WIDE, "reward", "domain", "propensity", "cluster"):
        own = {name: values for key in arrays.keys(role) for name, values in arrays.columns(role, key).items()}
        table |= own
        if own and arrays.flagged(role):
            named_by_flag[role] = tuple(own) if role in _WIDE else next(iter(own))
    following = arrays.following()
    terminated, ends, notes = _ends(arrays, table, following)
    episode: Array = np.cumsum(ends) - ends
    time = np.arange(len(ends)) - np.searchsorted(episode, episode)
    last = np.flatnonzero(np.append(ends[:-1], True))
    keys = {"episode": episode, "t": time}
    frame = pd.DataFrame({**table, **keys, "terminated": terminated, "truncated": ends & ~terminated})
    if following:
        same = {key: table[key] for key in arrays.keys("domain") + arrays.keys("cluster")}
        final = {name: values[last] for name, values in {**same, **following, **keys, "t": time + 1}.items()}
        frame = pd.concat([frame, pd.DataFrame({**final, "terminated": False, "truncated": False}, index=last)])
    if not arrays.says_how_episodes_end:
        frame = frame.drop(columns=["terminated", "truncated"])
    derived = {role: None for role in ("episode", "terminated", "truncated") if arrays.flagged(role)}
    taken = [role for role in _USUAL_KEYS if arrays.keys(role)] + ["time"]
    notes += unused_note(file, "array", [key for key in arrays.present if key not in arrays.used], taken)
    return FromArrays(frame, columns.model_copy(update=named_by_flag | derived), notes)


def _ends(arrays: _Arrays, table: dict[str, Array], following: dict[str, Array]) -> tuple[Array, Array, list[str]]:
    """Return the decisions that end an episode by themselves, and all those that end one."""
    stops, limits = (next(iter(arrays.keys(role)), None) for role in ("terminated", "truncated"))
    terminated, truncated = arrays.flags(stops), arrays.flags(limits)
    ends = terminated | truncated | arrays.flags("episode_terminals") | np.roll(arrays.flags("episode_starts"), -1)
    if stops in ("done", "dones") and (terminated >= truncated).all():  # as in Gym, "done" covers a time limit too
        terminated = terminated & ~truncated
    for key in arrays.keys("episode") + arrays.keys("domain"):
        ends[:-1] |= (values := arrays.matrix(key, 1)[:, 0])[1:] != values[:-1]
    if arrays.side_by_side:
        ends[arrays.side_by_side[0] - 1 :: arrays.side_by_side[0]] = True
    marked = stops or limits or arrays.keys("episode") or arrays.used & {"episode_terminals", "episode_starts"}
    if not (marked or following or arrays.given.one_step):
        raise InputError(
            f'{arrays.file}: there is no array "terminals".\n'
            f"Name one with --terminated, --truncated or --episode. {choices('terminals', arrays.present)}"
        )
    jumps = np.zeros(len(ends), dtype=bool)
    for name, values in following.items():
        jumps[:-1] |= ~ends[:-1] & _differ(values[:-1], table[name][1:])
    note = (
        f"{arrays.file}, row {jumps.argmax()}: at {jumps.sum():,} rows, from here on, the next observation is not that "
        "of the next row, and no end is flagged. An episode is taken to be cut off at each."
    )
    return terminated, ends | jumps, [note] * bool(jumps.any())


def _differ(one: Array, other: Array) -> Array:
    """Beyond the rounding of single precision, in which either may have been kept."""
    if "U" in (one.dtype.kind, other.dtype.kind):
        return one.astype(str) != other.astype(str)
    return ~np.isclose(one.astype(float), other.astype(float), rtol=1e-6, atol=0, equal_nan=True)


def named(prefix: str, matrix: Array) -> dict[str, Array]:
    return {prefix if matrix.shape[1] == 1 else f"{prefix}_{at}": column for at, column in enumerate(matrix.T)}


def of_hdf5(opened: Any, file: str) -> Mapping[str, Any]:
    """Return a file's datasets, unread. d3rlpy 2 keeps each episode's apart, and those are joined."""
    found: dict[str, Any] = {}
    opened.visititems(lambda name, each: found.update({name: each} if hasattr(each, "shape") else {}))
    if (size := sum(each.nbytes for each in found.values())) > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{file}: it unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}.\nExport it as Parquet."
        )
    if not {"num_episodes", "observations_0", "terminated_0"} <= found.keys():
        return found
    episodes = range(min(int(found["num_episodes"][()]), len(found)))
    joined = {
        key: np.concatenate([found[f"{key}_{at}"] for at in episodes]) for key in ("observations", "actions", "rewards")
    }
    episode = np.repeat(episodes, [len(found[f"actions_{at}"]) for at in episodes])
    terminated = np.array([found[f"terminated_{at}"][()] for at in episodes], dtype=bool)[episode]
    return joined | {"episode": episode, "terminals": terminated & (np.diff(episode, append=-1) != 0)}


class _Arrays:
    """Finds each role's arrays, and gives each a row for every decision."""

    def __init__(self, source: Mapping[str, Any], file: str, given: Columns) -> None:
        self.source, self.file, self.given = source, file, given
        absent = [key for key, value in source.items() if value is None] if isinstance(source, dict) else []
        self.present = [key for key in source if isinstance(key, str) and key not in absent]
        self._read: dict[str, Array] = {}
        self.used: set[str] = set()
        for role in ("obs", "action", "reward"):
            if not self.keys(role) and (role == "obs" or (given.needs_action and getattr(given, role) != "")):
                wanted = getattr(given, role) or _USUAL_KEYS[role][0]
                raise InputError(
                    f"{file}: there is no array {quoted(wanted)}.\n"
                    f"Name one with --{role}. {choices(str(wanted), self.present)}"
                )
        # Stable-Baselines steps several environments at once, and its second axis tells them apart.
        shape = self._array(self.keys("reward")[0]).shape if self.keys("reward") else ()
        self.side_by_side = shape[:2] if len(shape) > 1 and shape[1] > 1 else None
        leading = self._array([*self.keys("action"), *self.keys("obs")][0]).shape
        self.side_by_side = self.side_by_side if leading[:2] == self.side_by_side else None
        self.count = math.prod(self.side_by_side or leading[:1])

    @property
    def says_how_episodes_end(self) -> bool:
        return bool(self.keys("terminated") or self.keys("truncated"))

    def flagged(self, role: str) -> list[str]:
        given = getattr(self.given, role) or ()
        names = [given] if given in self.present else given.split(",") if isinstance(given, str) else given
        keys = [name.strip() for name in names]
        return keys if set(keys) <= set(self.present) and (role in _WIDE or len(keys) == 1) else []

    def keys(self, role: str) -> list[str]:
        return self.flagged(role) or [key for key in _USUAL_KEYS[role] if key in self.present][:1]

    def columns(self, role: str, key: str, following: str | None = None) -> dict[str, Array]:
        title = role if key in _USUAL_KEYS[role] and len(self.keys(role)) == 1 else key
        width = self.matrix(key).shape[1] if following else None if role in _WIDE else 1
        return named(title, self.matrix(following or key, width))

    def following(self) -> dict[str, Array]:
        """Return the columns of the next observations, if each array of observations has them."""
        found: dict[str, Array] = {}
        for key in self.keys("obs"):
            stems = (key, *_USUAL_KEYS["obs"]) if key in _USUAL_KEYS["obs"] else (key,)
            names = [name for stem in stems for name in (f"next_{stem}", f"{stem}_next") if name in self.present]
            if not names:
                return {}
            found |= self.columns("obs", key, names[0])
        return found

    def flags(self, key: str | None) -> Array:
        if key not in self.present:
            return np.zeros(self.count, dtype=bool)
        values = self.matrix(key, 1)[:, 0]
        if (odd := ~np.isin(values, (0, 1))).any():
            raise InputError(
                f"{self.file}, row {odd.argmax()}, {quoted(key)}: {quoted(values[odd.argmax()])} is neither 0 nor 1.\n"
                "Correct it."
            )
        return values == 1

    def matrix(self, key: str, width: int | None = None) -> Array:
        array = given = self._array(key)
        if array.shape[:2] == self.side_by_side:
            array = array.swapaxes(0, 1).reshape(self.count, -1)
        if len(array) != self.count or array[0].size != (width or array[0].size):
            raise InputError(
                f"{self.file}: {quoted(key)} has the shape {given.shape}, and there are {self.count:,} actions.\n"
                "Give each array one row for each decision."
            )
        self.used.add(key)
        return array.reshape(len(array), -1)

    def _array(self, key: str) -> Array:
        try:
            array = self._read[key] = self._read[key] if key in self._read else np.asarray(self.source[key])
        except ValueError:
            array = np.zeros(0)
        if not array.ndim or not 0 < array.size <= _MAX_COLUMNS * len(array) or array.dtype.kind not in "biufU":
            raise InputError(
                f"{self.file}: {quoted(key)} is empty, ragged or not numbers, or has over {_MAX_COLUMNS:,} values in a "
                "row.\nGive one array, with the episodes laid end to end."
            )
        return array
