"""Whether an action is one of a few labels, or an amount."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from rayca.core.types import Array, Column
from rayca.data.cells import FILL_OR_DROP, Cells
from rayca.data.labels import MAX_LABELS, encode_labels
from rayca.data.oddities import refuse_unknown_actions, stray_text
from rayca.errors import quoted

_MAX_DISCRETE_NUMBERS = 20
_NAMES_AN_ID = re.compile(r"(^|[\W_])(?i:id|code|sku)$|[a-z]I[dD]$")
_STAGES = "If the columns are the stages of a trial, name them in turn with --stage, in place of --action."


def action(
    parts: Sequence[Cells], acted: Sequence[Array], kind: str | None, steers: bool, notes: list[str]
) -> tuple[Column, list[Array]]:
    """Return the column, and its values in each file. `steers` says that measurements follow it over time."""
    pairs, name = list(zip(parts, acted, strict=True)), parts[0].name
    for cells, rows in pairs:
        cure = f"Fill the cell. {_STAGES}" if cells.table.roles.action[1:] else FILL_OR_DROP
        cells.require(rows & cells.empty, "{} is a missing value, and an action needs a value", cure)
        refuse_unknown_actions(cells, rows)
    if kind == "discrete" or (kind is None and not all(_only_numbers(*pair) for pair in pairs)):
        if kind is None:  # a few arms may well be called 1, 2 and "control"
            stray_text(parts, acted, fewest_cells=100)
        return encode_labels(parts, acted)
    values = [cells.finite(rows, FILL_OR_DROP) for cells, rows in pairs]
    if kind is not None:
        return Column(name), values
    distinct = np.unique(np.concatenate([each[rows] for each, rows in zip(values, acted, strict=True)]))
    whole, count = not (distinct % 1).any(), len(distinct)
    if count <= _MAX_DISCRETE_NUMBERS:
        if steers and count > 2:
            notes.append(
                f"The {count} values of {quoted(name)} are taken as separate actions. If they are amounts, and "
                "those in between are possible too, pass --action-kind continuous."
            )
        return encode_labels(parts, acted)
    if whole and count <= MAX_LABELS and _NAMES_AN_ID.search(name):
        notes.append(f"{quoted(name)} is taken to name {count} actions. For an amount, pass --action-kind continuous.")
        return encode_labels(parts, acted)
    if whole:
        notes.append(
            f"The {count:,} whole numbers of {quoted(name)} are taken as amounts, so the policy may choose a fraction. "
            "If they name things, pass --action-kind discrete."
        )
    return Column(name), values


def taken_together(columns: Sequence[Column]) -> list[str]:
    """Warn of a single decision whose columns, such as a1 and a2, may be two in a row."""
    stems = {re.sub(r"\d+", "", column.name) for column in columns}
    if len(columns) < 2 or len(stems) > 1 or not all(column.labels for column in columns):
        return []
    return [f"{' and '.join(quoted(column.name) for column in columns)} are taken as chosen together. {_STAGES}"]


def _only_numbers(cells: Cells, rows: Array) -> bool:
    """Doses of 5, 10 and "none" are labels."""
    called_none = not cells.typed and any(str(cell).strip().lower() == "none" for cell in cells.factorised[1])
    return cells.is_numeric and not (called_none and (cells.gaps & rows).any())
