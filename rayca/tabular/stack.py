"""Many POMDPs over one alphabet, simulated in one batch."""

from collections.abc import Sequence

import numpy as np

from rayca.core import Array, Rng, Step
from rayca.tabular.pomdp import Pomdp


class Stack:
    """Episode i runs in model i modulo their number. A state is the model's position times Z, plus its own state."""

    def __init__(self, models: Sequence[Pomdp]) -> None:
        self.alphabet, self.schema, self.horizon = models[0].alphabet, models[0].schema, models[0].horizon
        self.count, self.width = len(models), max(len(model.initial) for model in models)
        self.initial = self._cumulative([model.initial[None] for model in models], 1, self.width)
        self.transition = np.stack(
            [
                self._cumulative([model.transition[action] for model in models], self.width, self.width)
                for action in range(len(self.alphabet.actions))
            ]
        )
        self.channels = [
            self._cumulative([model.emission[self.alphabet.rows(at)].T for model in models], self.width, len(levels))
            for at, levels in enumerate(self.alphabet.channels)
        ]

    def _cumulative(self, tables: list[Array], rows: int, columns: int) -> Array:
        """Stack the tables' running sums, padded with a value that no draw reaches."""
        stacked = np.full((self.count, rows, columns - 1), 2, dtype=np.float32)
        for target, table in zip(stacked, tables, strict=True):
            target[: len(table), : table.shape[1] - 1] = table.cumsum(axis=1)[:, :-1]
        return stacked.reshape(self.count * rows, columns - 1)

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        model = np.arange(count) % self.count
        state = model * self.width + _draw(self.initial[model], rng)
        return state, self._arrive(state, rng).observation

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        own = _draw(self.transition[self.alphabet.action_indices(action), state], rng)
        return self._arrive(state - state % self.width + own, rng)

    def _arrive(self, state: Array, rng: Rng) -> Step:
        picks = [_draw(table[state], rng) for table in self.channels]
        return Step(state, *self.alphabet.emitted(picks))


def _draw(cumulative: Array, rng: Rng) -> Array:
    return (cumulative <= rng.random((len(cumulative), 1), dtype=np.float32)).sum(axis=1)
