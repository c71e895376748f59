"""Continuous measurements with gaps, an infection that only the doctor sees, and hospitals that differ."""

from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array, Column, Rng, Schema, Step
from rayca.tasks.task import Task, simulator_task

_FLUIDS, _DRUG = 1, 2
SITES = {"a": (0.15, 1.2), "b": (0.25, 1.0), "c": (0.35, 0.8), "new": (0.05, 1.8)}


@dataclass(frozen=True)
class Ward:
    """Pressure should stay near zero. The drug helps the infected, and harms everyone else more.

    The state is the infection, the pressure and the temperature.
    """

    loss: float  # of pressure, at each step
    gain: float  # from fluids
    schema = Schema(
        (Column("obs_pressure"), Column("obs_temperature"), Column("obs_marker")),
        (Column("action", ("wait", "fluids", "drug")),),
    )
    horizon = 10

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        return self._seen(rng.random(count) < 1 / 3, rng.normal(-0.5, 1, count), rng.normal(0.3, 0.8, count), rng)

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        (infected, pressure, temperature), taken, count = state.T, action[:, 0], len(state)
        pressure = 0.9 * pressure - self.loss - 0.2 * infected + self.gain * (taken == _FLUIDS)
        pressure = pressure + 0.25 * rng.standard_normal(count)
        reward = np.where(taken == _DRUG, 3 * infected - 2, -infected) - np.abs(pressure) + rng.standard_normal(count)
        infected = rng.random(count) < np.where(infected, 0.8, 0.1)
        return Step(*self._seen(infected, pressure, temperature, rng), reward, np.zeros(count, dtype=bool))

    def _seen(self, infected: Array, pressure: Array, temperature: Array, rng: Rng) -> tuple[Array, Array]:
        temperature = 0.5 * temperature + 0.5 * infected + 0.7 * rng.standard_normal(len(infected))
        marker = np.where(rng.random(len(infected)) < 0.4, np.nan, rng.normal(infected))
        return np.column_stack([infected, pressure, temperature]), np.column_stack([pressure, temperature, marker])


def _doctor(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
    """The drug goes almost only to the infected, so it looks harmless. Fluids go to anyone, whatever the pressure."""
    drug = rng.random(len(state)) < np.where(state[:, 0], 0.7, 0.02)
    return np.where(drug, _DRUG, rng.random(len(state)) < 0.15)[:, None].astype(float)


def ward() -> Task:
    sites = {name: Ward(*numbers) for name, numbers in SITES.items()}
    return simulator_task(sites, experts={"doctor": _doctor}, targets=("new",))
