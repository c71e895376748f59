"""Looking a log and a trial over before any fit."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from rayca.core.types import Array, Episodes
from rayca.data.folder import Folder
from rayca.data.reader import Reading
from rayca.errors import InputError, quoted
from rayca.evaluation.advice import reward_varied
from rayca.protocols.method import Context, Default
from rayca.workflows.config import Config, resolve
from rayca.workflows.fit import check_reading, checked, default_method, describe, restated, today_of


def check(reading: Reading, follow_up: float | None = None, folder: Folder | None = None) -> dict[str, Any]:
    episodes = reading.episodes
    config = resolve({"method": default_method(episodes, Config()), "follow_up": follow_up}, "the settings")
    everything, data = folder.possible if folder else episodes, describe(episodes, folder)
    others = episodes.select(slice(folder.sampled, None)) if folder else episodes
    coverage = _coverage(everything, others, folder)
    result = {
        "rows": sum(len(table.frame) for table in reading.tables[bool(folder) :]) + (folder.rows if folder else 0),
        "episodes": data.log_episodes + data.trial_episodes,
        "method": config["method"],
        "data": data.model_dump(),
        "columns": {
            table.file: {role: list(names) for role, names in vars(table.roles).items() if names}
            for table in reading.tables
        },
        "horizon": int(everything.lengths.max()),
        "terminated": int(others.terminated.sum()) + (folder.terminated if folder else 0),
        "coverage": coverage,
    }
    method, notes = config.method, list(episodes.warnings)
    try:
        check_reading(reading, config)
        notes += checked(episodes, config)
        episodes = restated(episodes, config, Context(0, None))[0] if episodes.events is not None else episodes
    except InputError as error:
        return result | {"warnings": [*notes, "A fit would stop here: " + " ".join(str(error).splitlines())]}
    if episodes.confounded.any():
        untaken = [quoted(row["action"]) for row in coverage if not row["log"]]
        notes += [f"The log never takes {action}, and says nothing about it." for action in untaken]
    if episodes.schema.reward and not (varied := reward_varied(episodes)).passed:
        notes.append(varied.detail)
    assert isinstance(method, Default)
    found = method.look_over(episodes, config.settings)
    if folder and "bounds" in found:
        bounds = today_of(folder, episodes, config, int(everything.lengths.max()), with_bounds=True).bounds
        found["bounds"] = {name: each.model_dump() for name, each in bounds.items()}
    return result | found | {"warnings": notes + found.get("warnings", [])}


def _coverage(everything: Episodes, episodes: Episodes, folder: Folder | None) -> list[dict[str, Any]]:
    """Count each label of each action column, or each fifth of a continuous column's range."""
    columns, rows = everything.schema.actions, []
    edges = [np.linspace(values.min(), values.max(), 6) for values in everything.actions.T]
    parts = [
        _counts(edges, episodes),
        *(folder.map(lambda part: _counts(edges, part.episodes), "Counting") if folder else ()),
    ]
    for column, ends, counts in zip(columns, edges, zip(*parts, strict=True), strict=True):
        names = (
            map(str, column.labels) if column.labels else (f"{low:.3g} to {high:.3g}" for low, high in pairwise(ends))
        )
        rows += [
            {"column": column.name, "action": name, "log": log, "trial": trial}
            for name, (trial, log) in zip(names, np.sum(counts, axis=0).tolist(), strict=True)
        ]
    return rows


def _counts(edges: list[Array], episodes: Episodes) -> list[Array]:
    """Return a table for each action column, with a row for each of its values: in the trial, and in the log."""
    in_log, found = episodes.confounded[episodes.episode_of_step], []
    for column, ends, values in zip(episodes.schema.actions, edges, episodes.actions.T, strict=True):
        codes = values.astype(int) if column.labels else np.searchsorted(ends[1:-1], values)
        found.append(np.bincount(2 * codes + in_log, minlength=2 * len(column.labels or ends[1:])).reshape(-1, 2))
    return found
