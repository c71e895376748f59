"""What a file says of its cases beside their steps: chances, clusters, counts, weights, events and uptake."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from rayca.core.types import Array, Column, label_key
from rayca.data.cells import Cells
from rayca.data.columns import plain
from rayca.data.table import Table, check_rows
from rayca.data.timeline import require_key, row_by_row
from rayca.errors import InputError, choices, quoted

NOT_PROPENSITIES = 'If the column holds something else, pass --propensity "".'
_MARKS_CENSORING = re.compile(r"cens|cnsr|alive|surviv|lost|ongoing")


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


def weights(cells: Cells, firsts: Array) -> Array:
    """Return those of the rows that begin an episode, with a mean of 1."""
    cure, rows = "A weight is how much of the population the case stands for.", np.zeros(len(cells.series), dtype=bool)
    rows[firsts] = True
    values = cells.finite(rows, cure)
    cells.require(rows & (values <= 0), "{} is not a weight", f"{cure} Remove the cases that stand for nobody.")
    return values[firsts] / values[firsts].mean()


def events(cells: Cells, acted: Array) -> Array:
    """Return which times ended in the event. `--event COLUMN=VALUE` names the value that says so."""
    given, where = cells.table.columns.event or "", f"{cells.table.file}, column {quoted(cells.name)}"
    cure = f"Say which value means that the event happened, as in --event {quoted(cells.name + '=1')}."
    cells.require(acted & cells.empty, "{} does not say whether the event happened", "Fill the cell.")
    labels = Column(cells.name, tuple(dict.fromkeys(cells.labels())))
    if plain(given) != plain(cells.name):
        value = given.rpartition("=")[2]
        if labels.encode(value) < 0:
            raise InputError(f"{where}: no row has the value {quoted(value)}.\n{choices(value, labels.labels or ())}")
        return np.array([*map(labels.encode, cells.labels()), np.nan])[cells.factorised[0]] == labels.encode(value)
    if _MARKS_CENSORING.search(plain(cells.name)):
        raise InputError(f"{where}: by its name, it may mark those who had no event.\n{cure}")
    values = cells.finite(acted, cure, words=True)
    cells.require(acted & (values != 0) & (values != 1), "{} is neither true nor false", cure)
    return values == 1


def received(cells: Cells, acted: Array, action: Column, assigned: Array) -> Array:
    """Return the action that each row really got. A yes stands for the one of two arms in which it is commoner."""
    cells.require(acted & cells.empty, "{} does not say what was received", "Fill the cell.")
    if len(action.labels or ()) != 2:
        raise InputError(f"{cells.table.file}: --received takes a choice between two actions.\nKeep two arms.")
    codes = np.array([*map(action.encode, cells.labels()), np.nan])[cells.factorised[0]]
    if (codes[acted] >= 0).all():
        return codes
    cure = f"Write one of the actions, or yes and no. {choices('', action.labels or ())}"
    took = cells.finite(acted, cure, words=True)
    cells.require(acted & (took != 0) & (took != 1), "{} is not an action", cure)
    return took if (took[acted] - took[acted].mean()) @ assigned[acted] > 0 else 1 - took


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
