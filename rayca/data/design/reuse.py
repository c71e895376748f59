"""Recognising episodes that a fit has seen, from a few bytes for each."""

from __future__ import annotations

import numpy as np
from scipy import special

from rayca.core.types import Array, Episodes

_RUN = 64  # the last episodes of a fit, which are its trial's
_BEYOND_CHANCE = 1e-7
_ODD = np.uint64(0x9E3779B97F4A7C15)


def digests(episodes: Episodes, size: type[np.unsignedinteger] = np.uint32) -> Array:
    """Return a hash of each episode. Single precision forgives a round trip through text."""
    mixed = (np.arange(len(episodes.actions)) - episodes.first_steps[episodes.episode_of_step]).astype(np.uint64)
    seen = (column[episodes.row_of_step] for column in episodes.observations.T[:16])
    for values in (*seen, *episodes.actions.T, episodes.rewards if episodes.durations is None else episodes.durations):
        with np.errstate(over="ignore"):
            mixed = stirred(mixed, np.nan_to_num(values + 0.0).astype(np.float32).view(np.uint32))
    whole = np.add.reduceat(mixed, episodes.first_steps) if len(episodes) else mixed
    return (whole >> np.uint64(64 - np.iinfo(size).bits)).astype(size)


def were_seen(new: Array, old: Array) -> bool:
    """Short episodes often coincide, so a match counts only if chance cannot explain it."""
    values, counts = np.unique(old, return_counts=True)
    # By Good and Turing's argument, a fresh episode equals one that occurred once with about this chance.
    found, expected = np.isin(new, values[counts == 1]).sum(), len(new) * (2 * (counts == 2).sum() + 1) / len(old)
    if found > 2 * expected and special.pdtrc(found - 1, expected) < _BEYOND_CHANCE:
        return True
    for part, whole in ((new, old), (old[-_RUN:], new)):
        if part.tobytes() in whole.tobytes():
            changes = part[np.append(True, part[1:] != part[:-1])]  # a sorted file repeats itself
            if len(whole) * np.prod(counts[np.searchsorted(values, changes) % len(values)] / len(old)) < _BEYOND_CHANCE:
                return True
    return False


def stirred(mixed: Array, values: Array) -> Array:
    mixed = (mixed + values + np.uint64(1)) * _ODD
    return mixed ^ (mixed >> np.uint64(29))
