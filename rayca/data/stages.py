"""From a trial with a row for each case, and a column for each stage's action, to a row for each decision."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from rayca.core.types import MAX_STAGES, unused_name
from rayca.data.cells import Cells
from rayca.data.columns import plain
from rayca.data.table import Table
from rayca.errors import InputError, quoted


def by_stage(table: Table) -> Table:
    """A case with no action at a later stage ended before it. The reward comes with a case's last decision."""
    roles, stages = table.roles, table.columns.stages
    if table.columns.action or roles.propensity or not 2 <= len(stages) <= MAX_STAGES:
        raise InputError(
            "--stage: name two or three stages, and no --action or propensity.\n"
            "Write them like --stage 'first: age,sex' --stage 'second: response', or give each decision a row."
        )
    actions = [Cells(table, name) for name in roles.action]
    reached = np.array([~each.unrecorded for each in actions])
    reached[0] = True
    for at in range(2, len(stages)):
        problem = f"the case has no action here, and one at the later stage {quoted(roles.action[at])}"
        actions[at - 1].require(reached[at] & ~reached[at - 1], problem, 'Write what it got, such as "go on".')
    case, stage = np.nonzero(reached.T)
    last = stage == reached.sum(axis=0)[case] - 1
    known_at = {plain(name): at for at, (_, seen) in reversed(list(enumerate(stages))) for name in seen}
    episode, time, ended, action = (
        unused_name(name, {*table.header}) for name in ("case", "t", "terminated", "action")
    )
    frame = table.frame.iloc[case]
    taken = np.array([each.series.to_numpy(object) for each in actions])[stage, case]
    changed = {name: frame[name].where(stage >= known_at.get(plain(name), 0)) for name in roles.obs}
    changed |= {name: frame[name].astype(object).where(last, 0).infer_objects() for name in roles.reward}
    changed |= {episode: case, time: stage, ended: last, action: pd.Series(taken).infer_objects().to_numpy()}
    dropped = [*roles.action, *roles.episode, *roles.time, *roles.terminated, *roles.truncated]
    dropped = [name for name in dropped if name not in (*roles.obs, *roles.domain, *roles.cluster)]
    meanings = {code: text for name in roles.action for code, text in table.value_labels.get(name, {}).items()}
    return replace(
        table,
        frame=frame.drop(columns=dropped).assign(**changed),
        roles=replace(roles, episode=(episode,), time=(time,), action=(action,), terminated=(ended,), truncated=()),
        header=[action if name == roles.action[0] else name for name in table.header if name not in dropped[1:]],
        columns=table.columns.model_copy(update={"one_step": False}),
        value_labels={**table.value_labels, action: meanings},
        spare={name: partial(table.column, name, case) for name in table.spare},
    )
