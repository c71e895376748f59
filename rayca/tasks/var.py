"""A linear system of six states whose coupling differs between domains."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from rayca.core.types import Array, Column, Rng, Schema, Step
from rayca.tasks.continuous import continuous_task, numbered
from rayca.tasks.task import Task

COUPLING = np.zeros((6, 6))
COUPLING[[1, 2, 3, 4, 5, 5], [0, 1, 2, 0, 3, 4]] = 0.5, -0.5, 0.4, 0.4, 0.4, -0.5
CONTROL = np.array([1, 0, 0.5, 0, -0.8, 0])
STRENGTHS = {"a": 0.6, "b": 0.8, "c": 1.0, "near": 0.7, "far": 1.2}
GRAPH = "10000010 11000001 01100011 00110001 10001011 00011101"


@dataclass(frozen=True)
class Var:
    strength: float
    scaled: bool
    schema = Schema(numbered("obs", 6), (Column("action"),))
    horizon = 50

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        state = rng.standard_normal((count, 6))
        return state, state

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        action = np.clip(action, -1, 1)
        noise = rng.normal(0, 0.3, state.shape)
        if self.scaled:
            noise[:, ::2] *= np.exp(0.7 * action)
        state = 0.5 * state + self.strength * state @ COUPLING.T + CONTROL * action + noise
        return Step(state, state, -(state**2).sum(axis=1), np.zeros(len(state), dtype=bool))


def _var(scaled: bool) -> Task:
    """With `scaled`, the action also scales the noise, so that carrying a residual over is wrong."""
    return continuous_task("var-scaled" if scaled else "var", partial(Var, scaled=scaled), STRENGTHS, GRAPH, steps=6000)


plain, scaled = partial(_var, False), partial(_var, True)
