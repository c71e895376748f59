"""Fitted Q-iteration over beliefs, on steps that a model imagines or on recorded ones."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayca.core.torch_backend import Backend
from rayca.core.torch_training import MaskedMlps, Optimiser
from rayca.core.types import Array, Episodes, Rng
from rayca.methods.sequence.model.encoding import Coded
from rayca.methods.sequence.model.model import Beliefs, SequenceModel
from rayca.methods.sequence.rule import LOOKAHEAD, BestOpen, clock
from rayca.methods.sequence.settings import SequenceSettings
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


def planned(
    moves: Moves, rule: BestOpen, beliefs: Beliefs, horizon: int, settings: SequenceSettings, backend: Backend
) -> BestOpen:
    """Return the rule with values. Each step is taken to have any number of steps left, up to `LOOKAHEAD`."""
    rng, longest, count = backend.rng, min(horizon, LOOKAHEAD), len(moves.taken)
    (now, belief), (then, later_belief) = (_coded(beliefs, each) for each in (moves.memory, moves.following))
    blocks = np.array_split(np.arange(count), -(-count // _BLOCK))
    closed = backend.tensor(-1e9 * ~np.vstack([rule.open(moves.following[rows], then.dense(rows)) for rows in blocks]))
    rewards = rule.terms.sign * moves.reward
    rewards = rewards - rewards.mean() * (moves.survival.min() > 0.999)  # where no episode ends, a constant is idle
    paid = backend.tensor(rewards / ((np.sqrt(np.mean(rewards**2)) or 1) * np.sqrt(longest)))
    kept, taken = (
        backend.tensor((settings.discount or 1) * moves.survival),
        backend.tensor(moves.taken.astype(np.int64)),
    )
    each_sweep = -(-(settings.updates or _UPDATES) // _SWEEPS)
    mask = np.ones((1, now.width + belief.shape[1] + 2), dtype=bool)
    network = MaskedMlps(backend, mask, (*_HIDDEN, 1 + closed.shape[1]), activation="relu")
    optimiser = Optimiser(network.parameters(), _RATE, _SWEEPS * each_sweep, decay=moves.decay)

    def seen(coded: Coded, beliefs: Array, rows: Array, left: Array) -> Tensor:
        return backend.tensor(np.hstack([coded.dense(rows), beliefs[rows], clock(left)]))

    def values(inputs: Tensor) -> Tensor:
        outputs = network(inputs)[0]
        return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(dim=1, keepdim=True)

    for _ in range(_SWEEPS):
        rows = rng.integers(count, size=_BATCH * each_sweep)
        left, at = rng.integers(1, longest + 1, len(rows)), backend.tensor(rows)
        with torch.no_grad():
            later = (values(seen(then, later_belief, rows, np.maximum(left - 1, 1))) + closed[at]).amax(dim=1)
        wanted = paid[at] + kept[at] * backend.tensor(1.0 * (left > 1)) * later
        batches = (each.split(_BATCH) for each in (seen(now, belief, rows, left), taken[at, None], wanted))
        for inputs, action, target in zip(*batches, strict=True):
            optimiser.step((values(inputs).gather(1, action)[:, 0] - target).square().mean())
    return replace(rule, values=network.export())


def _coded(beliefs: Beliefs, memory: Array) -> tuple[Coded, Array]:
    recorded, belief = beliefs.parts(memory)
    return beliefs.encoding.inputs(recorded), belief.astype(np.float32)
