"""A fitted structural model: a complete simulator."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rayca.core.formula import Formula
from rayca.core.synthetic import by_domain, synthetic
from rayca.core.types import Array, Column, Episodes, Rng, Schema, Step
from rayca.errors import InputError, choices, quoted
from rayca.methods.structural.model.domain_filter import DomainFilter
from rayca.methods.structural.model.dynamics import Dynamics
from rayca.methods.structural.model.formulas import step_formula
from rayca.methods.structural.model.outcomes import Outcomes
from rayca.methods.structural.model.transitions import Inputs, Transitions
from rayca.protocols.graph import Graph
from rayca.simulation.world import ACTION_GRID, Choices, World


class Luck(NamedTuple):
    """What a step is not to draw afresh."""

    known: Array  # values of the next observation, and NaN elsewhere
    noise: Array | None = None
    ending: Array | None = None  # the log-odds above which the episode ends


@dataclass(frozen=True, eq=False)
class StructuralModel:
    """The simulator's state is the observation and any history, followed by the embedding of the episode's domain."""

    schema: Schema
    horizon: int
    graph: Graph | None
    dynamics: Dynamics
    outcomes: Outcomes
    starts: Array  # first observations: the data's while it is fitted, and made up once it is stored
    start_domains: Array
    action_range: Array  # (2, action columns): the least and the greatest, as given or in the data
    reach: float = (
        0.0  # how far past the fitted domains episodes are drawn, as a share of their distance from the centre
    )
    stride: int = 1  # the rows of the data in one step

    def world(self, action_grid: int = ACTION_GRID) -> World:
        """A learner sees the measurements, and an estimate of the domain's embedding."""
        choices = Choices.on_grid(self.schema, self.action_range, action_grid)
        return World(self, DomainFilter.unknowing(self.schema, self.dynamics), choices, self.horizon)

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        picked = rng.integers(len(self.starts), size=count)
        embedding = self.reaching(self.dynamics.embeddings[self.start_domains[picked]], rng)
        return np.hstack([self.dynamics.inputs.first(self.starts[picked]), embedding]), self.starts[picked]

    def reaching(self, embedding: Array, rng: Rng) -> Array:
        """Move embeddings, mostly outwards: a policy that works at the edges works in between."""
        if not self.reach:
            return embedding
        outwards = rng.random((len(embedding), 1)) < 0.75
        return embedding * (1 + np.where(outwards, self.reach, -1) * rng.random((len(embedding), 1)))

    def step(self, state: Array, action: Array, rng: Rng, luck: Luck | None = None) -> Step:
        dynamics, (known, noise, ending) = self.dynamics, luck or (None, None, None)
        own, embedding = np.split(state, [dynamics.inputs.width], axis=1)
        following = dynamics.bounded(dynamics.sample(own, action, embedding, rng, noise))
        following = following if known is None else np.where(np.isnan(known), following, known)
        reward, logit = self.consequences(own, action, following)
        if noise is None:
            reward = reward + self.outcomes.reward_noise * rng.standard_normal(len(state))
        ended = logit > (rng.logistic(size=len(state)) if ending is None else ending)
        state = np.hstack([dynamics.inputs.after(own, action, following), embedding])
        return Step(state, following, self.paid(own, action, following, reward, ended), ended)

    def paid(self, state: Array, action: Array, following: Array, reward: Array, ended: Array) -> Array:
        """Return the rewards, with a prize or a penalty in place of those that end an episode."""
        if not (self.outcomes.final and ended.any()):
            return reward
        final = self.outcomes.final.expected_reward(outcome_inputs(self.dynamics.inputs, state, action, following))
        return np.where(ended, final, reward)

    def consequences(self, state: Array, action: Array, following: Array) -> tuple[Array, Array]:
        """Return the expected reward of each transition, and the log-odds that it ends the episode."""
        transition, history = (
            outcome_inputs(self.dynamics.inputs, state, action, following),
            self.dynamics.inputs.history,
        )
        reward, logit = self.outcomes.expected_reward(transition), self.outcomes.termination_logit(transition)
        earning, ending = self._formulas
        if earning or ending:
            last = history.last_action(state) if history else action
            table = np.hstack([following, action, state[:, : following.shape[1]], last])
            if earning:
                reward = np.where(np.isfinite(reward := earning(table)), reward, self.outcomes.worst_reward)
            logit = np.where(ending(table) != 0, np.inf, logit) if ending else logit
        return reward, logit

    @cached_property
    def _formulas(self) -> list[Formula | None]:
        texts = self.outcomes.reward_formula, self.outcomes.terminate_when
        return [step_formula(text, self.schema) if text else None for text in texts]

    def transitions(self, episodes: Episodes) -> Transitions:
        return Transitions.of(episodes, self.dynamics.inputs.history)

    def errors(self, rows: Transitions) -> dict[str, dict[str, float]]:
        """Return each measurement's root-mean-square error one step ahead, beside that of "nothing changes"."""
        predicted = self.dynamics.predict(rows.state, rows.action, self.dynamics.embeddings[rows.domain])
        ours, still = (
            np.sqrt((self.dynamics.apart(guess, rows.following) ** 2).mean(axis=0))
            for guess in (predicted, rows.state[:, : predicted.shape[1]])
        )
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
        rows = self.transitions(episodes).complete()
        return self.dynamics.embed(rows.state, rows.action, rows.following)

    def predictions(self, episodes: Episodes) -> Array:
        embedding = self.embeddings_of(episodes)[episodes.domains[episodes.episode_of_step]]
        history = self.dynamics.inputs.history
        states = history.states(episodes) if history else episodes.observations[episodes.row_of_step]
        return self.dynamics.predict(states, episodes.actions, embedding)

    def without_rows(self, rng: Rng) -> StructuralModel:
        dynamics, scale = self.dynamics, (self.dynamics.high - self.dynamics.low) / 4
        if dynamics.jumps:
            levels = synthetic(dynamics.jumps.levels * dynamics.jumping, rng, scale=scale)
            dynamics = replace(dynamics, jumps=replace(dynamics.jumps, levels=levels))
        starts, domains = by_domain(self.starts, self.start_domains, rng, False, scale)
        return replace(self, dynamics=dynamics, starts=starts, start_domains=domains)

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
    width = following.shape[1]
    return np.hstack([inputs(state, action), (following - inputs.centre[:width]) / inputs.scale[:width]])
