"""Looking a log and a trial over before any fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from rayca.core.types import Episodes
from rayca.data.reader import Reading
from rayca.errors import InputError, quoted
from rayca.evidence import compatibility as evidence
from rayca.methods.latent import method as latent
from rayca.methods.structural import method as structural
from rayca.tabular.alphabet import Alphabet
from rayca.workflows.config import FitConfig
from rayca.workflows.fit import check_reading, describe


def check(reading: Reading) -> dict[str, Any]:
    episodes, method = reading.episodes, structural.default_method(reading.episodes)
    coverage, notes = _coverage(episodes), list(episodes.warnings)
    result = {
        "rows": sum(len(table.frame) for table in reading.tables),
        "episodes": len(episodes),
        "method": method,
        "data": describe(episodes),
        "columns": {
            table.file: {role: list(names) for role, names in vars(table.roles).items() if names}
            for table in reading.tables
        },
        "horizon": int(episodes.lengths.max()),
        "terminated": int(episodes.terminated.sum()),
        "coverage": coverage,
    }
    try:
        check_reading(reading, method)
        alphabet = Alphabet.of(episodes, FitConfig().bins) if method in latent.METHODS else None
    except InputError as error:
        alphabet = None
        notes.append("A fit would stop here: " + " ".join(str(error).splitlines()))
    if alphabet:
        notes += latent.cautions(episodes, alphabet, FitConfig())
        notes += [
            f"The log never takes {quoted(row['action'])}, and says nothing about it."
            for row in coverage
            if episodes.confounded.any() and not row["log"]
        ]
        if episodes.confounded.any():
            result["bounds"] = latent.bounds(episodes, alphabet, int(episodes.lengths.max()))
        if episodes.confounded.any() and not episodes.confounded.all():
            reasons = evidence.mismatches(episodes, alphabet)
            result |= {
                "confounding": evidence.confounding(episodes, alphabet),
                "compatible": not reasons,
                "mismatches": reasons,
            }
            notes += reasons
    return {**result, "warnings": notes}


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
