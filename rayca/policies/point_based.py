"""Point-based value iteration over a finite horizon (Pineau, Gordon and Thrun, 2003)."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from rayca.core.types import Array, Rng
from rayca.policies.policy import Policy
from rayca.tabular.pomdp import Pomdp

MAX_DEPTH = 100
_MAX_SYMBOLS = 256
_OFFSET = 1000
_EXPLORERS = 64
_BLOCK_CELLS = 2**21
_BLOCK_ROWS = 512  # the scores of so many stay in the processor's cache


@dataclass(frozen=True, eq=False)
class AlphaVectors:
    """A value function for each number of steps left: the upper surface of a set of linear functions."""

    vectors: Array  # (vectors, Z)
    actions: Array  # (vectors, action columns)
    bounds: Array  # the vectors for k steps left are bounds[k - 1] : bounds[k]

    def _stage(self, steps_left: int) -> slice:
        depth = min(steps_left, len(self.bounds) - 1)
        return slice(self.bounds[depth - 1], self.bounds[depth])

    def at(self, steps_left: int) -> Array:
        return self.vectors[self._stage(steps_left)]

    def choose(self, features: Array, steps_left: int) -> Array:
        stage = self._stage(steps_left)
        if len(features) > _BLOCK_ROWS:
            blocks = np.split(features, range(_BLOCK_ROWS, len(features), _BLOCK_ROWS))
            return np.concatenate([self.choose(block, steps_left) for block in blocks])
        return self.actions[stage].take((features @ self.vectors[stage].T).argmax(axis=1), axis=0)


def plan(
    model: Pomdp, rng: Rng, *, discount: float = 1.0, beliefs: int = 200, charge: Array | float = 0.0, sign: int = 1
) -> Policy:
    """Return a policy planned at sampled beliefs. The last decision keeps every action, and is exact.

    `charge`, shape (actions, Z), is taken off the rewards once they have been multiplied by `sign`.
    """
    reward = sign * model.reward - charge
    if not model.alphabet.terminates and np.abs(reward).min() > _OFFSET * np.ptp(reward):
        reward = reward - reward.mean()  # which changes no choice, and single precision would lose the differences
    stages = [(reward, np.arange(len(reward)))]
    if model.horizon > 1:
        points, emission = sample_beliefs(model, reward, beliefs, discount, rng), joint_emission(model, rng)
        backup = Backup(model.transition, reward, points, discount * emission)
        for _ in range(min(model.horizon, MAX_DEPTH) - 1):
            stages.append(backup(stages[-1][0]))
    vectors, actions = map(np.concatenate, zip(*stages, strict=True))
    bounds = np.cumsum([0, *(len(stage) for stage, _ in stages)])
    return Policy(model, AlphaVectors(vectors, model.alphabet.actions[actions], bounds), model.horizon)


def greedy_on(model: Pomdp, scores: Array) -> Policy:
    """Return the policy that takes the action whose score, shape (actions, Z), is highest under its belief."""
    return Policy(model, AlphaVectors(scores, model.alphabet.actions, np.array([0, len(scores)])), model.horizon)


class Backup:
    """One step of value iteration at fixed beliefs."""

    def __init__(self, transition: Array, reward: Array, points: Array, emission: Array) -> None:
        self.transition, self.reward, self.points, self.emission = (
            transition,
            reward,
            points,
            emission.astype(np.float32),
        )
        self.predicted = (points @ transition).astype(np.float32).reshape(-1, points.shape[1])

    def __call__(self, vectors: Array) -> tuple[Array, Array]:
        states = vectors.shape[1]
        vectors = vectors.astype(np.float32)
        contrast = (vectors - vectors.mean(axis=0)).T  # the same choices, with less round-off
        future = np.empty_like(self.predicted)
        block = max(1, _BLOCK_CELLS // (len(self.emission) * max(vectors.shape)))
        for first in range(0, len(future), block):
            joint = self.predicted[first : first + block, None] * self.emission
            best = (joint.reshape(-1, states) @ contrast).argmax(axis=1).reshape(joint.shape[:2])
            future[first : first + block] = np.einsum("psz,sz->pz", vectors[best], self.emission)
        candidates = self.reward[:, None] + future.reshape(-1, *self.points.shape) @ self.transition.swapaxes(1, 2)
        actions = np.einsum("apz,pz->ap", candidates, self.points).argmax(axis=0)
        chosen = candidates[actions, np.arange(len(actions))]
        _, kept = np.unique(chosen.astype(np.float32).view(f"V{4 * states}").ravel(), return_index=True)
        return chosen[kept], actions[kept]


def joint_emission(model: Pomdp, rng: Rng) -> Array:
    """Return the chance, in each state, of each symbol with which an episode goes on: (symbols, Z).

    Where there are too many symbols to list, a sample stands for them all, weighted by importance.
    """
    alphabet = model.alphabet
    channels = [range(*alphabet.offsets[c : c + 2]) for c in range(len(alphabet.observations) + 1)]
    if np.prod([float(len(rows)) for rows in channels]) <= _MAX_SYMBOLS:
        emission = model.likelihoods(np.array(list(product(*channels))))
        emission = emission[emission.max(axis=1) > 1e-5]
    else:
        states = np.resize(np.arange(len(model.initial)), max(_MAX_SYMBOLS, len(model.initial)))
        observation, reward, _ = model.emit(states, rng)
        emission = model.likelihoods(alphabet.symbols(observation, reward, np.nan))
        emission /= emission.sum(axis=1, keepdims=True)
    return emission / emission.sum(axis=0) * model.survival


def sample_beliefs(model: Pomdp, reward: Array, count: int, discount: float, rng: Rng) -> Array:
    """Return spread-out beliefs, met by acting partly at random and partly as if the state were to be revealed.

    Random walks alone seldom reach a distant goal; the goal-directed ones alone never gather information.
    """
    depth = min(model.horizon, MAX_DEPTH)
    values = reward
    for _ in range(depth - 1):
        values = reward + discount * model.transition @ (values.max(axis=0) * model.survival)
    state, observation = model.reset(_EXPLORERS, rng)
    visited = [model.start(observation)]
    randomness = np.linspace(0, 1, _EXPLORERS)
    for _ in range(depth - 1):
        greedy = (visited[-1] @ values.T).argmax(axis=1)
        index = np.where(rng.random(_EXPLORERS) < randomness, rng.integers(len(values), size=_EXPLORERS), greedy)
        action = model.alphabet.actions[index]
        state, observation, paid, ended, _ = model.step(state, action, rng)
        belief = model.update(visited[-1], action, observation, paid)
        if ended.any():
            state[ended], observation = model.reset(ended.sum(), rng)
            belief[ended] = model.start(observation)
        visited.append(belief)
    return _farthest_points(np.concatenate(visited), count)


def _farthest_points(points: Array, count: int) -> Array:
    roots = np.sqrt(points)  # Hellinger distance tells apart near-certain beliefs, where decisions change
    chosen, overlap = [0], roots @ roots[0]
    while len(chosen) < count and overlap.min() < 1 - 1e-6:
        chosen.append(int(overlap.argmin()))
        overlap = np.maximum(overlap, roots @ roots[chosen[-1]])
    return points[chosen]
