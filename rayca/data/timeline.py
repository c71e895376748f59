"""Sorting the rows of one table into episodes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rayca.core.types import Array
from rayca.data.cells import FILL_OR_DROP, Cells
from rayca.data.columns import Columns
from rayca.data.spacing import in_working_days, uneven_steps
from rayca.data.table import Table
from rayca.data.times import day_length, times
from rayca.errors import InputError


@dataclass(frozen=True, eq=False)
class Timeline:
    """Masks are in the table's own order of rows."""

    order: Array | slice  # the rows, episode by episode; a slice spares a sorted table any copying
    starts: Array  # where each episode starts in `order`
    acted: Array  # which rows are decisions, and not final observations
    lengths: Array
    terminated: Array
    notes: tuple[str, ...] = ()
    unexplained: int = 0  # episodes that stop early, with no word on why

    @property
    def firsts(self) -> Array:
        """The first row of each episode."""
        return self.starts if isinstance(self.order, slice) else self.order[self.starts]

    @property
    def decisions(self) -> Array:
        """An index of the rows that are decisions, episode by episode."""
        return self.acted if isinstance(self.order, slice) else self.order[self.acted[self.order]]


def find_timeline(table: Table, cells: dict[str, Cells], columns: Columns) -> Timeline:
    roles, count = table.roles, len(table.frame)
    terminated, truncated = (
        cells[names[0]].flags() if names else np.zeros(count, dtype=bool)
        for names in (roles.terminated, roles.truncated)
    )
    acted, blamed = decisions(table, cells), cells[(*roles.action, *roles.obs)[0]]
    if row_by_row(table, columns):
        closing = np.append(False, acted[:-1]) & bool(roles.episode)  # an episode's final observation may follow it
        for ranks in (_ranks(cells[name]) for name in roles.episode if not acted.all()):
            closing &= (ranks == np.roll(ranks, 1)) & np.append(ranks[1:] != ranks[:-1], True)
        blamed.require(
            ~(acted | closing), "{} is no action", "Fill the cell, remove the row, or pass --drop-incomplete."
        )
        return Timeline(
            slice(None), np.flatnonzero(acted), acted, np.ones(acted.sum(), dtype=np.int64), terminated[acted]
        )
    order, begins, time = in_order(table, cells, columns)

    def in_rows(mask: Array) -> Array:
        unsorted = np.empty(count, dtype=bool)
        unsorted[order] = mask
        return unsorted

    ends = np.roll(begins, -1)
    blamed.require(
        ~acted & in_rows(~ends | begins),
        "{} is no action, and only the row after an episode's last decision may have none",
        FILL_OR_DROP,
    )
    for flags, word in ((terminated, "terminated"), (truncated, "was cut off")):
        if flags.any():
            blamed.require(
                acted & in_rows(np.roll(flags[order], 1) & ~begins),
                f"the action {{}} comes after the episode {word}",
                "Give the later rows an episode of their own (--episode), or flag only the last decision.",
            )
    notes, unexplained = [], _unexplained_ends(table, begins, time, acted[order], truncated[order])
    if roles.time and not columns.keep_gaps:
        gaps, odd = uneven_steps(in_working_days(time, begins, day_length(cells[roles.time[0]])), begins)
        notes = _spacing_notes(table, int((~begins).sum()), *map(in_rows, (gaps, odd))) if (gaps | odd).any() else []
        if gaps.any():
            kept = acted[order] | ~gaps  # a final observation after a gap follows from no decision
            order, begins = np.arange(count)[order][kept], (begins | gaps)[kept]
    starts = np.flatnonzero(begins)
    lengths = np.add.reduceat(acted[order], starts, dtype=np.int64)
    ended = np.logical_or.reduceat(terminated[order], starts)
    return Timeline(order, starts, acted, lengths, ended, tuple(notes), unexplained)


