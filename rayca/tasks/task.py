"""What a benchmark task offers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rayca.core import Array, Behaviour, Rng, Simulator
from rayca.errors import InputError, choices, quoted
from rayca.rollout import draw
from rayca.tabular.pomdp import Pomdp


@dataclass(frozen=True, eq=False)
class Task:
    """A true system, with the behaviours that produce its trials and logs."""

    name: str
    simulator: Simulator
    random: Behaviour
    experts: Mapping[str, Behaviour] = field(default_factory=dict)

    def expert(self, name: str) -> Behaviour:
        if name not in self.experts:
            raise InputError(f"{self.name} has no expert {quoted(name)}.\n{choices(name, self.experts)}")
        return self.experts[name]


def tabular_task(name: str, truth: Pomdp, experts: Mapping[str, Array]) -> Task:
    """Make a task of true tables. An expert is a matrix of action probabilities, shape (states, actions)."""
    behaviours = {expert: _acting_on_state(truth, table) for expert, table in experts.items()}
    return Task(name, truth, _acting_on_state(truth, np.ones_like(truth.logging.T)), behaviours)


def _acting_on_state(truth: Pomdp, table: Array) -> Behaviour:
    def act(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return truth.alphabet.actions[draw(table[state], rng)]

    return act
