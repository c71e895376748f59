"""Playing recorded episodes again in a model, as their decision maker would have."""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array, Rng, Step
from rayca.methods.structural.imitating import Practice
from rayca.methods.structural.model.model import Luck, StructuralModel
from rayca.methods.structural.model.transitions import Transitions
from rayca.workflows.worlds import Wrapper

_ON_TRACK = 1e-2  # of each input's scatter


class Retraced(Wrapper):
    """A model that begins its episodes at given rows of the data, and takes any set points from there.

    The last column of a state is the row. An episode that outlasts its recording goes on with the rows that follow.
    """

    def __init__(self, model: StructuralModel, rows: Transitions, firsts: Array, luck: Rng | None = None) -> None:
        """With `luck`, each row also brings the disturbance that was recorded there, whatever is done."""
        super().__init__(model)
        self.model, self.rows, self.firsts, dynamics = model, rows, firsts, model.dynamics
        self.luck = Luck(np.where(dynamics.jumping, rows.following, np.nan))
        if luck:
            noise = dynamics.noise(rows.state, rows.action, rows.following, dynamics.embeddings[rows.domain], luck)
            self.luck = Luck(self.luck.known, noise, luck.logistic(size=len(rows)))

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        first, dynamics = self.rows.select(self.firsts), self.model.dynamics
        state = np.column_stack([first.state, dynamics.embeddings[first.domain], self.firsts])
        return state, first.state[:, : len(dynamics.low)]

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        at = state[:, -1].astype(int)
        step = self.model.step(state[:, :-1], action, rng, Luck._make(_rows_of(each, at) for each in self.luck))
        return step._replace(state=np.column_stack([step.state, (at + 1) % len(self.rows)]))

    def acting(self, today: Practice, state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        """Take the recorded amounts, corrected by the decision maker's reaction to how the state differs.

        A recorded label is taken while the state is the recorded one, and after that one from a like step.
        """
        at, width = state[:, -1].astype(int), self.rows.state.shape[1]
        recorded, action = self.rows.state[at], self.rows.action[at]
        if today.by_likeness is None:
            then = np.hstack([recorded, state[:, width:-1]])
            return (action + today.reaction(state[:, :-1]) - today.reaction(then)).clip(*today.limits)
        strayed = (np.abs(state[:, :width] - recorded) > _ON_TRACK * self.model.dynamics.inputs.scale[:width]).any(
            axis=1
        )
        if (strayed := strayed | (self.luck.noise is None)).any():
            action[strayed] = today.by_likeness(state[strayed], observation[strayed], reward[strayed], rng)
        return action


def _rows_of(values: Array | None, at: Array) -> Array | None:
    return None if values is None else values[at]
