"""Angles: measurements that wrap, as a heading does from 360 to 0, and pairs that are a sine and a cosine."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array

_TURNS = np.array([2 * np.pi, 24, 360])
_FILLED = 0.9  # of a turn: a column that wraps has values at both of its ends
_AMBIGUOUS = 0.1  # of the wraps: steps of about half a turn, as a column has that merely jumps about
_ROUND, _FEWEST_POINTS = (
    1e-3,
    20,
)  # how much a sum of squares may scatter, beside each square; and along how many points


@dataclass(frozen=True, eq=False)
class Angles:
    middle: Array  # (effects,)
    turn: Array  # (effects,), and 0 for a column that does not wrap

    @classmethod
    def of(cls, now: Array, following: Array) -> Angles | None:
        low, high = np.nanmin([now, following], axis=(0, 1)), np.nanmax([now, following], axis=(0, 1))
        filled = ((high - low)[:, None] / _TURNS).round(2)
        turn = ((filled >= _FILLED) & (filled <= 1)) @ _TURNS
        steps = np.abs(following - now) / np.where(turn > 0, turn, np.inf)
        wraps, halves = (steps > 0.75).sum(axis=0), (np.abs(steps - 0.5) < 0.25).sum(axis=0)
        turn = turn * ((wraps > 0) & (halves <= _AMBIGUOUS * wraps))
        return cls(turn / 2 * (low > -turn / 4), turn) if turn.any() else None

    def near(self, values: Array, other: Array) -> Array:
        """Return the same directions, within half a turn of `other`."""
        return values - self.turn * np.round((values - other) / np.where(self.turn > 0, self.turn, np.inf))


@dataclass(frozen=True, eq=False)
class Circles:
    """Tiny errors add up in a long rollout. Off its circle, a pair is in a state of which the data say nothing."""

    partners: Array  # (effects,)
    radii: Array  # (effects,), and 0 for a column with no partner

    @classmethod
    def of(cls, seen: Array) -> Circles | None:
        squares, partners = seen**2, np.arange(seen.shape[1])
        shared = np.atleast_2d(np.cov(squares.T))
        own, radii = np.diag(shared), np.zeros(len(shared))
        for one, other in np.argwhere(np.triu(own + own[:, None] + 2 * shared < _ROUND**2 * own)):
            if not (radii[one] or radii[other]) and len(np.unique(seen[:, one])) >= _FEWEST_POINTS:
                partners[[one, other]] = other, one
                radii[[one, other]] = np.sqrt(squares[:, [one, other]].sum(axis=1).mean())
        return cls(partners, radii) if radii.any() else None

    def __call__(self, values: Array) -> Array:
        """Move each pair to the nearest point of its circle."""
        lengths = np.hypot(values, values[:, self.partners]).clip(min=1e-30)
        return np.where(self.radii > 0, values / lengths * self.radii, values)
