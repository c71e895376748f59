"""Carrying arrays from one schema to another that has the same column names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rayca.core.settings import validated
from rayca.core.types import UNSEEN, Array, Column, Episodes, Schema, as_label
from rayca.data.columns import Columns
from rayca.data.reader import Reading, Sources, read
from rayca.data.table import Table
from rayca.data.writer import columns_of
from rayca.errors import InputError, choices, quoted


class Translation:
    """Maps rows over the `source` columns to rows over the `target` columns, by name and label."""

    def __init__(self, source: Sequence[Column], target: Sequence[Column], source_name: str) -> None:
        by_name = {column.name.casefold(): position for position, column in enumerate(source)}
        for column in target:
            if column.name.casefold() not in by_name:
                present = [each.name for each in source]
                raise InputError(f"{source_name} has no column {quoted(column.name)}.\n{choices(column.name, present)}")
        self._source, self._target = source, target
        self._positions = [by_name[column.name.casefold()] for column in target]

    def __call__(self, rows: Array) -> Array:
        if self._source == self._target:
            return rows
        translated = np.empty((len(rows), len(self._target)))
        for at, (position, column) in enumerate(zip(self._positions, self._target, strict=True)):
            translated[:, at] = _recode(rows[:, position], self._source[position], column)
        return translated


def _recode(values: Array, source: Column, target: Column) -> Array:
    if source.labels == target.labels:
        return values
    distinct, positions = np.unique(values, return_inverse=True)
    labels = [None if np.isnan(value) else as_label(source.decode(value)) for value in distinct]
    readable = [label is not None and (target.labels is not None or not isinstance(label, str)) for label in labels]
    return np.array([target.encode(label) if ok else np.nan for label, ok in zip(labels, readable, strict=True)])[
        positions
    ]


def translate(episodes: Episodes, schema: Schema, source_name: str) -> Episodes:
    """Return the episodes' observations and actions in another schema."""
    return replace(
        episodes,
        schema=replace(schema, domain=episodes.schema.domain),
        observations=Translation(episodes.schema.observations, schema.observations, source_name)(episodes.observations),
        actions=Translation(episodes.schema.actions, schema.actions, source_name)(episodes.actions),
    )


def with_labels_of(episodes: Episodes, schema: Schema) -> Episodes:
    """Return the episodes in a schema with the same columns, and more labels."""
    ours, domains = episodes.schema.domain, episodes.domains
    if ours and schema.domain:
        domains = _recode(1.0 * domains, ours, schema.domain).astype(np.int64)
    return replace(translate(episodes, schema, "the data"), schema=schema, domains=domains)


def columns_like(schema: Schema, columns: Mapping[str, Any]) -> Columns:
    """The observations and actions are, unless the caller says otherwise, a model's."""
    fitted = columns_of(schema).model_dump(include=set() if columns.get("stage") else {"obs", "action"})
    optional = {"reward": schema.reward, "domain": schema.domain.name if schema.domain else None}
    defaults = {role: name for role, name in optional.items() if name not in (None, role)}
    return validated(Columns, {**fitted, **defaults, **columns}, "the columns")


def read_like(schema: Schema, source: Sources, columns: Mapping[str, Any]) -> Reading:
    return read(None, source, source.columns if isinstance(source, Table) else columns_like(schema, columns))


def with_actions_of(schema: Schema, reading: Reading) -> Episodes:
    """Return what was read, with a model's own action columns and labels."""
    episodes, file = reading.episodes, reading.tables[0].file
    actions = Translation(episodes.schema.actions, schema.actions, file)(episodes.actions)
    for column, values in zip(schema.actions, actions.T, strict=True):
        unknown = np.isnan(values) | ((values == UNSEEN) & (column.labels is not None))
        if unknown.any():
            raise InputError(
                f"{file}, row {reading.step_rows[unknown.argmax()]}, column {quoted(column.name)}: "
                "the model has never seen this action.\n"
                "Fit a model to this file, with --action-kind continuous if it is an amount."
            )
    return replace(episodes, schema=replace(episodes.schema, actions=schema.actions), actions=actions)


def for_model(schema: Schema, reading: Reading) -> Episodes:
    """Return what was read in the model's own order of columns and labels."""
    table = reading.tables[0]
    numeric = {column.name.casefold() for column in schema.observations if column.labels is None}
    if labelled := [
        each.name for each in reading.episodes.schema.observations if each.labels and each.name.casefold() in numeric
    ]:
        raise InputError(
            f"{table.file}, column {quoted(labelled[0])}: it holds labels.\nThe model takes numbers there."
        )
    episodes = translate(with_actions_of(schema, reading), schema, table.file)
    if (
        np.isnan(episodes.observations[episodes.row_of_step] + episodes.observations[episodes.row_of_step + 1])
        .any(axis=1)
        .all()
    ):
        raise InputError(f"{table.file}: no row is followed by a recorded observation.\nCheck --episode and --time.")
    return episodes
