"""Assigning the cases of a planned trial: each by a draw of its own, which it keeps as the file grows."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rayca.core.types import Array, label_key
from rayca.data.cells import Cells
from rayca.data.design.reuse import stirred
from rayca.data.table import Table
from rayca.data.timeline import require_key
from rayca.data.unused import NAMES_A_PERSON, words
from rayca.errors import InputError, quoted
from rayca.policies.trial import TrialPolicy

_FEWEST_WITHOUT_IDS = 20  # a shorter file too often equals the last one, and would get its draws


class OwnLuck:
    """Stands in for a generator, and gives each row of a batch numbers that follow from its key alone."""

    def __init__(self, keys: Array) -> None:
        self.keys, self.drawn = keys, 0

    def random(self, size: tuple[int, int]) -> Array:
        counter = np.arange(self.drawn, self.drawn + size[1], dtype=np.uint64)
        self.drawn += size[1]
        mixed = stirred(stirred(self.keys[:, None], counter), counter)
        return (mixed >> np.uint64(11)) / 2.0**53

    def integers(self, highs: Any, size: tuple[int, int]) -> Array:
        return (self.random(size) * highs).astype(np.int64)


def ids_of(table: Table, needed: bool) -> list[str]:
    """Return each row's id, or nothing if the table has none and none is `needed`."""
    if table.roles.cluster:
        raise InputError("a plan assigns each case by itself.\nLeave --cluster out, or give each cluster one row.")
    if names := table.roles.episode or [name for name in table.header if NAMES_A_PERSON.fullmatch(words(name))]:
        require_key(cells := Cells(table, names[0]))
        ids = pd.Series(np.array([label_key(each) for each in cells.labels()], dtype=object)[cells.factorised[0]])
        cure = "Give each case one row, and name its id with --episode."
        cells.require(ids.duplicated().to_numpy(), "{} is on an earlier row too", cure)
        return ids.tolist()
    if needed:
        raise InputError(
            f"{table.file}: nothing says who these cases are, so a new case cannot be told from one that was assigned "
            f"before.\nAdd a column {quoted('id')}, or name the one that identifies each case with --episode."
        )
    return []


def keys_of(table: Table, observations: list[Array], plan: TrialPolicy) -> tuple[Array, list[str]]:
    """Return a key for each row, and any warning. With no id, a row is known by itself and all the rows above it."""
    salt = hashlib.blake2b(f"{plan.seed} {plan.rate:.6g}".encode(), digest_size=8)
    if ids := ids_of(table, needed=len(table.frame) < _FEWEST_WITHOUT_IDS):
        return _as_keys(_hashed(salt.copy(), each.encode()) for each in ids), []
    rows = np.column_stack([np.zeros(len(table.frame)), *observations]).astype(np.float32)
    note = (
        f"{table.file}: with no id, a case keeps its assignment only while the rows down to its own stay as they are. "
        'Add a column "id", or name one with --episode, if the file may be sorted or corrected.'
    )
    return _as_keys(_hashed(salt, row.tobytes()) for row in rows), [note]


def _hashed(state: hashlib.blake2b, content: bytes) -> bytes:
    state.update(content)
    return state.digest()


def _as_keys(digests: Iterator[bytes]) -> Array:
    return np.frombuffer(b"".join(digests), dtype="<u8")
