"""Looking a log and a trial over before any fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from rayca.core.types import Episodes
from rayca.data.reader import Reading
from rayca.errors import InputError, quoted
from rayca.evaluation.advice import reward_varied
from rayca.protocols.method import Context, Default
from rayca.workflows.config import Config, resolve
from rayca.workflows.fit import check_reading, checked, default_method, describe, restated


def check(reading: Reading, follow_up: float | None = None) -> dict[str, Any]:
    episodes = reading.episodes
    config = resolve({"method": default_method(episodes, Config()), "follow_up": follow_up}, "the settings")
    coverage = _coverage(episodes)
    result = {
        "rows": sum(len(table.frame) for table in reading.tables),
        "episodes": len(episodes),
        "method": config["method"],
        "data": describe(episodes).model_dump(),
        "columns": {
            table.file: {role: list(names) for role, names in vars(table.roles).items() if names}
            for table in reading.tables
        },
        "horizon": int(episodes.lengths.max()),
        "terminated": int(episodes.terminated.sum()),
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
    return result | found | {"warnings": notes + found.get("warnings", [])}


def _coverage(episodes: Episodes) -> list[dict[str, Any]]:
    """Count each label of each action column, or each fifth of a continuous column's range."""
    in_log, rows = episodes.confounded[episodes.episode_of_step], []
    for column, values in zip(episodes.schema.actions, episodes.actions.T, strict=True):
        if column.labels is None:
            edges = np.linspace(values.min(), values.max(), 6)
            names = [f"{edges[at]:.3g} to {edges[at + 1]:.3g}" for at in range(5)]
            codes = np.searchsorted(edges[1:-1], values)
        else:
            names, codes = [str(label) for label in column.labels], values.astype(int)
        log, trial = (np.bincount(codes[in_log == flag], minlength=len(names)).tolist() for flag in (True, False))
        rows += [
            {"column": column.name, "action": name, "log": log[at], "trial": trial[at]} for at, name in enumerate(names)
        ]
    return rows
