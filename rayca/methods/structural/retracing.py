"""Playing recorded episodes again in a model, as their decision maker would have."""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array, Episodes, Rng, Step
from rayca.methods.structural.model.model import StructuralModel
from rayca.methods.structural.model.transitions import Transitions, standard_deviations
from rayca.policies.steering import Steering
from rayca.workflows.worlds import Wrapper

_IMITATED_ROWS = 50_000
_REACTING = 0.9  # of the error of ignoring the state


class Feedback:
    """How the data's amounts depend on the state."""

    def __init__(self, model: StructuralModel, episodes: Episodes, device: str, rng: Rng) -> None:
        from rayca.core.torch_backend import Backend  # loads torch
        from rayca.policies.actor import imitator

        rows = model.transitions(episodes)
        rows = rows.select(rng.permutation(len(rows))[:_IMITATED_ROWS])
        self.centre, self.scale = rows.state.mean(axis=0), standard_deviations(rows.state)
        limits, backend = np.array([rows.action.min(axis=0), rows.action.max(axis=0)]), Backend(device, rng)
        features = (rows.state - self.centre) / self.scale
        self.rule = Steering(
            imitator(backend.tensor(features), backend.tensor(rows.action), limits, backend).export(), limits
        )
        # What hardly depends on the state is better replayed as it was.
        left = np.abs(rows.action - self.rule.choose(features, 0)).mean(axis=0)
        self.reacts = left < _REACTING * np.abs(rows.action - np.median(rows.action, axis=0)).mean(axis=0)

    def __call__(self, state: Array) -> Array:
        return self.reacts * self.rule.choose((state - self.centre) / self.scale, 0)


class Retraced(Wrapper):
    """A model that begins its episodes at given rows of the data, and takes any set points from there.

    The last column of a state is the row. An episode that outlasts its recording goes on with the rows that follow.
    """

    def __init__(self, model: StructuralModel, rows: Transitions, firsts: Array) -> None:
        super().__init__(model)
        self.dynamics, self.rows, self.firsts = model.dynamics, rows, firsts

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        first = self.rows.select(self.firsts)
        state = np.column_stack([first.state, self.dynamics.embeddings[first.domain], self.firsts])
        return state, first.state[:, : len(self.dynamics.low)]

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        assert isinstance(self.inner, StructuralModel)
        at = state[:, -1].astype(int)
        step = self.inner.step(
            state[:, :-1], action, rng, np.where(self.dynamics.jumping, self.rows.following[at], np.nan)
        )
        return step._replace(state=np.column_stack([step.state, (at + 1) % len(self.rows)]))

    def acting(self, feedback: Feedback, state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        """Take the recorded amounts, corrected by the decision maker's reaction to how the state differs."""
        recorded = self.rows.select(state[:, -1].astype(int))
        reaction = feedback(state[:, : recorded.state.shape[1]]) - feedback(recorded.state)
        return (recorded.action + reaction).clip(*feedback.rule.limits)
