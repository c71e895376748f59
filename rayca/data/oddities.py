"""Numbers that read well, and are probably not measurements."""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array
from rayca.data.cells import Cells
from rayca.errors import quoted

_FEWEST_VALUES = 8  # a column with fewer is a set of codes or prizes, among which any gap is natural
_APART, _ALONE_APART = 3, 100  # times the range of all the other values


def far_off(cells: Cells, values: Array, alone: bool = False) -> list[str]:
    """Warn of a repeated value far from the rest, as a code for "missing" is, or with `alone` of one huge one."""
    notes = []
    for extreme, nearest in ((np.fmin, np.fmax), (np.fmax, np.fmin)):
        odd = values == (value := extreme.reduce(values))
        rest = np.where(odd, np.nan, values)
        inner, outer = extreme.reduce(rest), nearest.reduce(rest)
        apart = _APART if odd.sum() > 1 else _ALONE_APART if alone else np.inf
        if abs(value - inner) / apart > abs(outer - inner) and len(np.unique(rest[~odd][:1000])) >= _FEWEST_VALUES:
            notes.append(
                f"{cells.table.where(int(odd.argmax()), cells.name)}: {value:g} is in {odd.sum():,} of the cells, "
                f"and all the others lie between {min(inner, outer):.4g} and {max(inner, outer):.4g}. If it is a code "
                "for a missing value, name it with --missing."
            )
    return notes


def kept_as_codes(cells: Cells) -> list[str]:
    """Say what the labelled values of a Stata or SPSS column mean, where they are read as numbers."""
    meanings, roles = cells.table.value_labels.get(cells.name, {}), cells.table.roles
    present = [code for code in meanings if cells.typed and (cells.series == code).any()]
    if not present or cells.name not in (*roles.obs, *roles.action, *roles.reward):
        return []
    listed = ", ".join(f"{code:g} is {quoted(meanings[code])}" for code in present[:10])
    return [
        f"{cells.table.file}, column {quoted(cells.name)}: its codes are taken as numbers ({listed}). "
        "Name any that stand for a missing value with --missing."
    ]


def stray_text(cells: Cells) -> list[str]:
    """Warn where a few cells, such as "about 30" or "#DIV/0!", turn a column of numbers into labels."""
    texts = np.isnan(cells.numbers) & ~cells.empty
    if cells.typed or not 0 < texts.sum() < (~cells.empty).sum() / 2:
        return []
    first = int(texts.argmax())
    return [
        f"{cells.table.where(first, cells.name)}: {quoted(cells.series.iloc[first])} is not a number, so the column's "
        "numbers are taken as labels too. If nothing was recorded there, name it with --missing."
    ]
