"""What a file says of its cases: the known chances of their actions, their clusters, and how many a row stands for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from rayca.core.types import Array, label_key
from rayca.data.cells import Cells
from rayca.data.table import Table, check_rows
from rayca.data.timeline import require_key, row_by_row
from rayca.errors import InputError

NOT_PROPENSITIES = 'If the column holds something else, pass --propensity "".'


def propensities(cells: Cells, acted: Array) -> Array:
    """An empty cell is an unknown chance."""
    cure = "A propensity is the chance of the action that was taken, above 0 and at most 1."
    values = cells.finite(known := acted & ~cells.gaps, f"{cure} {NOT_PROPENSITIES}")
    if (bad := known & ((values <= 0) | (values > 1))).any():
        low, high = values[known].min(), values[known].max()
        if low < 0 and high <= 0:
            cure += " These look like logarithms: take their exponential."
        elif low > 0 and 1 < np.median(values[known]) <= high <= 100:
            cure += " Divide percentages by 100, or take one over weights."
        elif values[bad.argmax()] == 0:
            cure += " An action that was taken had some chance: if it was rounded away, export more digits."
        cells.refuse(bad, "{} is not a chance", f"{cure} {NOT_PROPENSITIES}")
    return values


def clusters(cells: Cells) -> Array:
    """Return a number that is the same for a label in every file, and that a float holds exactly."""
    require_key(cells)
    keys = np.array([label_key(label) for label in cells.labels()], dtype=object)
    return (pd.util.hash_array(keys) >> 11).astype(np.int64)[cells.factorised[0]]


def counted_out(table: Table) -> Table:
    """Give each case that `--count` stands for a row of its own."""
    if not row_by_row(table, table.columns):
        raise InputError(f"{table.file}: --count takes one decision a row.\nPass --one-step, or leave --count out.")
    cells, cure = Cells(table, table.roles.count[0]), "A count is how many identical cases the row stands for."
    counts = cells.finite(np.ones(len(table.frame), dtype=bool), cure)
    cells.require((counts < 0) | (counts % 1 != 0) | (counts.sum() == 0), "{} is not a count", cure)
    for rewards in (Cells(table, name) for name in table.roles.reward):
        fractions = np.isfinite(rewards.numbers) & (np.nan_to_num(rewards.numbers, posinf=0, neginf=0) % 1 != 0)
        if 2 * len(np.unique(rewards.numbers[fractions & (counts > 1)])) > max(len(counts), 2):
            rewards.refuse(
                fractions & (counts > 1),
                "{} looks like the mean of its cases, and --count would take them all to have just that outcome",
                "Give each case a row or, for a rate, each outcome a row with its own count.",
            )
    check_rows(table.file, counts.sum())
    return replace(table, frame=table.frame.iloc[np.repeat(np.arange(len(counts)), counts.astype(int))])
