"""Acting as the data do, by taking the action of a step like the present one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from rayca.core.types import Array, Episodes, Rng
from rayca.simulation.world import Observed

_MAX_STEPS, _HELD_OUT = 20_000, 1000
_NEIGHBOURS = 1, 4, 16, 64
_JITTER = 1e-6
_MOST_LABELS = 48  # with an axis for each of more, a tree is no faster than trying every step


class Imitation:
    """A `Behaviour`. Held-out steps choose how many neighbours it draws from: all, for random actions."""

    def __init__(self, episodes: Episodes, rng: Rng) -> None:
        steps = np.sort(rng.permutation(len(episodes.actions))[:_MAX_STEPS])
        self.schema, self.actions = episodes.schema, episodes.actions[steps]
        seen = self._features(episodes.observations[episodes.row_of_step[steps]])
        self.scale = np.where(np.ptp(seen, axis=0) > 0, seen.std(axis=0), 1)
        points = self._jittered(seen, rng)
        self.neighbours = self._best_count(points, steps, rng)
        self.tree = KDTree(points) if self.neighbours else None
        kinds, kind_of, sizes = np.unique(points[:, :-1], axis=0, return_inverse=True, return_counts=True)
        common = sizes >= self.neighbours
        self.ties = (
            KDTree(kinds[common]) if self.tree and 2 * sizes[common].sum() > len(points) > 2 * len(sizes) else None
        )
        self.by_kind, self.firsts, self.sizes = np.argsort(kind_of), (np.cumsum(sizes) - sizes)[common], sizes[common]

    def __call__(self, state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        if self.tree is None:
            return self.actions[rng.integers(len(self.actions), size=len(observation))]
        points = self._jittered(self._features(observation), rng)
        picked, tied = np.zeros(len(points), dtype=int), np.zeros(len(points), dtype=bool)
        if self.ties:  # among enough equal steps any will do, and no search is needed
            distance, kind = self.ties.query(points[:, :-1])
            tied = distance == 0
            picked = self.by_kind[self.firsts[kind] + rng.integers(self.sizes[kind])]
        if not tied.all():
            near = self.tree.query(points[~tied], range(1, self.neighbours + 1))[1]
            picked[~tied] = near[np.arange(len(near)), rng.integers(self.neighbours, size=len(near))]
        return self.actions[picked]

    def _features(self, observation: Array) -> Array:
        if not self.schema.observations:
            return np.zeros((len(observation), 1))
        columns = tuple(
            replace(each, labels=None) if len(each.labels or ()) > _MOST_LABELS else each
            for each in self.schema.observations
        )
        return Observed(replace(self.schema, observations=columns)).features(np.nan_to_num(observation))

    def _jittered(self, features: Array, rng: Rng) -> Array:
        """Ties are broken along one more axis. Noise on every axis would leave the tree nothing to split on."""
        return np.column_stack([features / self.scale, _JITTER * rng.random(len(features))])

    def _best_count(self, points: Array, steps: Array, rng: Rng) -> int:
        """Predict alternate stretches of the steps from the others, since a step's own episode would give it away."""
        half = len(steps) // 2
        if half < 2 * _NEIGHBOURS[-1]:
            return 0
        parts = [
            values[:, None] == np.arange(len(column.labels)) if column.labels else values[:, None] / (values.std() or 1)
            for column, values in zip(self.schema.actions, self.actions.T, strict=True)
        ]
        earlier = (np.arange(len(steps)) * 20 // len(steps)) % 2 == 0
        known, held_out = np.hstack(parts).astype(float), rng.permutation(np.flatnonzero(~earlier))[:_HELD_OUT]
        near = known[earlier][KDTree(points[earlier]).query(points[held_out], _NEIGHBOURS[-1])[1]]
        errors = {0: ((known[held_out] - known[earlier].mean(axis=0)) ** 2).mean()}
        errors |= {count: ((known[held_out] - near[:, :count].mean(axis=1)) ** 2).mean() for count in _NEIGHBOURS}
        return min(errors, key=lambda count: errors[count])
