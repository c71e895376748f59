"""Leaving out the episodes that lack an outcome, and saying whose they were."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from rayca.core.types import Array, Dropout, label_key
from rayca.data.cells import Cells, cells_of
from rayca.data.columns import Columns
from rayca.data.table import Table
from rayca.data.timeline import decisions, in_order
from rayca.errors import InputError, quoted

_MOST_ARMS, _MOST_LISTED = 256, 20
_BY_CHANCE = 0.05
Arms = tuple[tuple[str, int, int], ...]


class Losses(NamedTuple):
    """Those of a file's parts add up."""

    lost: int = 0
    size: int = 0
    by_first_action: Arms = ()
    by_any_action: Arms = ()  # in steps: a later action may drive cases away, whatever the first was

    def plus(self, other: Losses) -> Losses:
        arms = []
        for ours, theirs in zip(self[2:], other[2:], strict=True):
            totals = pd.DataFrame([*ours, *theirs], columns=["arm", "lost", "size"]).groupby("arm").sum()
            arms.append(tuple(totals.itertuples(name=None)))
        return Losses(self.lost + other.lost, self.size + other.size, *arms)

    def told(self, table: Table) -> tuple[tuple[str, ...], Dropout]:
        """Return any note, and what the intervals must know."""
        in_all = Dropout(self.lost, self.size)
        if not self.lost:
            return (), in_all
        arms, unit = self.by_first_action, "episodes" if table.roles.episode else "rows"
        note = f"{table.file}: {self.lost:,} of {self.size:,} {unit} lack an outcome or an action, and were left out."
        if 0 < len(arms) <= _MOST_LISTED and any(gone for _, gone, _ in arms):
            note += f" By arm: {', '.join(f'{quoted(name)} {gone:,} of {size:,}' for name, gone, size in arms)}."
        chances = [_by_chance(each) for each in (arms, self.by_any_action) if each] or [1.0]
        if (chance := min(chances) * len(chances)) >= _BY_CHANCE:
            return (note,), in_all
        spanning = "so every interval spans what the missing outcomes could be."
        return (f"{note} The arms differ beyond chance (p = {chance:.1g}), {spanning}",), in_all._replace(arms=arms)


def by_side(dropouts: Sequence[Dropout]) -> Arms:
    """Return the losses of the trial and of today's practice, unless they are known to be alike."""
    sides = {name: [it for it in dropouts if it.today == (name == "today")] for name in ("trial", "today")}
    totals = tuple((name, sum(it.lost for it in own), sum(it.size for it in own)) for name, own in sides.items())
    if not (all(sides.values()) and any(lost for _, lost, _ in totals)):
        return ()
    return () if all(size for *_, size in totals) and _by_chance(totals) >= _BY_CHANCE else totals


def without_incomplete(table: Table, columns: Columns) -> tuple[Table, Losses]:
    """Return what is left. In a lone series only the row goes."""
    roles, cells = table.roles, cells_of(table)
    actions = [cells[name] for name in roles.action]
    if not actions:
        return table, Losses()
    order, begins, _ = in_order(table, cells, columns)
    rows = np.arange(len(begins))[order]
    lacking = np.logical_and.reduce([each.unrecorded for each in actions])
    lacking |= cells[roles.reward[0]].gaps if roles.reward else False
    final = ~decisions(table, cells)[rows] & np.roll(begins, -1) & ~begins
    lacking = lacking[rows] & ~final
    begins |= not roles.episode
    lost = np.logical_or.reduceat(lacking, np.flatnonzero(begins))
    if lost.all():
        raise InputError(
            f"{table.file}: every episode lacks an outcome somewhere, so --drop-incomplete leaves none.\n"
            "Write 0 where a decision earned nothing."
        )
    kept = np.sort(rows[~lost[np.cumsum(begins) - 1]])
    later = () if begins.all() else _by_arm(actions, rows[~final], lacking[~final])
    losses = Losses(int(lost.sum()), len(lost), _by_arm(actions, rows[begins], lost), later)
    return replace(table, frame=table.frame.iloc[kept]) if losses.lost else table, losses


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
    table = np.array([(gone, size - gone) for _, gone, size in arms]).reshape(-1, 2)
    if len(table) < 2 or not table.sum(axis=0).all():
        return 1.0
    return float((scipy.stats.fisher_exact(table) if len(table) == 2 else scipy.stats.chi2_contingency(table)).pvalue)
