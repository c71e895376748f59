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

_MOST_ARMS = 20
_BY_CHANCE = 0.05


def without_incomplete(table: Table, columns: Columns) -> Table:
    """In a series with no episodes only the row goes, and leaves a gap."""
    roles, cells = table.roles, cells_of(table)
    actions = [cells[name] for name in roles.action]
    if not actions:
        return table
    order, begins, _ = in_order(table, cells, columns)
    rows = np.arange(len(begins))[order]
    lacking = np.logical_and.reduce([each.unrecorded for each in actions])
    lacking |= cells[roles.reward[0]].gaps if roles.reward else False
    final = ~decisions(table, cells)[rows] & np.roll(begins, -1) & ~begins
    lacking = lacking[rows] & ~final
    if not lacking.any():
        return table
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
    return replace(
        table, frame=table.frame.iloc[kept], notes=(*table.notes, note + _by_arm(actions, rows[begins], lost))
    )


def _by_arm(actions: list[Cells], firsts: Array, lost: Array) -> str:
    """An episode's arm is its first action."""
    from scipy import stats

    known = ~np.logical_or.reduce([each.unrecorded[firsts] for each in actions])
    arms = [np.array([*map(label_key, each.labels()), ""])[each.factorised[0][firsts[known]]] for each in actions]
    counts = pd.Series(lost[known]).groupby(arms).agg(["sum", "size"])
    if len(counts) > _MOST_ARMS or not counts["sum"].any():
        return ""
    names = [quoted(",".join(np.atleast_1d(arm))) for arm in counts.index]
    listed = ", ".join(f"{name} {gone:,} of {size:,}" for name, (gone, size) in zip(names, counts.values, strict=True))
    both = np.column_stack([counts["sum"], counts["size"] - counts["sum"]])
    chance = (stats.fisher_exact(both) if len(both) == 2 else stats.chi2_contingency(both)).pvalue
    differ = f" The arms differ beyond chance (p = {chance:.1g}), so those who remain may no longer be comparable."
    return f" By arm: {listed}." + differ * bool(chance < _BY_CHANCE)
