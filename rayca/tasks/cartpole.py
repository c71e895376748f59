"""CartPole with noise, a pole of any length and a tilted track. The other constants are Gymnasium's."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rayca.core.types import Array, Column, Rng, Schema, Step
from rayca.tasks.continuous import continuous_task, numbered
from rayca.tasks.task import Task, simulator_task

GRAVITY, POLE_MASS, TOTAL_MASS, FORCE, SECONDS = 9.8, 0.1, 1.1, 10.0, 0.02
TRACK_LIMIT, ANGLE_LIMIT = 2.4, np.radians(12)
NOISE = np.array([0.002, 0.05, 0.002, 0.1])
HALF_LENGTHS = {"a": 0.3, "b": 0.5, "c": 0.7, "near": 0.6, "far": 0.9, "remote": 0.08}
TILTS = {"a": -0.08, "b": 0.0, "c": 0.08, "near": 0.04, "far": 0.12, "remote": 0.17}
GRAPH = "110000 011111 001100 001111"


@dataclass(frozen=True)
class CartPole:
    """The state is the cart's position and velocity, and the pole's angle and angular velocity."""

    windy: bool = False
    half_length: float = 0.5
    tilt: float = 0.0
    schema = Schema(numbered("obs", 4), (Column("action", (0, 1)),))
    horizon = 200

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        state = rng.uniform(-0.05, 0.05, (count, 4))
        return state, state

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        noise = rng.standard_normal(state.shape)
        if self.windy:  # gusts from either side, with the variance of the plain noise
            noise[:, 1::2] = rng.choice([-0.95, 0.95], (len(state), 2)) + 0.3122 * noise[:, 1::2]
        state = self.drift(state, action) + NOISE * noise
        return Step(state, state, np.ones(len(state)), _fallen(state))

    def drift(self, state: Array, action: Array) -> Array:
        """Take one Euler step with no noise."""
        _, velocity, angle, spin = state.T
        moment, cosine = POLE_MASS * self.half_length / TOTAL_MASS, np.cos(angle)
        push = (
            FORCE * (2 * action[:, 0] - 1) / TOTAL_MASS + moment * spin**2 * np.sin(angle) + GRAVITY * np.sin(self.tilt)
        )
        inertia = self.half_length * (4 / 3 - POLE_MASS * cosine**2 / TOTAL_MASS)
        turning = (GRAVITY * np.sin(angle + self.tilt) - push * cosine) / inertia
        return state + SECONDS * np.column_stack([velocity, push - moment * turning * cosine, spin, turning])


class Blind(CartPole):
    """It has no noise, and shows the position and the angle without their velocities."""

    schema = Schema(numbered("obs", 2), CartPole.schema.actions)

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        state = super().reset(count, rng)[0]
        return state, state[:, ::2]

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        state = self.drift(state, action)
        return Step(state, state[:, ::2], np.ones(len(state)), _fallen(state))


def _fallen(state: Array) -> Array:
    return (np.abs(state[:, 0]) > TRACK_LIMIT) | (np.abs(state[:, 2]) > ANGLE_LIMIT)


def blind() -> Task:
    return simulator_task(Blind(), steps=6000, success=200)


def cartpole(windy: bool, heterogeneous: bool) -> Task:
    name = f"cartpole-{'windy' if windy else 'noisy'}-{'hd' if heterogeneous else 'sd'}"
    parameters = TILTS if windy else HALF_LENGTHS
    task = continuous_task(
        name,
        lambda value: CartPole(windy, tilt=value) if windy else CartPole(half_length=value),
        parameters if heterogeneous else {"b": parameters["b"]},
        GRAPH,
        steps=6000 if heterogeneous else 2000,
        success=200,
    )
    return replace(task, experts={"steady": partial(_balancing, 0.1)}, best=partial(_balancing, 0.0))


def _balancing(slips: float, state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
    """Push the way that the pole is falling, but for a share of random pushes."""
    pushes = observation @ [0.2, 0.6, 8.0, 1.5] > 0
    return np.where(rng.random(len(pushes)) < slips, rng.integers(2, size=len(pushes)), pushes)[:, None].astype(float)


noisy_sd, windy_sd = (partial(cartpole, windy, heterogeneous=False) for windy in (False, True))
noisy_hd, windy_hd = (partial(cartpole, windy, heterogeneous=True) for windy in (False, True))
