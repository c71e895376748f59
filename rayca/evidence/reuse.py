"""Recognising episodes that a fit has seen, from a few bytes for each."""

from __future__ import annotations

import numpy as np
from scipy import special

from rayca.core.types import Array, Episodes

_RUN = 32  # episodes in a row, which are telling even where single ones often coincide
_BEYOND_CHANCE = 1e-9
_ODD = np.uint64(0x9E3779B97F4A7C15)


def digests(episodes: Episodes) -> Array:
    """Return a hash of each episode. Single precision forgives a round trip through text."""
    mixed = (np.arange(len(episodes.actions)) - episodes.first_steps[episodes.episode_of_step]).astype(np.uint64)
    seen = (column[episodes.row_of_step] for column in episodes.observations.T[:16])
    for values in (*seen, *episodes.actions.T, episodes.rewards):
        with np.errstate(over="ignore"):
            mixed = _stirred(mixed, np.nan_to_num(values + 0.0).astype(np.float32).view(np.uint32))
    return (np.add.reduceat(mixed, episodes.first_steps) >> 32).astype(np.uint32) if len(episodes) else mixed


def were_seen(new: Array, old: Array) -> bool:
    """Whether more of the new digests equal ones that occur once among the old than fresh episodes would.

    By Good and Turing's argument, a fresh episode does so with about twice the share of those that occur twice.
    """
    for run in {1, min(_RUN, len(new), len(old))} - {0}:
        ours, theirs = _runs(new, run), _runs(old, run)
        values, counts = np.unique(theirs, return_counts=True)
        found = np.isin(ours, values[counts == 1]).sum()
        expected = len(ours) * (2 * (counts == 2).sum() + 1) / max(len(theirs), 1)
        # One chance match of a run brings some of its neighbours with it.
        if found > max(2 * expected, min(run, len(ours)) / 2) and special.pdtrc(found - 1, expected) < _BEYOND_CHANCE:
            return True
    return (
        len(new) >= _RUN
        and np.ptp(new) > 0
        and any(np.array_equal(new, each) for each in (old[: len(new)], old[-len(new) :]))
    )


def _runs(values: Array, run: int) -> Array:
    mixed = np.zeros(max(0, len(values) - run + 1), dtype=np.uint64)
    for at in range(run):
        mixed = _stirred(mixed, values[at : at + len(mixed)])
    return mixed


def _stirred(mixed: Array, values: Array) -> Array:
    mixed = (mixed + values + np.uint64(1)) * _ODD
    return mixed ^ (mixed >> np.uint64(29))
