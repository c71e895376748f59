"""Scoring a whole file of single decisions."""

from __future__ import annotations

import io
from collections.abc import Mapping
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from rayca.core import store
from rayca.core.outputs import new_folder
from rayca.core.settings import validated
from rayca.core.types import Array, Column, Rng, Schema
from rayca.data.cells import Cells
from rayca.data.columns import ToScore
from rayca.data.stock import ROW, Framer, Stock
from rayca.data.table import Source, Table, load_table
from rayca.data.writer import decoded
from rayca.errors import InputError, quoted
from rayca.policies.policy import Actor, Contrasting, Policy, Scores, Scoring
from rayca.policies.roll_out import RollOut
from rayca.policies.trial import TrialPolicy
from rayca.workflows.assigning import OwnLuck, ids_of, keys_of

_ROWS_AT_ONCE = 2**13
_MOST_NOTES = 20


def to_score(policy: Policy | None, columns: Mapping[str, Any]) -> tuple[Policy, ToScore]:
    if policy is None or policy.horizon > 1:
        raise InputError("predict takes the fit of a single decision.\nFor episodes, use session().act in Python.")
    return policy, validated(
        ToScore, {"obs": [each.name for each in policy.schema.observations], **columns}, "the columns"
    )


def predict_files(policy: Policy, stock: Stock, columns: ToScore, folder: store.Location) -> pd.DataFrame:
    """Write each part where it is scored, and return the list of the files. Their names keep the rows' order."""
    with new_folder(folder) as marker:
        score = partial(_write_part, policy, stock.framer(), columns, marker)
        files, notes = zip(*sorted(stock.parts(stock.schema.names, stock.rows).map(score, "Scoring")), strict=True)
    listed = pd.DataFrame(files, columns=["file", "rows"])
    listed.attrs["warnings"] = [note for each in notes for note in each][:_MOST_NOTES]
    return listed


def _write_part(
    policy: Policy, framer: Framer, columns: ToScore, marker: str, rows: pa.Table
) -> tuple[tuple[str, int], list[str]]:
    store.check_shared(marker)
    scored, own, content = predict(policy, framer(rows), columns), rows.drop_columns(ROW), io.BytesIO()
    added = pa.Table.from_pandas(scored.iloc[:, own.num_columns :], preserve_index=False)
    parquet.write_table(pa.table([*own.columns, *added.columns], own.column_names + added.column_names), content)
    store.write_atomically(
        file := store.renamed(marker, f"part-{rows[ROW][0].as_py():012d}.parquet"), content.getvalue()
    )
    return (file, len(rows)), scored.attrs["warnings"]


def predict(policy: Policy, source: Source, columns: ToScore) -> pd.DataFrame:
    known, table = policy.schema.observations, load_table(source, columns)
    if len(table.roles.obs) != len(known):
        raise InputError(f"--obs: the policy has {len(known)} columns.\nName them in the order of the fit.")
    values = [_encoded(Cells(table, name), column) for name, column in zip(table.roles.obs, known, strict=True)]
    keys, notes = keys_of(table, values, policy) if isinstance(policy, TrialPolicy) else (np.zeros(0), [])
    blocks, unfamiliar = [], []
    for first in range(0, len(table.frame), _ROWS_AT_ONCE):
        rows = np.zeros((min(_ROWS_AT_ONCE, len(table.frame) - first), len(known)), order="F")
        for at, each in enumerate(values):
            rows[:, at] = each[first : first + _ROWS_AT_ONCE]
        own = keys[first : first + _ROWS_AT_ONCE]
        blocks.append(_assigned(policy, rows, own) if isinstance(policy, TrialPolicy) else _scored(policy, rows))
        unfamiliar.append(policy.filter.unfamiliar(rows))
    added = pd.concat(blocks, ignore_index=True)
    if isinstance(policy, RollOut):
        arms = np.array([*map(policy.arm_of, ids_of(table, needed=True))])
        added = (
            added.filter(like="recommended").astype(object).mask(pd.Series(arms == "today"), axis=0).assign(arm=arms)
        )
    if taken := [name for name in added if name in table.header]:
        raise InputError(f"{table.file}: it already has a column {quoted(taken[0])}.\nRename or remove it.")
    scored = pd.concat([table.frame.reset_index(drop=True), added], axis=1)
    if isinstance(source, pd.DataFrame):
        scored = pd.concat([source, added.set_axis(source.index)], axis=1)
    scored.attrs["warnings"] = notes + _guesses(table, np.concatenate(unfamiliar))
    return scored


def _encoded(cells: Cells, column: Column) -> Array:
    if column.labels is None:
        return cells.finite(~cells.gaps, "The fit took this column as numbers. Correct the cell, or leave it empty.")
    codes = np.array([*map(column.encode, cells.labels()), np.nan])[cells.factorised[0]]
    return np.where(cells.empty | (cells.gaps & (codes < 0)), np.nan, codes)


def _scored(policy: Policy, rows: Array) -> pd.DataFrame:
    schema = policy.schema
    if not isinstance(policy.rule, Scoring):
        return pd.DataFrame(_actions("recommended", schema, Actor(policy).act(rows, np.zeros(len(rows)))))
    scores: Scores = policy.rule.score(rows)
    table = _actions("recommended", schema, scores.actions[scores.chosen])
    names = [schema.action_name(action) for action in scores.actions]
    for at, name in enumerate(names):
        table |= {
            f"value_{name}": scores.values[:, at],
            f"low_{name}": scores.low[:, at],
            f"high_{name}": scores.high[:, at],
        }
    if isinstance(policy.rule, Contrasting):
        reference, *parts = policy.rule.effects(rows)
        for at in np.flatnonzero(np.arange(len(names)) != reference).tolist():
            for title, part in zip(("effect", "effect_low", "effect_high"), parts, strict=True):
                table[f"{title}_{names[at]}_vs_{names[reference]}"] = part[:, at]
    if scores.given_intention is not None:
        for name, taken in zip(names, scores.given_intention.T, strict=True):
            table |= _actions(f"if_intended_{name}", schema, scores.actions[taken])
    return pd.DataFrame(table)


def _assigned(policy: TrialPolicy, rows: Array, keys: Array) -> pd.DataFrame:
    actor = policy.actor(rng=cast(Rng, OwnLuck(keys)))
    table = _actions("recommended", policy.schema, actor.act(rows, np.zeros(len(rows))))
    return pd.DataFrame(table | {"propensity": actor.propensity})


def _actions(title: str, schema: Schema, actions: Array) -> dict[str, Any]:
    titles = [f"{title}_{column.name}" for column in schema.actions] if schema.actions[1:] else [title]
    return {
        title: np.asarray(labels) for title, labels in zip(titles, map(decoded, schema.actions, actions.T), strict=True)
    }


def _guesses(table: Table, unfamiliar: Array) -> list[str]:
    return [
        f"{table.where(int(cells.argmax()), name)}: {cells.sum():,} cells of the column, from here on, are unlike "
        "any in the fit. Their recommendations are guesses."
        for name, cells in zip(table.roles.obs, unfamiliar.T, strict=True)
        if cells.any()
    ]
