"""Ordering four goods that customers substitute for one another, more at some stores than at others."""

from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array, Rng, Schema, Step
from rayca.tasks.continuous import continuous_task, numbered
from rayca.tasks.task import Task

SUBSTITUTION = np.zeros((4, 4))
SUBSTITUTION[[0, 2, 1, 3], [1, 3, 0, 1]] = 1, 1, -1, -1
STRENGTHS = {"a": 0.0, "b": 0.2, "c": 0.4, "d": 0.6, "near": 0.3, "far": 0.8}
GRAPH = "110010001 110001001 001100101 010100011"


@dataclass(frozen=True)
class Inventory:
    strength: float
    schema = Schema(numbered("obs", 4), numbered("action", 4, (0, 1, 2)))
    horizon = 50

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        stock = rng.uniform(0, 6, (count, 4))
        return stock, stock

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        demand = 3 + 3 * self.strength * np.tanh((state - 4) / 4) @ SUBSTITUTION.T
        stock = 0.8 * state + 3 * action - demand + rng.laplace(0, 0.5, state.shape)
        profit = 2.5 - 0.1 * action - 0.3 * np.maximum(stock, 0) - np.maximum(-stock, 0)
        return Step(stock, stock, profit.sum(axis=1), np.zeros(len(stock), dtype=bool))


def inventory() -> Task:
    return continuous_task("inventory", Inventory, STRENGTHS, GRAPH, steps=8000, success=350)
