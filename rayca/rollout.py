"""Running a behaviour in a simulator."""

import numpy as np

from rayca.core import Array, Behaviour, Episodes, Rng, Simulator


def rollout(simulator: Simulator, behaviour: Behaviour, count: int, rng: Rng, horizon: int | None = None) -> Episodes:
    """Return `count` episodes, run side by side.

    The behaviour draws from a stream of its own, so that two behaviours meet the same luck.
    """
    world, choice = rng.spawn(2)
    state, observation = simulator.reset(count, world)
    reward = np.full(count, np.nan)
    lengths = np.zeros(count, dtype=np.int64)
    ended = np.zeros(count, dtype=bool)
    observations, actions, rewards = [observation], [], []
    for _ in range(horizon or simulator.horizon):
        action = behaviour(state, observation, reward, choice)
        step = simulator.step(state, action, world)
        lengths += ~ended
        ended |= step.terminated
        # An episode that has ended is held still, or an unstable system would overflow.
        state, observation = _hold(ended, state, step.state), _hold(ended, observation, step.observation)
        reward = step.reward
        observations.append(step.observation)
        actions.append(action)
        rewards.append(reward)
        if ended.all():
            break
    seen = np.arange(len(observations)) <= lengths[:, None]
    return Episodes(
        simulator.schema,
        lengths,
        observations=np.stack(observations, axis=1)[seen].astype(float, copy=False),
        actions=np.stack(actions, axis=1)[seen[:, 1:]].astype(float, copy=False),
        rewards=np.stack(rewards, axis=1)[seen[:, 1:]].astype(float, copy=False),
        terminated=ended,
        confounded=np.zeros(count, dtype=bool),
        domains=np.zeros(count, dtype=np.int64),
    )


def _hold(ended: Array, old: Array, new: Array) -> Array:
    return np.where(ended.reshape(-1, *[1] * (old.ndim - 1)), old, new) if ended.any() else new


def draw(probabilities: Array, rng: Rng) -> Array:
    """Draw one index from each row of a matrix of weights."""
    cumulative = probabilities.cumsum(axis=1)
    return (cumulative <= rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(axis=1)