def _unexplained_ends(table: Table, begins: Array, time: Array, acted: Array, truncated: Array) -> int:
    """Count the short episodes, but for those that are flagged or were still running when the file ends."""
    roles, starts = table.roles, np.flatnonzero(begins)
    if roles.terminated or table.columns.terminated is not None or not roles.episode:
        return 0
    lengths, last = np.add.reduceat(acted, starts, dtype=np.int64), time[np.roll(begins, -1)]
    return int(((lengths < lengths.max()) & ~np.logical_or.reduceat(truncated, starts) & (last < last.max())).sum())


def _spacing_notes(table: Table, steps: int, gaps: Array, odd: Array) -> list[str]:
    where = table.where(int((gaps if gaps.any() else odd).argmax()), table.roles.time[0])
    if not gaps.any():
        return [f"{where}: the steps in time are uneven. {odd.sum():,} of {steps:,} are odd, and each counts as one."]
    return [
        f"{where}: the steps in time are uneven. {gaps.sum():,} of {steps:,} cross a gap, and were left out: a new "
        "episode begins after each. If the times only put the rows in order, pass --keep-gaps."
    ]


def row_by_row(table: Table, columns: Columns) -> bool:
    """Measurements with no action and no time are one series, in the file's order."""
    return columns.one_step or bool(table.roles.action and not (table.roles.episode or table.roles.time))


def decisions(table: Table, cells: dict[str, Cells]) -> Array:
    """An action may be called "none": such a word is a gap only beside a gap in the reward, or among numbers."""
    actions = [cells[name] for name in table.roles.action]
    if not actions:
        return np.ones(len(table.frame), dtype=bool)
    if table.roles.reward:
        return ~np.logical_and.reduce([each.gaps for each in (*actions, cells[table.roles.reward[0]])])
    return ~np.logical_and.reduce([each.gaps if each.is_numeric else each.empty for each in actions])


def in_order(table: Table, cells: dict[str, Cells], columns: Columns) -> tuple[Array | slice, Array, Array]:
    """Return the order of the rows and, in that order, which begin an episode, and their times."""
    key = np.zeros(len(table.frame), dtype=np.int64)
    if row_by_row(table, columns):
        return slice(None), key == 0, key
    for name in (*table.roles.domain, *table.roles.episode):
        ranks = _ranks(cells[name])
        key = key * (ranks.max() + 1) + ranks if key.any() else ranks
    time = times(cells[table.roles.time[0]], columns.time_format) if table.roles.time else np.arange(len(key))
    begins = np.concatenate([[True], key[1:] != key[:-1]])
    if (key[1:] >= key[:-1]).all() and (begins[1:] | (time[1:] > time[:-1])).all():
        return slice(None), begins, time  # as most files are
    order = np.lexsort((time, key))
    begins = np.concatenate([[True], np.diff(key[order]) != 0])
    repeated = np.flatnonzero((np.diff(time[order]) == 0) & ~begins[1:])
    if len(repeated):
        first, second = order[repeated[0]], order[repeated[0] + 1]
        raise InputError(
            f"{table.where(second, table.roles.time[0])}: "
            f"row {table.frame.index[first]} has the same episode and time.\n"
            "Remove the repeat, name the column that tells them apart with --episode or --domain, "
            "or pass --one-step if each row stands alone."
        )
    return order, begins, time[order]


def require_key(cells: Cells) -> None:
    cure = 'Fill the cell. If it is a name, as NA is for North America, pass --missing "".'
    cells.require(cells.empty, "{} does not say where the row belongs", cure)


def _ranks(cells: Cells) -> Array:
    """Number the keys in an order that does not depend on the order of the rows."""
    if cells.series.dtype == np.int64 and 0 <= cells.series.min() <= cells.series.max() < 2**31:
        return cells.series.to_numpy()
    codes, distinct = cells.factorised
    texts = pd.Series(distinct, dtype=object).astype(str).str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    require_key(cells)
    return pd.factorize(texts.str.pad(20), sort=True)[0][codes]  # padded, so that 9 comes before 10
