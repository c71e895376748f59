"""The discounted value of a POMDP whose rewards are not observed, by point-based value iteration."""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array, Rng
from rayca.simulation.rollout import Sampler

_ROUNDS, _EXPLORERS, _MAX_SWEEPS, _PRECISION = 4, 32, 2000, 1e-5
_WORK = 4e10  # multiplications after which no further round begins


class Solver:
    """Every vector is the exact value of a policy, so the result is a lower bound on the optimum.

    `transition` is (actions, states, next states), `sensor` (actions, next states, observations) and
    `reward` (actions, states).
    """

    def __init__(self, transition: Array, sensor: Array, reward: Array, start: Array, discount: float) -> None:
        self.transition, self.sensor, self.reward, self.start, self.discount = (
            transition,
            sensor,
            reward,
            start,
            discount,
        )
        self.actions, self.work = np.arange(len(reward)), 0.0
        self.vectors = np.linalg.solve(np.eye(len(start)) - discount * transition, reward[..., None])[..., 0]

    def solve(self, beliefs: int, rng: Rng) -> tuple[float, int]:
        """Return the value at the start, and the first action. Each round adds beliefs that the last policy meets."""
        points, informed = self.start[None], self.reward
        for _ in range(min(_MAX_SWEEPS, int(5 / (1 - self.discount)))):
            informed = self.reward + self.discount * self.transition @ informed.max(axis=0)
        guide = informed, self.actions  # at first, act as if the state were to be revealed
        for done in range(_ROUNDS):
            points = _spread_out(points, self._visit(*guide, rng), beliefs * (done + 1) // _ROUNDS)
            self._improve(points)
            guide = self.vectors, self.actions
            if self.work > _WORK:
                break
        values = self.vectors @ self.start
        return float(values.max()), int(self.actions[values.argmax()])

    def _visit(self, vectors: Array, actions: Array, rng: Rng) -> Array:
        visited, randomness = [np.tile(self.start, (_EXPLORERS, 1))], np.linspace(0, 0.8, _EXPLORERS)
        for _ in range(min(60, int(2 / (1 - self.discount)))):
            greedy = actions[(visited[-1] @ vectors.T).argmax(axis=1)]
            taken = np.where(
                rng.random(_EXPLORERS) < randomness, rng.integers(len(self.reward), size=_EXPLORERS), greedy
            )
            joint = (
                np.array([belief @ self.transition[action] for belief, action in zip(visited[-1], taken, strict=True)])[
                    ..., None
                ]
                * self.sensor[taken]
            )
            everyone = np.arange(_EXPLORERS)
            belief = joint[everyone, :, Sampler(joint.sum(axis=1))(everyone, rng)]
            visited.append(belief / belief.sum(axis=1, keepdims=True))
        return np.vstack(visited)

    def _improve(self, points: Array) -> None:
        predicted, scale = points @ self.transition, np.abs(self.reward).max()
        for _ in range(_MAX_SWEEPS):
            scores = points @ self.vectors.T
            old, before = scores.argmax(axis=1), scores.max(axis=1)
            candidates = np.array([self._backup(action, beliefs) for action, beliefs in enumerate(predicted)])
            values = np.einsum("aps,ps->ap", candidates, points)
            best, gain = values.argmax(axis=0), values.max(axis=0) - before
            vectors = np.where(gain[:, None] > 0, candidates[best, np.arange(len(points))], self.vectors[old])
            self.vectors, kept = np.unique(vectors, axis=0, return_index=True)
            self.actions = np.where(gain > 0, best, self.actions[old])[kept]
            self.work += self.sensor.size * len(points) * len(self.vectors)
            if gain.max() <= _PRECISION * scale * (1 - self.discount) or self.work > 2 * _WORK:
                return

    def _backup(self, action: int, predicted: Array) -> Array:
        future = np.zeros_like(predicted)
        for chances in self.sensor[action].T:
            states = np.flatnonzero(chances)
            weighted = self.vectors[:, states] * chances[states]
            future[:, states] += weighted[(predicted[:, states] @ weighted.T).argmax(axis=1)]
        return self.reward[action] + self.discount * future @ self.transition[action].T


def _spread_out(chosen: Array, candidates: Array, count: int) -> Array:
    """Add the candidates that lie farthest from those chosen."""
    roots, added = np.sqrt(candidates), list[int]()
    overlap = (roots @ np.sqrt(chosen).T).max(axis=1)
    while len(chosen) + len(added) < count and overlap.min() < 1 - 1e-7:
        added.append(int(overlap.argmin()))
        overlap = np.maximum(overlap, roots @ roots[added[-1]])
    return np.vstack([chosen, candidates[added]])
