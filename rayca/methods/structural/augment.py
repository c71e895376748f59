"""Counterfactual rows for a user's table."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from rayca.core.store import Location
from rayca.core.types import UNSEEN, Episodes, stream
from rayca.data import minari_datasets
from rayca.data.reader import Reading
from rayca.data.translate import translate
from rayca.data.writer import columns_of, to_frame, unused_name, write_table
from rayca.errors import InputError, quoted
from rayca.methods.structural.method import embedding_of
from rayca.models.structural.counterfactuals import augmentation
from rayca.models.structural.model import StructuralModel
from rayca.models.structural.transitions import Transitions
from rayca.workflows.config import MAX_STEPS


def for_model(model: StructuralModel, reading: Reading) -> Episodes:
    """Return what was read in the model's own order of columns and labels."""
    table, schema = reading.tables[0], reading.episodes.schema
    if labelled := [column.name for column in schema.observations if column.labels is not None]:
        raise InputError(
            f"{table.file}, column {quoted(labelled[0])}: it holds labels.\nThe model takes numbers there."
        )
    episodes = translate(reading.episodes, model.schema, table.file)
    for column, values in zip(model.schema.actions, episodes.actions.T, strict=True):
        unknown = np.isnan(values) | ((values == UNSEEN) & (column.labels is not None))
        if unknown.any():
            raise InputError(
                f"{table.file}, row {reading.step_rows[unknown.argmax()]}, column {quoted(column.name)}: "
                "the model has never seen this action.\n"
                "Fit a model to this file, with --action-kind continuous if it is an amount."
            )
    if not len(Transitions.of(episodes).complete()):
        raise InputError(f"{table.file}: no row is followed by a recorded observation.\nCheck --episode and --time.")
    return episodes


def augment(model: StructuralModel, reading: Reading, ratio: float, seed: int, out: Location | None) -> pd.DataFrame:
    """Return each counterfactual as an episode of one decision, and write them to any `out`.

    `attrs["warnings"]` holds the warnings.
    """
    episodes, notes = for_model(model, reading), list(reading.episodes.warnings)
    if not 1 <= ratio * len(episodes.actions) <= MAX_STEPS:
        raise InputError(
            f"--ratio: {ratio} would give {ratio * len(episodes.actions):,.0f} rows.\nAim for 1 to {MAX_STEPS:,}."
        )
    labels = episodes.schema.domain.labels or () if episodes.schema.domain else ("",)
    embeddings = np.array(
        [embedding_of(model, label, episodes.select(episodes.domains == at)) for at, label in enumerate(labels)]
    )
    if model.schema.domain and (new := [label for label in labels if model.schema.domain.encode(label) < 0]):
        notes.append(
            f"The model was not fitted to the domain {quoted(new[0])}; its embedding was estimated from the file."
        )
    rows = augmentation(model, Transitions.of(episodes), embeddings, ratio, stream(seed, "augment"))
    if outside := int(model.dynamics.excess(rows.following).any(axis=1).sum()):
        notes.append(f"{outside:,} of the counterfactuals lie outside the range of the fitted data.")
    schema = replace(episodes.schema, reward=reading.episodes.schema.reward if model.schema.reward else None)
    pairs = np.stack([rows.state, rows.following], axis=1).reshape(-1, rows.state.shape[1])
    ones = np.ones(len(rows), dtype=np.int64)
    made = Episodes(schema, ones, pairs, rows.action, rows.reward, rows.terminated, ones == 0, rows.domain)
    frame = to_frame(made)
    ours, theirs = columns_of(schema), reading.tables[0].roles
    frame[ours.episode] = "synthetic-" + frame[ours.episode].astype(str)  # so that no real episode has the same key
    for role in ("episode", "time", "terminated", "truncated"):
        frame = frame.rename(columns={getattr(ours, role): name for name in getattr(theirs, role)})
    frame[unused_name("synthetic", set(frame))] = True
    frame[unused_name("factual_row", set(frame))] = np.repeat(reading.step_rows[rows.step], 2)
    frame.attrs["warnings"] = notes
    if str(out).startswith(minari_datasets.PREFIX):
        infos = {"synthetic": ones == 1, "factual_row": reading.step_rows[rows.step], "domain": rows.domain}
        minari_datasets.write_dataset(made, infos, str(out))
    elif out is not None:
        write_table(frame, out)
    return frame
