"""`Episodes` back to a table that the reader accepts."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rayca.core.outputs import as_plain_text, check_apart, check_ours, write_output
from rayca.core.store import Location, name_of
from rayca.core.types import Array, Column, Episodes, Schema, unused_name
from rayca.data.columns import Columns
from rayca.errors import InputError, printable


def columns_of(schema: Schema) -> Columns:
    """Return the roles of the columns that `to_frame` writes."""
    obs, action = (tuple(column.name for column in group) for group in (schema.observations, schema.actions))
    reward, domain = schema.reward or "", schema.domain.name if schema.domain else ""
    taken = {*obs, *action, reward, domain}
    episode, time, terminated, truncated = (
        unused_name(name, taken) for name in ("episode", "t", "terminated", "truncated")
    )
    return Columns(
        episode=episode,
        time=time,
        obs=obs,
        action=action,
        reward=reward,
        terminated=terminated,
        truncated=truncated,
        domain=domain,
        propensity="",
        missing="",
    )


def columns_for(episodes: Episodes) -> Columns:
    """Return those roles, with any for how the actions were assigned."""
    names, schema = columns_of(episodes.schema), episodes.schema
    taken = {
        schema.reward or "",
        *(column.name for column in (*schema.observations, *schema.actions, schema.domain) if column),
    }
    known = {"propensity": episodes.propensities, "cluster": episodes.clusters, "weight": episodes.weights}
    known |= {"event": episodes.events, "received": episodes.received}
    return names.model_copy(update={role: unused_name(role, taken) for role in known if known[role] is not None})


def to_frame(episodes: Episodes) -> pd.DataFrame:
    """Return a row for each decision, and one for each final observation that was recorded."""
    schema, names = episodes.schema, columns_for(episodes)
    episode = np.repeat(np.arange(len(episodes)), episodes.lengths + 1)
    time = np.arange(len(episode)) - episodes.first_rows[episode]
    steps = np.full((len(episode), len(schema.actions) + 1), np.nan)
    steps[episodes.row_of_step] = np.column_stack([episodes.actions, episodes.rewards])
    last = time == episodes.lengths[episode] - 1
    table: dict[Any, Any] = {names.episode: episode, names.time: time}
    if schema.domain:
        table[schema.domain.name] = decoded(schema.domain, episodes.domains[episode].astype(float))
    for column, values in zip(schema.observations + schema.actions, [*episodes.observations.T, *steps.T], strict=False):
        table[column.name] = decoded(column, values)
    if schema.reward:
        table[schema.reward] = steps[:, -1]
    if episodes.propensities is not None:
        table[names.propensity] = np.full(len(episode), np.nan)
        table[names.propensity][episodes.row_of_step] = episodes.propensities
    if episodes.clusters is not None:
        table[names.cluster] = np.where(episodes.clusters < 0, -1 - np.arange(len(episodes)), episodes.clusters)[
            episode
        ]
    for name, own in ((names.weight, episodes.weights), (names.event, episodes.events)):
        table |= {} if own is None else {name: own[episode]}
    if episodes.received is not None:
        table[names.received] = decoded(schema.actions[0], episodes.received[episode])
    table[names.terminated] = last & episodes.terminated[episode]
    table[names.truncated] = last & ~episodes.terminated[episode]
    recorded = (time < episodes.lengths[episode]) | ~np.isnan(episodes.observations).all(axis=1)
    return pd.DataFrame(table)[recorded].reset_index(drop=True)


def decoded(column: Column, values: Array) -> Any:
    """Return a column of arrays in the user's terms."""
    if column.labels is None:
        return values
    mixed = len({isinstance(label, str | bool) for label in column.labels}) > 1
    labels = pd.array([str(label) if mixed else label for label in column.labels])
    return labels.take(np.nan_to_num(values, nan=-1).astype(np.int64), allow_fill=True)


def check_table_path(path: Location, *inputs: object) -> None:
    """Refuse, before any work is done, a table that could not or should not be written."""
    if Path(name_of(path)).suffix.lower() not in (".csv", ".parquet"):
        raise InputError(
            f"{printable(str(path))}: the name does not say which format to write.\nEnd it in .csv or .parquet."
        )
    check_apart(path, *inputs)
    check_ours([path])


def write_table(frame: pd.DataFrame, path: Location) -> None:
    """Write CSV or Parquet, by the file's extension."""
    if Path(name_of(path)).suffix.lower() == ".parquet":
        write_output(path, frame.to_parquet(index=False))
    else:
        write_output(path, without_formulas(frame).to_csv(index=False).encode())


def without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    texts = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    plain = {str(name): frame[name].astype("category").map(as_plain_text) for name in texts}
    return frame.assign(**plain).rename(columns=as_plain_text)
