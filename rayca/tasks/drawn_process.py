"""Plants as they are, drawn from a seed: with dead time, loads that nobody records, trips, and many sensors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from rayca.core.types import Array, Rng, Schema, Step, stream
from rayca.simulation.rollout import rollout
from rayca.tasks.continuous import numbered
from rayca.tasks.task import Task, simulator_task

_LOAD_KEPT, _EFFORT, _TRIP, _AT_STAKE = 0.9, 0.05, 2.5, 25


@dataclass(frozen=True, eq=False)
class Process:
    """The state is the process, its load, and the actions that have yet to arrive. It is to be held at zero."""

    schema: Schema
    linear: Array
    control: Array
    bend: Array
    load: Array  # how the load moves the process
    sensors: Array  # those beyond the process's own
    delay: int
    trips: bool
    horizon = 100

    def _seen(self, process: Array, rng: Rng) -> Array:
        more = np.tanh(process @ self.sensors)
        return np.hstack([process, more + 0.05 * rng.standard_normal(more.shape)])

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        process = rng.uniform(-1, 1, (count, len(self.linear)))
        waiting = np.zeros((count, self.delay * len(self.control)))
        return np.hstack([process, rng.standard_normal((count, 1)), waiting]), self._seen(process, rng)

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        process, load, waiting = np.split(state, [len(self.linear), len(self.linear) + 1], axis=1)
        arriving, waiting = np.split(np.hstack([waiting, action := action.clip(-1, 1)]), [len(self.control)], axis=1)
        process = process @ self.linear + np.tanh(process) ** 2 @ self.bend + np.tanh(arriving) @ self.control
        process = process + load * self.load + 0.03 * rng.standard_normal(process.shape)
        load = _LOAD_KEPT * load + np.sqrt(1 - _LOAD_KEPT**2) * rng.standard_normal(load.shape)
        reward = np.exp(-2 * (process**2).mean(axis=1)) - _EFFORT * (action**2).mean(axis=1)
        ended = self.trips & (np.abs(process).max(axis=1) > _TRIP)
        return Step(
            np.hstack([process.clip(-10, 10), load, waiting]), self._seen(process.clip(-10, 10), rng), reward, ended
        )


def random_process(seed: int = 0) -> Task:
    """The expert `steady` is a cautious regulator that is a little off its aim, with little noise.

    A process is drawn again until the best regulator is well above random actions, and the expert nearer to it.
    """
    rng = stream(seed, "random process")
    while True:
        task = _drawn(rng)
        assert task.best
        worst, today, best = (
            rollout(task.simulator, each, 50, rng).returns.mean()
            for each in (task.random, task.experts["steady"], task.best)
        )
        if best > worst + _AT_STAKE and today > (worst + best) / 2:
            return task


def _drawn(rng: Rng) -> Task:
    width, actuators, delay = int(rng.integers(2, 5)), int(rng.integers(1, 3)), int(rng.choice([0, 0, 2, 5]))
    loaded, trips, watched = rng.random(3) < (0.5, 0.5, 0.25)
    linear = np.eye(width) + 0.08 * rng.standard_normal((width, width))
    linear *= (1.01 if trips else 0.97) / np.abs(np.linalg.eigvals(linear)).max()
    control, bend = rng.normal(0, 0.2, (actuators, width)), rng.normal(0, 0.01, (width, width))
    sensors, load = rng.standard_normal((width, 18 * watched)), rng.normal(0, 0.03, width) * loaded
    schema = Schema(numbered("obs", width + sensors.shape[1]), numbered("action", actuators))
    process, aim = Process(schema, linear, control, bend, load, sensors, delay, trips), rng.normal(0, 0.4, width)

    def regulator(effort: float) -> Array:
        cost = linalg.solve_discrete_are(linear.T, control.T, np.eye(width), effort * np.eye(actuators))
        return np.linalg.solve(effort * np.eye(actuators) + control @ cost @ control.T, control @ cost @ linear.T).T

    keen, cautious = regulator(_EFFORT * width), regulator(4.0 * (1 + delay))

    def best(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        """It acts on where its own earlier actions will have taken the process."""
        ahead = state[:, :width]
        for arriving in state[:, width + 1 :].reshape(len(state), delay, actuators).swapaxes(0, 1):
            ahead = ahead @ linear + np.tanh(arriving) @ control
        return np.clip(-ahead @ keen, -1, 1)

    def steady(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return np.clip((aim - observation[:, :width]) @ cautious + rng.normal(0, 0.05, (len(state), actuators)), -1, 1)

    limits = np.outer([-1.0, 1.0], np.ones(actuators))
    return simulator_task(process, experts={"steady": steady}, best=best, action_range=limits, steps=10_000)
