"""Double dueling DQN with multi-step targets and a head for each action column."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from rayca.core import Array, Rng
from rayca.neural.network import Network
from rayca.neural.training import Backend, MaskedMlps, Optimiser
from rayca.policies.greedy import Greedy, random_picks
from rayca.policies.learning import Checkpoints, Lesson
from rayca.policies.replay import Replay, Replayed
from rayca.world import Batch, Choices

STEPS = 256_000
_HIDDEN, _BATCH, _LOOKAHEAD, _CAPACITY = (64, 64), 256, 3, 200_000
_TARGET_EVERY, _CHECKPOINTS, _UPDATES_PER_STEP = 25, 6, 3
_RATE = 0.005


def train_dqn(lesson: Lesson, rng: Rng) -> Checkpoints:
    """The value of an action is the state's value plus an advantage from each head."""
    world, choices, backend = lesson.world, lesson.world.choices, Backend.of(lesson.device, rng)
    steps_each = 8 if lesson.real else 64  # steps of the world for each update
    updates = -(-(lesson.steps or STEPS) // steps_each)
    batch, checkpoints = Batch(world, steps_each * _UPDATES_PER_STEP, rng), Checkpoints(world, rng, episodes=192)
    width, mixing = batch.features.shape[1], _mixing(choices)
    online = MaskedMlps(backend, np.ones((1, width), dtype=bool), (*_HIDDEN, len(mixing)))
    if lesson.start:
        online.load(lesson.start.network)
    optimiser = Optimiser(online.parameters(), _RATE / 3 if lesson.start else _RATE, updates)
    replay = Replay(_given(lesson, width), _CAPACITY, _LOOKAHEAD, lesson.discount)
    acting = target = online.export()
    for update in range(updates):
        if update in _checkpoint_updates(updates, lesson):
            checkpoints.offer(update * steps_each, Greedy(acting, choices))
        if update % _UPDATES_PER_STEP == 0:
            exploring = 0.05 if lesson.start else max(0.05, 1 - update / min(0.2 * updates, 500))
            _play(batch, acting, exploring, replay)
        if len(replay) >= _BATCH:
            rows = replay.sample(_BATCH, rng)
            future = _next_value(acting, target, rows.following, choices, mixing)
            wanted = backend.tensor(rows.reward / lesson.value_unit + rows.carry * future)
            weights = backend.tensor(_weights(rows.picks, choices, mixing))
            values: Tensor = torch.linalg.vecdot(online(backend.tensor(rows.features))[0], weights)
            optimiser.step(torch.nn.functional.smooth_l1_loss(values, wanted))
            acting = online.export()
        if update % _TARGET_EVERY == 0:
            target = acting
    checkpoints.offer(updates * steps_each, Greedy(acting, choices))
    return checkpoints


def _play(batch: Batch, network: Network, exploring: float, replay: Replay) -> None:
    features, choices, rng = batch.features, batch.world.choices, batch.rng
    picks = choices.best(network(features)[0])
    picks = np.where(rng.random(picks.shape) < exploring, random_picks(choices, len(picks), rng), picks)
    advance = batch.step(choices.actions(picks))
    batch.restart(advance.terminated | advance.truncated)
    replay.add(features, picks, advance)


def _checkpoint_updates(updates: int, lesson: Lesson) -> range:
    """In the true system the whole curve matters; in a model, only the best of the later rules."""
    if lesson.real:
        return range(0, updates, max(1, min(updates // 20, 250)))
    return range(0 if lesson.start else updates // 2, updates, max(1, updates // (2 * _CHECKPOINTS)))


def _mixing(choices: Choices) -> Array:
    """Return, for each choice and then for the state's value, the weights on the network's outputs that give it."""
    mixing, first = np.eye(sum(choices.sizes) + 1, dtype=np.float32), 0
    for size in choices.sizes:
        mixing[first : first + size, first : first + size] -= 1 / size  # a head's advantages average to zero
        first += size
    return mixing


def _weights(picks: Array, choices: Choices, mixing: Array) -> Array:
    return mixing[picks + np.cumsum([0, *choices.sizes[:-1]])].sum(axis=1) + mixing[-1]


def _next_value(online: Network, target: Network, features: Array, choices: Choices, mixing: Array) -> Array:
    """One network picks the action, and the other values it."""
    return (target(features)[0] * _weights(choices.best(online(features)[0]), choices, mixing)).sum(axis=1)


def _given(lesson: Lesson, width: int) -> Replayed:
    if lesson.experience is None:
        features, nothing = np.zeros((0, width), np.float32), np.zeros(0)
        return Replayed(features, np.zeros((0, len(lesson.world.choices.heads)), int), nothing, features, nothing)
    features, picks, reward, following, terminated = lesson.experience
    return Replayed(
        features.astype(np.float32), picks, reward, following.astype(np.float32), lesson.discount * ~terminated
    )
