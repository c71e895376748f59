"""Sorting the rows of one table into episodes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rayca.core.types import Array
from rayca.data.cells import Cells
from rayca.data.table import Table
from rayca.errors import InputError


@dataclass(frozen=True, eq=False)
class Timeline:
    """Masks are in the table's own order of rows."""

    order: Array | slice  # the rows, episode by episode; a slice spares a sorted table any copying
    starts: Array  # where each episode starts in `order`
    acted: Array  # which rows are decisions, and not final observations
    lengths: Array
    terminated: Array

    @property
    def decisions(self) -> Array:
        """An index of the rows that are decisions, episode by episode."""
        return self.acted if isinstance(self.order, slice) else self.order[self.acted[self.order]]


def find_timeline(table: Table, cells: dict[str, Cells], one_step: bool) -> Timeline:
    roles, count = table.roles, len(table.frame)
    terminated, truncated = (
        cells[names[0]].flags() if names else np.zeros(count, dtype=bool)
        for names in (roles.terminated, roles.truncated)
    )
    acted = _decisions(table, cells)
    if one_step or not (roles.episode or roles.time):
        cells[roles.action[0]].require(~acted, "{} is no action", "Fill the cell or remove the row.")
        return Timeline(slice(None), np.arange(count), acted, np.ones(count, dtype=np.int64), terminated)
    order, begins = _sort(table, cells)

    def in_rows(mask: Array) -> Array:
        unsorted = np.empty(count, dtype=bool)
        unsorted[order] = mask
        return unsorted

    ends = np.roll(begins, -1)
    cells[roles.action[0]].require(
        ~acted & in_rows(~ends | begins),
        "{} is no action, and only the row after an episode's last decision may have none",
        "Fill the cell or remove that episode.",
    )
    for flags, word in ((terminated, "terminated"), (truncated, "was cut off")):
        if flags.any():
            cells[roles.action[0]].require(
                acted & in_rows(np.roll(flags[order], 1) & ~begins),
                f"the action {{}} comes after the episode {word}",
                "Give the later rows an episode of their own (--episode), or flag only the last decision.",
            )
    starts = np.flatnonzero(begins)
    lengths = np.add.reduceat(acted[order], starts, dtype=np.int64)
    return Timeline(order, starts, acted, lengths, np.logical_or.reduceat(terminated[order], starts))


def _decisions(table: Table, cells: dict[str, Cells]) -> Array:
    """An action may be called "none": such a word is a gap only beside a gap in the reward, or among numbers."""
    actions = [cells[name] for name in table.roles.action]
    if table.roles.reward:
        return ~np.logical_and.reduce([each.gaps for each in (*actions, cells[table.roles.reward[0]])])
    return ~np.logical_and.reduce([each.gaps if each.is_numeric else each.empty for each in actions])


def _sort(table: Table, cells: dict[str, Cells]) -> tuple[Array | slice, Array]:
    """Return the order of the rows and, in that order, which begin an episode."""
    key = np.zeros(len(table.frame), dtype=np.int64)
    for name in (*table.roles.domain, *table.roles.episode):
        ranks = _ranks(cells[name])
        key = key * (ranks.max() + 1) + ranks if key.any() else ranks
    time = cells[table.roles.time[0]].times() if table.roles.time else np.arange(len(key))
    begins = np.concatenate([[True], key[1:] != key[:-1]])
    if (key[1:] >= key[:-1]).all() and (begins[1:] | (time[1:] > time[:-1])).all():
        return slice(None), begins  # as most files are
    order = np.lexsort((time, key))
    begins = np.concatenate([[True], np.diff(key[order]) != 0])
    repeated = np.flatnonzero((np.diff(time[order]) == 0) & ~begins[1:])
    if len(repeated):
        first, second = order[repeated[0]], order[repeated[0] + 1]
        raise InputError(
            f"{table.where(second, table.roles.time[0])}: "
            f"row {table.frame.index[first]} has the same episode and time.\n"
            "Remove one, name the column that tells them apart with --episode or --domain, "
            "or pass --one-step if each row stands alone."
        )
    return order, begins


def _ranks(cells: Cells) -> Array:
    """Number the keys in an order that does not depend on the order of the rows."""
    if cells.series.dtype == np.int64 and 0 <= cells.series.min() <= cells.series.max() < 2**31:
        return cells.series.to_numpy()
    codes, distinct = cells.factorised
    texts = pd.Series(distinct, dtype=object).astype(str).str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    if codes.min() < 0 or (texts == "").any():
        cells.refuse(cells.empty, "{} does not say where the row belongs", "Fill the cell.")
    return pd.factorize(texts.str.pad(20), sort=True)[0][codes]  # padded, so that 9 comes before 10
