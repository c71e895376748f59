"""Files that sessions keep, and those of a roll-out: a step may stand on several rows, and an episode has an arm."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from rayca.core.types import ARMS, Array
from rayca.data.cells import Cells
from rayca.data.columns import plain
from rayca.data.table import Table
from rayca.errors import InputError


def _own_column(table: Table, name: str) -> str | None:
    """It has underscores added where the user's own columns have taken its name."""
    free = (each for each in table.names if each not in table.roles.names and not table.columns.ignores(each))
    return next((each for each in free if plain(each).rstrip("_") == name), None)


def _dismissing(table: Table, name: str) -> Table:
    spare = {key: read for key, read in table.spare.items() if key != name}
    return replace(table, header=[each for each in table.header if each != name], spare=spare)


def is_a_record(table: Table) -> bool:
    return bool(table.roles.episode) and table.header[-1].rstrip("_") == "pending" and table.header[-1] in table.spare


def latest_rows(table: Table) -> tuple[Table, Array]:
    """Return a record with each step's last row, where its first stood, and which of those are still pending."""
    if not is_a_record(table):
        return table, np.zeros(len(table.frame), dtype=bool)
    roles, name = table.roles, table.header[-1]
    steps = pd.factorize(
        pd.MultiIndex.from_frame(table.frame[[*roles.episode, *(roles.time or [table.header[1]])]].astype(str))
    )[0]
    last = len(steps) - 1 - np.unique(steps[::-1], return_index=True)[1]
    pending, table = Cells(table, name, last).flags(), replace(table, frame=table.frame.iloc[last])
    if roles.reward and Cells(table, roles.reward[0]).empty.all() and not pending.all():  # a formula gives them
        table = replace(_dismissing(table, roles.reward[0]), roles=replace(roles, reward=()))
    return _dismissing(table, name), pending


def finished_steps(table: Table) -> Table:
    table, pending = latest_rows(table)
    if not pending.any():
        return table
    if pending.all():
        raise InputError(f"{table.file}: no step has its reward yet.\nEnd each session with session.end(reward).")
    note = f"{table.file}: {pending.sum():,} steps are still waiting for their reward, and were left out."
    return replace(table, frame=table.frame[~pending], notes=(*table.notes, note))


def arms_of(table: Table) -> tuple[Table, Array | None]:
    """Return which rows are on the policy's arm, or None if this is no roll-out."""
    if (name := _own_column(table, "arm")) is None:
        return table, None
    cells = Cells(table, name)
    codes = np.array(
        [*(ARMS.index(text) if (text := str(it).strip().lower()) in ARMS else -1 for it in cells.labels()), -1]
    )
    if ((arms := codes[cells.factorised[0]]) < 0).mean() > 0.5:
        return table, None
    cells.require(arms < 0, "{} is not an arm of a roll-out", 'Write "policy" or "today".')
    for key in table.roles.episode:
        mixed = pd.Series(arms).groupby(Cells(table, key).factorised[0]).transform("first").to_numpy() != arms
        cells.require(
            mixed & (not table.roles.domain), "the episode has changed its arm to {}", "An episode keeps one arm."
        )
    return _dismissing(table, name), arms == ARMS.index("policy")


def by_arm(table: Table) -> list[tuple[Table, bool]]:
    """Return the parts of a file, and whether each is today's practice. Both arms of a roll-out are a part."""
    table, on_policy = arms_of(table)
    if on_policy is None:
        return [(table, False)]
    # The policy went by the recorded columns, and left nothing to chance.
    chosen = replace(
        table, frame=table.frame[on_policy], columns=table.columns.model_copy(update={"assigned_by": table.roles.obs})
    )
    today = replace(table, frame=table.frame[~on_policy], roles=replace(table.roles, propensity=()))
    today = replace(today, header=[name for name in table.header if name not in table.roles.propensity])
    today = replace(today, frame=today.frame.drop(columns=list(table.roles.propensity)))
    return [(part, part is today) for part in (today, chosen) if len(part.frame)]
