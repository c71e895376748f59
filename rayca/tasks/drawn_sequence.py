"""Confounded episodes of continuous columns, drawn afresh from each seed and outside every model class here."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array, Column, Rng, Schema, Step, stream
from rayca.tasks.continuous import numbered
from rayca.tasks.task import Task, simulator_task


@dataclass(frozen=True, eq=False)
class Drifting:
    """The state has three hidden causes: a drifting amount, a switch, and a stock that actions fill.

    The recorded columns follow them: a noisy gauge of the three, a flag, and amounts of which the last never changes.
    """

    schema: Schema
    horizon: int
    memory: Array  # how much of each part of the state carries over
    gauge: Array  # a weight for each hidden cause
    baseline: Array  # the reward's weight for each part of the state
    effects: Array  # (the state and a constant, actions)
    fills: Array  # what each action adds to the stock
    noise: float

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        state = rng.standard_normal((count, len(self.memory)))
        state[:, 1], state[:, 2] = np.sign(state[:, 1]), 0
        return self._seen(state, rng)

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        taken, count = action[:, 0].astype(int), len(state)
        reward = state @ self.baseline + self.immediate(state)[np.arange(count), taken]
        following = self.memory * state + np.sqrt(1 - self.memory**2) * rng.standard_normal(state.shape)
        following[:, 1] = state[:, 1] * np.sign((1 + self.memory[1]) / 2 - rng.random(count))
        following[:, 2] = self.memory[2] * state[:, 2] + (1 - self.memory[2]) * self.fills[taken]
        return Step(*self._seen(following, rng), rng.normal(reward, self.noise), np.zeros(count, dtype=bool))

    def immediate(self, state: Array) -> Array:
        return np.tanh(state) @ self.effects[:-1] + self.effects[-1]

    def _seen(self, state: Array, rng: Rng) -> tuple[Array, Array]:
        state[:, 3], state[:, 4] = rng.normal(state[:, :3] @ self.gauge), np.sign(state[:, 4])
        return state, np.column_stack([state[:, 3], state[:, 4] > 0, state[:, 5:]])


def random_sequence(seed: int = 0) -> Task:
    """The expert `drawn` sees the hidden causes. It may act for the best, or favour those who would do well anyway."""
    rng = stream(seed, "random sequence")
    amounts, actions, horizon = rng.integers([2, 2, 8], [6, 4, 17]).tolist()
    width, some = 5 + amounts, 1.0 * (rng.random(3) < 0.7)
    memory = np.array([*rng.uniform(0.2, 0.95, 3), 0, 0, *rng.uniform(0, 0.9, amounts - 1), 1])
    baseline = np.concatenate([some * rng.uniform(0.3, 1, 3), [0, 0], rng.normal(0, 0.3, amounts)])
    modifies = np.append(rng.random(width) < [0.3, 0.3, 0, 0, 0.7, 0.7, *[0.2] * (amounts - 1)], True)
    effects = rng.normal(0, 0.4, (width + 1, actions)) * modifies[:, None]
    fills = rng.normal(0, 0.7, actions)
    columns = Column("obs_gauge"), Column("obs_flag", (0, 1)), *numbered("obs", amounts)
    schema = Schema(columns, (Column("action", tuple(f"a{at}" for at in range(actions))),))
    system = Drifting(schema, horizon, memory, rng.uniform(0, 1, 3), baseline, effects, fills, rng.uniform(0.5, 1.2))
    skill, favour = rng.uniform(-1, 3), rng.normal(0, 1.5, (2, actions))

    def worth(state: Array) -> Array:
        return system.immediate(state) + baseline[2] * fills

    def drawn(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        scores = skill * worth(state) + state[:, :2] @ favour + rng.gumbel(size=(len(state), actions))
        return 1.0 * scores.argmax(axis=1)[:, None]

    def best(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return 1.0 * worth(state * (np.arange(width) > 3)).argmax(axis=1)[:, None]

    return simulator_task(system, experts={"drawn": drawn}, best=best)
