"""Counterfactual rows for a user's table."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from rayca.core.settings import MAX_STEPS
from rayca.core.store import Location
from rayca.core.types import Episodes, stream, unused_name
from rayca.data import minari_datasets
from rayca.data.reader import Reading
from rayca.data.translate import for_model
from rayca.data.writer import columns_of, to_frame, write_table
from rayca.errors import InputError, quoted
from rayca.methods.structural.model.counterfactuals import augmentation
from rayca.methods.structural.model.model import StructuralModel


def structural(model: object) -> StructuralModel:
    if not isinstance(model, StructuralModel):
        raise InputError("this needs a structural model.\nFit one with --unconfounded --method acamda-flow.")
    return model


def augment(model: StructuralModel, reading: Reading, ratio: float, seed: int, out: Location | None) -> pd.DataFrame:
    """Return each counterfactual as an episode of one decision, and write them to any `out`.

    `attrs["warnings"]` holds the warnings.
    """
    if model.stride > 1:
        raise InputError(
            "this model steps several rows at once, so it has no counterfactual rows.\nFit with no --stride."
        )
    episodes, notes = for_model(model.schema, reading), list(reading.episodes.warnings)
    if not 1 <= ratio * len(episodes.actions) <= MAX_STEPS:
        raise InputError(
            f"--ratio: {ratio} would give {ratio * len(episodes.actions):,.0f} rows.\nAim for 1 to {MAX_STEPS:,}."
        )
    labels = episodes.schema.domain.labels or () if episodes.schema.domain else ("",)
    embeddings = model.embeddings_of(episodes)
    if model.schema.domain and (new := [label for label in labels if model.schema.domain.encode(label) < 0]):
        notes.append(
            f"The model was not fitted to the domain {quoted(new[0])}; its embedding was estimated from the file."
        )
    rows = augmentation(model, model.transitions(episodes), embeddings, ratio, stream(seed, "augment"))
    if outside := int(model.dynamics.excess(rows.following).any(axis=1).sum()):
        notes.append(f"{outside:,} of the counterfactuals lie outside the range of the fitted data.")
    schema = replace(episodes.schema, reward=reading.episodes.schema.reward if model.schema.reward else None)
    width = rows.following.shape[1]
    pairs = np.stack([rows.state[:, :width], rows.following], axis=1).reshape(-1, width)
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
