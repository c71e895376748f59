"""What a fitted model must do, and what more it may."""

from __future__ import annotations

from typing import Protocol, Self, runtime_checkable

from rayca.core.types import Array, Episodes, Rng, Simulator
from rayca.simulation.world import World


@runtime_checkable
class Model(Simulator, Protocol):
    def world(self) -> World:
        """Return the model as a learner meets it: with its filter, its choices of action and its horizon."""


@runtime_checkable
class HasHiddenState(Protocol):
    """A model whose state is more than the last observation. `memory` is that of its world's filter."""

    def states(self, memory: Array, rng: Rng) -> Array:
        """Draw the state that each history has led to."""

    def summary(self, memory: Array) -> Array:
        """Return a few dozen numbers at most, in which a policy's value is roughly linear."""


@runtime_checkable
class HasLoggingPolicy(Protocol):
    def as_logged(self, state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        """Act as the log's decision maker does, who sees the state."""


@runtime_checkable
class HasLikelihood(Protocol):
    def log_likelihood(self, episodes: Episodes) -> Array:
        """Return each episode's log-probability."""


@runtime_checkable
class HasPredictions(Protocol):
    def predictions(self, episodes: Episodes) -> Array:
        """Return the expected next observation after each decision, shape (steps, observation columns)."""


@runtime_checkable
class HoldsRows(Protocol):
    def without_rows(self, rng: Rng) -> Self:
        """Return the model with made-up rows in place of the user's. Only that is stored."""


@runtime_checkable
class HasDomains(Protocol):
    def in_domain(self, label: str) -> Model:
        """Return the model of one of the fitted domains."""
