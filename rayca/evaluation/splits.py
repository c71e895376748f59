"""Folds for cross-fitting."""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array, Episodes, Rng


def units_of(episodes: Episodes) -> Array:
    """Number what is independent, from 0: each cluster, and each episode that is in none."""
    alone = np.arange(len(episodes))
    if episodes.clusters is None:
        return alone
    return np.unique(np.where(episodes.clusters < 0, -1 - alone, episodes.clusters), return_inverse=True)[1]


def folds(episodes: Episodes, count: int, rng: Rng, units: Array | None = None, strata: Array | None = None) -> Array:
    """Return each episode's fold. A unit stays whole, and each fold has its share of log, trial and any strata."""
    units = units_of(episodes) if units is None else units
    first = np.unique(units, return_index=True)[1]
    keys = [rng.random(len(units)), *([] if strata is None else [strata]), episodes.confounded]
    return (np.argsort(np.lexsort([key[first] for key in keys])) % count)[units]
