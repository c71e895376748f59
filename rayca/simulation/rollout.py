"""Running a behaviour in a simulator."""

import numpy as np

from rayca.core.types import Array, Behaviour, Episodes, Rng, Simulator


def rollout(simulator: Simulator, behaviour: Behaviour, count: int, rng: Rng, horizon: int | None = None) -> Episodes:
    """Return `count` episodes, run side by side.

    The behaviour draws from a stream of its own, so that two behaviours meet the same luck.
    """
    world, choice = rng.spawn(2)
    state, observation = simulator.reset(count, world)
    reward = np.full(count, np.nan)
    lengths = np.zeros(count, dtype=np.int64)
    ended, terminated = np.zeros((2, count), dtype=bool)
    observations, actions, rewards = [observation], [], []
    for _ in range(horizon or simulator.horizon):
        action = behaviour(state, observation, reward, choice)
        step = simulator.step(state, action, world)
        lengths += ~ended
        terminated |= step.terminated & ~ended
        ended |= step.terminated | step.truncated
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
        observations=_joined(observations, seen),
        actions=_joined(actions, seen[:, 1:]),
        rewards=_joined(rewards, seen[:, 1:]),
        terminated=terminated,
        confounded=np.zeros(count, dtype=bool),
        domains=np.zeros(count, dtype=np.int64),
    )


def _joined(steps: list[Array], kept: Array) -> Array:
    """Lay the episodes end to end."""
    rows = np.array(steps, dtype=float).swapaxes(0, 1).reshape(kept.size, *steps[0].shape[1:])
    return rows if kept.all() else rows.compress(kept.ravel(), axis=0)


def _hold(ended: Array, old: Array, new: Array) -> Array:
    return np.where(ended.reshape(-1, *[1] * (old.ndim - 1)), old, new) if ended.any() else new


def drawn(weights: Array, rng: Rng) -> Array:
    """Draw a column for each row."""
    sums = weights.cumsum(axis=1)
    return (sums[:, :-1] <= rng.random((len(sums), 1)) * sums[:, -1:]).sum(axis=1)


class Sampler:
    """Draws from the rows of a matrix of weights, by bisecting the running sums of each row's positive entries."""

    def __init__(self, weights: Array) -> None:
        most = int(np.count_nonzero(weights, axis=1).max())
        self.width = 1 << (most - 1).bit_length()
        order = np.argsort(weights == 0, axis=1, kind="stable")[:, :most]
        sums = np.take_along_axis(weights, order, axis=1).cumsum(axis=1, dtype=float)
        padding = (0, 0), (0, self.width - most)
        self.outcomes = np.pad(order, padding).ravel()
        self.sums = np.pad(sums / np.where(sums[:, -1:] > 0, sums[:, -1:], 1), padding, constant_values=1).ravel()

    def __call__(self, rows: Array, rng: Rng) -> Array:
        """Return a column for each of `rows`."""
        luck, place, stride = rng.random(len(rows)), rows * self.width, self.width
        while stride := stride // 2:
            place += stride * (self.sums.take(place + (stride - 1)) <= luck)
        return self.outcomes.take(place)
