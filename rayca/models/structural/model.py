"""A fitted structural model: a complete simulator."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Column, Episodes, Rng, Schema, Step
from rayca.errors import InputError, choices, quoted
from rayca.models.structural.domain_filter import DomainFilter
from rayca.models.structural.dynamics import Dynamics
from rayca.models.structural.graph import Graph
from rayca.models.structural.outcomes import Outcomes
from rayca.models.structural.transitions import Inputs, Transitions
from rayca.simulation.world import ACTION_GRID, Choices, World


@dataclass(frozen=True, eq=False)
class StructuralModel:
    """The simulator's state is the observation, followed by the embedding of the episode's domain."""

    schema: Schema
    horizon: int
    graph: Graph | None
    dynamics: Dynamics
    outcomes: Outcomes
    starts: Array  # first observations from the data
    start_domains: Array
    action_range: Array  # (2, action columns): the least and the greatest in the data
    reach: float = (
        0.0  # how far past the fitted domains episodes are drawn, as a share of their distance from the centre
    )

    def world(self, action_grid: int = ACTION_GRID) -> World:
        """A learner sees the measurements, and an estimate of the domain's embedding."""
        choices = Choices.on_grid(self.schema, self.action_range, action_grid)
        return World(self, DomainFilter.unknowing(self.schema, self.dynamics), choices, self.horizon)

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        picked = rng.integers(len(self.starts), size=count)
        embedding = self.dynamics.embeddings[self.start_domains[picked]]
        if self.reach:  # mostly outwards: a policy that works at the edges works in between
            outwards = rng.random((count, 1)) < 0.75
            embedding = embedding * (1 + np.where(outwards, self.reach, -1) * rng.random((count, 1)))
        return np.hstack([self.starts[picked], embedding]), self.starts[picked]

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        dynamics = self.dynamics
        observation, embedding = np.split(state, [len(dynamics.low)], axis=1)
        margin = 10 * (dynamics.high - dynamics.low)  # an unstable model must not overflow
        following = np.clip(
            dynamics.sample(observation, action, embedding, rng), dynamics.low - margin, dynamics.high + margin
        )
        reward, logit = self.consequences(observation, action, following)
        reward = reward + self.outcomes.reward_noise * rng.standard_normal(len(state))
        return Step(np.hstack([following, embedding]), following, reward, logit > rng.logistic(size=len(state)))

    def consequences(self, state: Array, action: Array, following: Array) -> tuple[Array, Array]:
        """Return the expected reward of each transition, and the log-odds that it ends the episode."""
        transition = outcome_inputs(self.dynamics.inputs, state, action, following)
        return self.outcomes.expected_reward(transition), self.outcomes.termination_logit(transition)

    def errors(self, rows: Transitions) -> dict[str, dict[str, float]]:
        """Return each measurement's root-mean-square error one step ahead, beside that of "nothing changes"."""
        predicted = self.dynamics.predict(rows.state, rows.action, self.dynamics.embeddings[rows.domain])
        ours, still = (np.sqrt(((guess - rows.following) ** 2).mean(axis=0)) for guess in (predicted, rows.state))
        return {
            column.name: {"model": float(ours[at]), "nothing_changes": float(still[at])}
            for at, column in enumerate(self.schema.observations)
        }

    def embeddings_of(self, episodes: Episodes) -> Array:
        """Return an embedding for each of the episodes' domains."""
        labels = episodes.schema.domain.labels or () if episodes.schema.domain else ("",)
        return np.array(
            [self.embedding_of(each, episodes.select(episodes.domains == at)) for at, each in enumerate(labels)]
        )

    def embedding_of(self, label: object, episodes: Episodes) -> Array:
        """Return a fitted domain's embedding, or else the one that the episodes point to."""
        index = int(self.schema.domain.encode(label)) if self.schema.domain else 0
        if index >= 0:
            return self.dynamics.embeddings[index]
        rows = Transitions.of(episodes).complete()
        return self.dynamics.embed(rows.state, rows.action, rows.following)

    def predictions(self, episodes: Episodes) -> Array:
        embedding = self.embeddings_of(episodes)[episodes.domains[episodes.episode_of_step]]
        return self.dynamics.predict(episodes.observations[episodes.row_of_step], episodes.actions, embedding)

    def domain_index(self, label: object) -> int:
        column = self.schema.domain or Column("domain", ())
        index = int(column.encode(label))
        if index < 0:
            raise InputError(f"the model has no domain {quoted(label)}.\n{choices(str(label), column.labels or ())}")
        return index

    def in_domain(self, label: object) -> StructuralModel:
        """Return the simulator of one of the fitted domains."""
        own = self.start_domains == self.domain_index(label)
        return replace(self, starts=self.starts[own], start_domains=self.start_domains[own], reach=0.0)


class Fitted(NamedTuple):
    model: StructuralModel
    errors: dict[str, dict[str, float]]  # of each measurement on held-out data, beside that of "nothing changes"
    held_out: Array  # the positions of those blocks among all the blocks of transitions


def outcome_inputs(inputs: Inputs, state: Array, action: Array, following: Array) -> Array:
    width = state.shape[1]
    return np.hstack([inputs(state, action), (following - inputs.centre[:width]) / inputs.scale[:width]])
