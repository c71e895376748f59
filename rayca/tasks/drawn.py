"""Families of problems that a seed draws afresh, so that no constant can be fitted to one of them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from rayca.core.types import Array, Column, Rng, Schema, Step, stream
from rayca.tasks.continuous import numbered
from rayca.tasks.tables import true_pomdp
from rayca.tasks.task import Task, simulator_task, tabular_task


def random_pomdp(seed: int = 0) -> Task:
    """A few hidden states, a sensor of any quality, and an expert who sees the state and may be good, careless or bad.

    In half of the draws a state's reward is fixed, and in the others it is a chance of earning 1.
    """
    rng = stream(seed, "random pomdp")
    states, actions, symbols, horizon = rng.integers([3, 2, 2, 8], [8, 5, 6, 21]).tolist()
    paid = rng.integers(5, size=states) if (fixed := rng.random() < 0.5) else np.arange(states) % 2
    paid[:2] = 0, paid.max() or 1
    truth = true_pomdp(
        actions=[f"a{at}" for at in range(actions)],
        observations=[f"o{at}" for at in range(symbols)],
        initial=rng.dirichlet(np.ones(states)),
        transition=rng.dirichlet(np.full(states, 0.3), (actions, states)),
        sensor=rng.dirichlet(np.full(symbols, rng.uniform(0.1, 1)), states).T,
        reward_on_arrival=paid,
        horizon=horizon,
    )
    if not fixed:
        chances = rng.uniform(0, 1, states)
        truth = replace(truth, emission=np.vstack([truth.emission[:-2], 1 - chances, chances]))
    values = truth.reward
    for _ in range(horizon):
        values = truth.reward + truth.transition @ values.max(axis=0)
    advantage = values - values.mean(axis=0)
    skilled = special.softmax(rng.uniform(-1, 3) * advantage / advantage.std(), axis=0)
    return tabular_task("random-pomdp", truth, {"drawn": skilled.T})


@dataclass(frozen=True, eq=False)
class Decision:
    """The state is the covariates, and then one number that only the expert sees."""

    schema: Schema
    baseline: Array  # a weight for each part of the state, and a constant
    effect: Array
    binary: bool
    horizon = 1

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        state = rng.standard_normal((count, len(self.effect) - 1))
        return state, state[:, :-1]

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        terms = np.column_stack([state, np.ones(len(state))])
        outcome = (
            np.tanh(terms) @ self.baseline + action[:, 0] * (terms @ self.effect) + rng.standard_normal(len(state))
        )
        return Step(state, state[:, :-1], (outcome > 0) * 1.0 if self.binary else outcome, np.zeros(len(state), bool))


def random_decision(seed: int = 0) -> Task:
    """One decision, whose effect depends on two of up to ten covariates and on something unrecorded."""
    rng = stream(seed, "random decision")
    width = int(rng.integers(2, 11))
    effect = rng.normal(0, 0.5, width + 2) * np.isin(np.arange(width + 2), [0, 1, width, width + 1])
    baseline = np.append(rng.normal(0, 1 / np.sqrt(width), width), rng.normal(0, 1, 2))
    system = Decision(Schema(numbered("obs", width), (Column("action", (0, 1)),)), baseline, effect, rng.random() < 0.5)
    leaning = rng.uniform(-1, 3) * effect + rng.normal(0, 1) * (np.arange(width + 2) == width)

    def expert(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return (state @ leaning[:-1] + leaning[-1] > rng.logistic(size=len(state)))[:, None] * 1.0

    def best(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return (observation @ effect[:-2] + effect[-1] > 0)[:, None] * 1.0

    return simulator_task(system, experts={"drawn": expert}, best=best)


@dataclass(frozen=True, eq=False)
class Plant:
    """A stable linear system with a saturating coupling, to be held at zero by one actuator."""

    schema: Schema
    linear: Array
    inner: Array
    outer: Array
    control: Array
    noise: float
    horizon = 50

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        state = rng.standard_normal((count, len(self.linear)))
        return state, state

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        action = np.clip(action, -1, 1)
        state = state @ self.linear + np.tanh(state @ self.inner) @ self.outer + action * self.control
        state = state + self.noise * rng.standard_normal(state.shape)
        return Step(state, state, -(state**2).sum(axis=1) - 0.1 * action[:, 0] ** 2, np.zeros(len(state), bool))


def random_plant(seed: int = 0) -> Task:
    """The expert `steady` is the regulator of the plant's linear part near zero, with a little noise."""
    rng = stream(seed, "random plant")
    width = int(rng.integers(2, 6))
    linear, inner, outer = rng.standard_normal((3, width, width)) / np.sqrt(width)
    linear *= rng.uniform(0.6, 0.95) / np.abs(np.linalg.eigvals(linear)).max()
    schema, control = Schema(numbered("obs", width), (Column("action"),)), rng.normal(0, 0.5, (1, width))
    plant = Plant(schema, linear, 2 * inner, 0.3 * outer, control, rng.uniform(0.05, 0.3))
    near_zero = (linear + plant.inner @ plant.outer).T
    cost = linalg.solve_discrete_are(near_zero, control.T, np.eye(width), [[0.1]])
    gain = np.linalg.solve(0.1 + control @ cost @ control.T, control @ cost @ near_zero)

    def best(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return np.clip(-observation @ gain.T, -1, 1)

    def steady(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return np.clip(best(state, observation, reward, rng) + rng.normal(0, 0.1, (len(state), 1)), -1, 1)

    return simulator_task(plant, experts={"steady": steady}, best=best, steps=4000)
