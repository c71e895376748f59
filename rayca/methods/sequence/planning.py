"""Fitted Q-iteration over beliefs, on steps that a model imagines or on recorded ones."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from rayca.core.types import Array, Episodes, Rng
from rayca.methods.sequence.model.encoding import Coded
from rayca.methods.sequence.model.model import Beliefs, SequenceModel
from rayca.methods.sequence.rule import LOOKAHEAD, BestOpen, clock
from rayca.methods.sequence.settings import SequenceSettings
from rayca.policies.q_network import Step, as_network, cosine, forward, learn, no_moments, random_layers
from rayca.simulation.rollout import drawn

_IMAGINED_PER_UPDATE, _MOST_WALKERS, _EXPLORING = 64, 1000, 0.3
_UPDATES, _SWEEPS, _BATCH, _RATE, _HIDDEN = 1500, 50, 256, 0.006, (64, 64)
_BLOCK = 4096
_DECAY, _DECAY_IF_RECORDED = 0.05, 0.5  # a recorded reward is a draw, and an imagined one an expectation


class Moves(NamedTuple):
    """Steps between memories of `Beliefs`."""

    memory: Array
    taken: Array
    reward: Array
    survival: Array
    following: Array
    decay: float

    @classmethod
    def imagined(cls, model: SequenceModel, rule: BestOpen, updates: int | None, rng: Rng) -> Moves:
        """Walk through the model by a mixture of usual and random actions. Rewards and endings are expectations."""
        walkers = int(np.clip(_IMAGINED_PER_UPDATE * (updates or _UPDATES) // model.horizon, 50, _MOST_WALKERS))
        beliefs, found, age = model.beliefs, [], np.zeros(walkers)
        starts = beliefs.start(model.starts)
        memory = starts[rng.integers(len(starts), size=walkers)]
        for _ in range(-(-_IMAGINED_PER_UPDATE * (updates or _UPDATES) // walkers)):
            usual = rule.chances(model.encoding.inputs(beliefs.parts(memory)[0]).dense())
            taken = drawn((1 - _EXPLORING) * usual + _EXPLORING / usual.shape[1], rng)
            found.append((memory, taken, *(ahead := beliefs.ahead(memory, taken, rng))))
            goes_on = (rng.random(walkers) < ahead.survival) & (age + 1 < model.horizon)
            fresh = starts[rng.integers(len(starts), size=walkers)]
            memory, age = np.where(goes_on[:, None], ahead.memory, fresh), (age + 1) * goes_on
        return cls._make([*map(np.concatenate, zip(*found, strict=True)), _DECAY])

    @classmethod
    def recorded(cls, pooled: Beliefs, episodes: Episodes) -> Moves:
        encoding, over = pooled.encoding, episodes.ended
        memory, taken = encoding.memories(episodes), encoding.alphabet.action_indices(episodes.actions)
        following, certain = encoding.remember(memory, taken, encoding.following(episodes)), np.ones((len(over), 1))
        return cls(
            np.hstack([memory, certain]),
            taken,
            episodes.rewards,
            1.0 * ~over,
            np.hstack([following, certain]),
            _DECAY_IF_RECORDED,
        )


@threadpool_limits.wrap(1)
def planned(
    moves: Moves, rule: BestOpen, beliefs: Beliefs, horizon: int, settings: SequenceSettings, rng: Rng
) -> BestOpen:
    """Return the rule with values. Each step is taken to have any number of steps left, up to `LOOKAHEAD`."""
    longest, count = min(horizon, LOOKAHEAD), len(moves.taken)
    (now, belief), (then, later_belief) = (_coded(beliefs, each) for each in (moves.memory, moves.following))
    blocks = np.array_split(np.arange(count), -(-count // _BLOCK))
    closed = -1e9 * ~np.vstack([rule.open(moves.following[rows], then.dense(rows)) for rows in blocks])
    rewards = rule.terms.sign * moves.reward
    rewards = rewards - rewards.mean() * (moves.survival.min() > 0.999)  # where no episode ends, a constant is idle
    paid, kept = (
        rewards / ((np.sqrt(np.mean(rewards**2)) or 1) * np.sqrt(longest)),
        (settings.discount or 1) * moves.survival,
    )
    each_sweep, bounds = -(-(settings.updates or _UPDATES) // _SWEEPS), np.array([0, closed.shape[1]])
    layers = random_layers((now.width + belief.shape[1] + 2, *_HIDDEN, closed.shape[1] + 1), rng)
    moments, rates = no_moments(layers), enumerate(_RATE * cosine(_SWEEPS * each_sweep))
    for _ in range(_SWEEPS):
        rows = rng.integers(count, size=_BATCH * each_sweep)
        left = rng.integers(1, longest + 1, len(rows))
        seen = np.hstack([now.dense(rows), belief[rows], clock(left)])
        later = np.hstack([then.dense(rows), later_belief[rows], clock(np.maximum(left - 1, 1))])
        scores = np.vstack([forward(layers, each, True)[-1] for each in np.split(later, each_sweep)])
        best = scores[:, -1] + (scores[:, :-1] + closed[rows]).max(axis=1) - scores[:, :-1].mean(axis=1)
        wanted, taken = paid[rows] + kept[rows] * (left > 1) * best, moves.taken[rows, None].astype(np.int64)
        for batch in zip(*(np.split(each, each_sweep) for each in (seen, taken, wanted)), strict=True):
            learn(layers, moments, *batch, bounds, Step(*next(rates), moves.decay, limit=np.inf, sharp=True))
    value_first = np.roll(layers[-1], 1, axis=1)
    return replace(rule, values=as_network((*layers[:-1], value_first), sharp=True))


def _coded(beliefs: Beliefs, memory: Array) -> tuple[Coded, Array]:
    recorded, belief = beliefs.parts(memory)
    return beliefs.encoding.inputs(recorded), belief.astype(np.float32)
