"""Many POMDPs over one alphabet, simulated in one batch."""

from collections.abc import Sequence

import numpy as np

from rayca.core.types import Array, Rng, Step
from rayca.simulation.rollout import Sampler
from rayca.tabular.pomdp import Pomdp


class Stack:
    """Episode i runs in model i modulo their number. A state is the model's position times Z, plus its own state."""

    def __init__(self, models: Sequence[Pomdp]) -> None:
        self.alphabet, self.schema, self.horizon = models[0].alphabet, models[0].schema, models[0].horizon
        self.count, self.width = len(models), max(len(model.initial) for model in models)
        self.initial = self._sampler([model.initial[None] for model in models], 1, self.width)
        moves = [model.transition[action] for action in range(len(self.alphabet.actions)) for model in models]
        self.transition = self._sampler(moves, self.width, self.width)
        self.channels = [
            self._sampler([model.emission[self.alphabet.rows(at)].T for model in models], self.width, len(levels))
            for at, levels in enumerate(self.alphabet.channels)
        ]

    @staticmethod
    def _sampler(tables: list[Array], rows: int, columns: int) -> Sampler:
        padded = [np.pad(table, ((0, rows - len(table)), (0, columns - table.shape[1]))) for table in tables]
        return Sampler(np.vstack(padded))

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        model = np.arange(count) % self.count
        state = model * self.width + self.initial(model, rng)
        return state, self._arrive(state, rng).observation

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        own = self.transition(self.alphabet.action_indices(action) * self.count * self.width + state, rng)
        return self._arrive(state - state % self.width + own, rng)

    def _arrive(self, state: Array, rng: Rng) -> Step:
        return Step(state, *self.alphabet.emitted([channel(state, rng) for channel in self.channels]))
