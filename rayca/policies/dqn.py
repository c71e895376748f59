"""Double dueling DQN with multi-step targets and a head for each action column."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from threadpoolctl import threadpool_limits

from rayca.core.types import Rng
from rayca.policies.greedy import Greedy, random_picks
from rayca.policies.learning import Checkpoints, LearningProblem, Trained
from rayca.policies.q_network import (
    Layers,
    Step,
    as_network,
    cosine,
    double_targets,
    forward,
    layers_of,
    learn,
    no_moments,
    random_layers,
)
from rayca.policies.replay import Replay, Replayed
from rayca.simulation.world import Batch

STEPS = 256_000
_HIDDEN, _BATCH, _LOOKAHEAD, _CAPACITY = (64, 64), 256, 3, 200_000
_TARGET_EVERY, _CHECKPOINTS = 25, 6
_RATE = 0.005


@threadpool_limits.wrap(1)
def train_dqn(problem: LearningProblem, steps: int, rng: Rng) -> Trained:
    world, choices = problem.world, problem.world.choices
    # Steps of the world for each update, and updates for each step of the whole batch.
    steps_each, updates_each = (8, 3) if problem.real else (64, 6)
    updates = -(-steps // steps_each)
    batch, checkpoints = Batch(world, steps_each * updates_each, rng), Checkpoints(world, rng, episodes=192)
    width, bounds = batch.features.shape[1], np.cumsum([0, *choices.sizes])
    start = problem.start.network if isinstance(problem.start, Greedy) else None
    online = layers_of(start) if start else random_layers((width, *_HIDDEN, bounds[-1] + 1), rng)
    moments, rates = no_moments(online), cosine(updates) * (_RATE / 3 if problem.start else _RATE)
    replay, done = Replay(_given(problem, width), _CAPACITY, _LOOKAHEAD, problem.discount), 0
    scored, unit = _checkpoint_updates(updates, problem), problem.value_unit
    for update, rate in enumerate(rates):
        if update in scored:
            checkpoints.offer(batch.steps, Greedy(as_network(online), choices))
        if update % updates_each == 0:
            _play(batch, online, 0.05 if problem.start else max(0.05, 1 - update / min(0.2 * updates, 500)), replay)
        if update % _TARGET_EVERY == 0:
            target = tuple(map(np.copy, online))
        if len(replay) >= _BATCH:
            rows = replay.sample(_BATCH, rng)
            wanted = double_targets(online, target, rows._replace(reward=rows.reward / unit), bounds)
            learn(online, moments, rows.features, rows.picks, wanted, bounds, Step(done, rate))
            done += 1
    checkpoints.offer(batch.steps, Greedy(as_network(online), choices))
    return checkpoints.trained()


def _play(batch: Batch, layers: Layers, exploring: float, replay: Replay) -> None:
    features, choices, rng = batch.features, batch.world.choices, batch.rng
    picks = choices.best(forward(layers, np.ascontiguousarray(features), False)[-1])
    picks = np.where(rng.random(picks.shape) < exploring, random_picks(choices, len(picks), rng), picks)
    advance = batch.step(choices.actions(picks))
    batch.restart(advance.terminated | advance.truncated)
    replay.add(features, picks, advance)


def _checkpoint_updates(updates: int, problem: LearningProblem) -> Collection[int]:
    """In the true system the whole curve matters, its start most; in a model, only the best of the later rules."""
    if problem.real:
        return {*range(0, min(updates, 500), 50), *range(0, updates, max(1, min(updates // 20, 250)))}
    return range(0 if problem.start else updates // 2, updates, max(1, updates // (2 * _CHECKPOINTS)))


def _given(problem: LearningProblem, width: int) -> Replayed:
    if problem.experience is None:
        features, nothing = np.zeros((0, width), np.float32), np.zeros(0)
        return Replayed(features, np.zeros((0, len(problem.world.choices.heads)), int), nothing, features, nothing)
    features, picks, reward, following, terminated = problem.experience
    return Replayed(
        features.astype(np.float32), picks, reward, following.astype(np.float32), problem.discount * ~terminated
    )
