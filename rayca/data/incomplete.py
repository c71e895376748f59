"""Leaving out the episodes that lack an outcome, and saying whose they were."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from rayca.core.types import Array, label_key
from rayca.data.cells import Cells, cells_of
from rayca.data.columns import Columns
from rayca.data.table import Table
from rayca.data.timeline import decisions, in_order
from rayca.errors import InputError, quoted

_MOST_ARMS, _MOST_LISTED = 256, 20
_BY_CHANCE = 0.05
Arms = tuple[tuple[str, int, int], ...]


def without_incomplete(table: Table, columns: Columns) -> tuple[Table, Arms]:
    """Return what is left, and the arms if they lost different shares. In a lone series only the row goes."""
    roles, cells = table.roles, cells_of(table)
    actions = [cells[name] for name in roles.action]
    if not actions:
        return table, ()
    order, begins, _ = in_order(table, cells, columns)
    rows = np.arange(len(begins))[order]
    lacking = np.logical_and.reduce([each.unrecorded for each in actions])
    lacking |= cells[roles.reward[0]].gaps if roles.reward else False
    final = ~decisions(table, cells)[rows] & np.roll(begins, -1) & ~begins
    lacking = lacking[rows] & ~final
    if not lacking.any():
        return table, ()
    begins |= not roles.episode
    lost = np.logical_or.reduceat(lacking, np.flatnonzero(begins))
    if lost.all():
        raise InputError(
            f"{table.file}: every episode lacks an outcome somewhere, so --drop-incomplete leaves none.\n"
            "Write 0 where a decision earned nothing."
        )
    unit = "episodes" if roles.episode else "rows"
    note = f"{table.file}: {lost.sum():,} of {len(lost):,} {unit} lack an outcome or an action, and were left out."
    kept = np.sort(rows[~lost[np.cumsum(begins) - 1]])
    arms = _by_arm(actions, rows[begins], lost)
    if 0 < len(arms) <= _MOST_LISTED and any(gone for _, gone, _ in arms):
        note += f" By arm: {', '.join(f'{quoted(name)} {gone:,} of {size:,}' for name, gone, size in arms)}."
    chance = _by_chance(arms)
    if not begins.all():  # a later action may drive cases away, whatever the first was
        chance = min(1, 2 * min(chance, _by_chance(_by_arm(actions, rows[~final], lacking[~final]))))
    if chance < _BY_CHANCE:
        note += (
            f" The arms differ beyond chance (p = {chance:.1g}), so every interval spans what the missing outcomes "
            "could be."
        )
    return replace(table, frame=table.frame.iloc[kept], notes=(*table.notes, note)), arms * (chance < _BY_CHANCE)


def _by_arm(actions: list[Cells], rows: Array, lost: Array) -> Arms:
    """Return each action's name, how many of these rows with it were lost, and how many there were."""
    known = ~np.logical_or.reduce([each.unrecorded[rows] for each in actions])
    arms = [np.array([*map(label_key, each.labels()), ""])[each.factorised[0][rows[known]]] for each in actions]
    counts = pd.Series(lost[known]).groupby(arms).agg(["sum", "size"])
    if len(counts) > _MOST_ARMS:
        return ()
    names = [",".join(np.atleast_1d(arm)) for arm in counts.index]
    return tuple(zip(names, counts["sum"].tolist(), counts["size"].tolist(), strict=True))


def _by_chance(arms: Arms) -> float:
    from scipy import stats

    table = np.array([(gone, size - gone) for _, gone, size in arms]).reshape(-1, 2)
    if len(table) < 2 or not table.sum(axis=0).all():
        return 1.0
    return float((stats.fisher_exact(table) if len(table) == 2 else stats.chi2_contingency(table)).pvalue)
