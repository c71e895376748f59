"""A fitted sequence model: a simulator, and the filter that follows its hidden value."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rayca.core.synthetic import by_domain
from rayca.core.types import UNSEEN, Array, Column, Episodes, Rng, Schema, Step
from rayca.errors import InputError, choices, quoted
from rayca.methods.sequence.model.encoding import Encoding
from rayca.methods.sequence.model.network import After, Weights, group_sizes
from rayca.methods.sequence.model.steps import Steps
from rayca.simulation.rollout import drawn
from rayca.simulation.world import Choices, World

_BLOCK_STEPS = 4096
UNKNOWN_SITE = -1


class Ahead(NamedTuple):
    """What one action is expected to bring, and a draw of the beliefs' memory if the episode goes on."""

    reward: Array
    survival: Array
    memory: Array


@dataclass(frozen=True, eq=False)
class Beliefs:
    """A filter. Its memory is the encoding's, followed by the belief over hidden values."""

    encoding: Encoding
    weights: Weights
    charges: Array | None = None  # added to each action's reward, where the model's rewards are net of costs
    raw: bool = False  # the features are the memory itself

    @property
    def schema(self) -> Schema:
        return self.encoding.schema

    def parts(self, memory: Array) -> tuple[Array, Array]:
        return memory[:, : -self.weights.states], memory[:, -self.weights.states :]

    def situation(self, recorded: Array, sites: Array | int = UNKNOWN_SITE) -> Array:
        return self.weights.situation(self.encoding.inputs(recorded).dense(), sites)

    def start(self, observation: Array) -> Array:
        recorded = self.encoding.start(observation)
        return np.hstack([recorded, np.exp(self.weights.before(self.situation(recorded)).initial)])

    def update(self, memory: Array, action: Array, observation: Array, reward: Array) -> Array:
        (recorded, belief), taken = self.parts(memory), self.encoding.alphabet.action_indices(action)
        if self.weights.states == 1:
            return np.hstack([self.encoding.remember(recorded, taken, observation), belief])
        after = self.weights.after(self.situation(recorded), taken)
        return self._updated(
            memory, after, taken, observation, reward + (0 if self.charges is None else self.charges[taken])
        )

    def _updated(self, memory: Array, after: After, taken: Array, observation: Array, reward: Array) -> Array:
        """The log's way of choosing is left out on purpose: an action that we chose says nothing about the state."""
        (recorded, belief), encoding = self.parts(memory), self.encoding
        targets = encoding.targets(
            recorded, taken, encoding.known(observation), reward, np.zeros(len(taken), dtype=bool)
        )
        rows, states = np.arange(len(taken)), self.weights.states
        firsts = np.cumsum(group_sizes(encoding, states))
        outcome = after.chances[rows, :, states + targets.outcome]
        if (unpaid := np.isnan(reward)).any():
            outcome[unpaid] = self.outcomes(after)[unpaid, :, : len(encoding.alphabet.reward)].sum(axis=2)
        seen = np.zeros(belief.shape)
        for first, level, counts in zip(firsts[1:], targets.labels.T, targets.labels_seen.T, strict=False):
            seen += counts[:, None] * np.log(after.chances[rows, :, first + level])
        if targets.changes.size:
            noise = (targets.changes[:, None] - after.means) * np.exp(-after.log_scales)
            seen -= np.einsum("nzc,nc->nz", noise * noise / 2 + after.log_scales, targets.changes_seen)
        onward = np.einsum("nz,nzy->ny", belief * outcome, after.chances[:, :, :states])
        belief = (onward + 1e-300) * np.exp(seen - seen.max(axis=1, keepdims=True))
        return np.hstack([encoding.remember(recorded, taken, observation), belief / belief.sum(axis=1, keepdims=True)])

    def features(self, memory: Array) -> Array:
        recorded, belief = self.parts(memory)
        return memory if self.raw else np.hstack([self.encoding.inputs(recorded).dense(), belief])

    def unfamiliar(self, observation: Array) -> Array:
        low, high = self.encoding.near_the_data
        return np.where(self.encoding.numeric, (observation < low) | (observation > high), observation == UNSEEN)

    def outcomes(self, after: After) -> Array:
        """Return the chance of each outcome, for each hidden value."""
        return after.chances[:, :, self.weights.states : self.weights.states + self.encoding.outcomes]

    def ahead(self, memory: Array, taken: Array, rng: Rng) -> Ahead:
        (recorded, belief), rewards = self.parts(memory), self.encoding.alphabet.reward.values
        after = self.weights.after(self.situation(recorded), taken)
        joint = belief[:, :, None] * self.outcomes(after)
        joint /= joint.sum(axis=(1, 2), keepdims=True)  # or single precision would drown rewards that are far from zero
        going_on = joint[:, :, : len(rewards)].reshape(len(taken), -1)
        hidden, level = np.divmod(drawn(going_on, rng), len(rewards))
        rows = np.arange(len(taken))
        hidden = drawn(after.chances[rows, hidden, : self.weights.states], rng)
        seen = self.observed(recorded, After(*(each[rows, hidden] for each in after)), taken, rewards[level], rng)
        following = self._updated(memory, after, taken, seen, rewards[level])
        return Ahead(joint.sum(axis=1) @ np.resize(rewards, joint.shape[2]), going_on.sum(axis=1), following)

    def observed(self, recorded: Array, arrived: After, taken: Array, reward: Array, rng: Rng) -> Array:
        """Draw the next observation from the next hidden value's chances, with gaps as often as the data have them."""
        encoding = self.encoding
        groups = np.split(arrived.chances, np.cumsum(group_sizes(encoding, self.weights.states)), 1)
        labels = [drawn(each, rng) for each in groups[2:-1]]
        changes = arrived.means + np.exp(arrived.log_scales) * rng.standard_normal(arrived.means.shape)
        seen = encoding.observed(recorded, taken, reward, labels, changes)
        return np.where(rng.random(seen.shape) < encoding.gaps, np.nan, seen)


@dataclass(frozen=True, eq=False)
class SequenceModel:
    """The simulator's state is the encoding's memory, followed by the hidden value and the site."""

    encoding: Encoding
    weights: Weights
    horizon: int
    starts: Array  # first observations: the data's while it is fitted, and made up once it is stored
    start_sites: Array
    refunds: Array | None = None  # added to each action's reward, where rewards before costs are wanted

    @property
    def schema(self) -> Schema:
        return self.encoding.schema

    @property
    def beliefs(self) -> Beliefs:
        return Beliefs(self.encoding, self.weights)

    def world(self) -> World:
        """A learner sees the inputs and the belief, and is not told the site."""
        return World(self, self.beliefs, Choices((self.encoding.alphabet.actions,)), self.horizon, only_choices=True)

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        picked = rng.integers(len(self.starts), size=count)
        recorded, sites = self.encoding.start(self.starts[picked]), self.start_sites[picked]
        initial = self.weights.before(self.beliefs.situation(recorded, sites)).initial
        return np.column_stack([recorded, drawn(np.exp(initial), rng), sites]), self.starts[picked]

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        recorded, (hidden, sites), alphabet = state[:, :-2], state[:, -2:].T.astype(int), self.encoding.alphabet
        beliefs, taken = self.beliefs, alphabet.action_indices(action)
        acted, states = self.weights.acted(beliefs.situation(recorded, sites), taken), self.weights.states
        leaving = self.weights.after_in(acted, hidden, states + self.encoding.outcomes).chances
        over, level = np.divmod(drawn(leaving[:, states:], rng), len(alphabet.reward))
        reward, hidden = alphabet.reward.values[level], drawn(leaving[:, :states], rng)
        seen = beliefs.observed(recorded, self.weights.after_in(acted, hidden), taken, reward, rng)
        state = np.column_stack([self.encoding.remember(recorded, taken, seen), hidden, sites])
        refund = 0 if self.refunds is None else self.refunds[taken]
        return Step(state, seen, reward + refund, over > 0)

    def states(self, memory: Array, rng: Rng) -> Array:
        recorded, belief = self.beliefs.parts(memory)
        return np.column_stack([recorded, drawn(belief, rng), np.full(len(memory), UNKNOWN_SITE)])

    def summary(self, memory: Array) -> Array:
        """The network's first layer, and the belief."""
        recorded, belief = self.beliefs.parts(memory)
        return np.hstack([np.maximum(self.beliefs.situation(recorded), 0), belief])

    def as_logged(self, state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        hidden, sites = state[:, -2:].T.astype(int)
        choice = self.weights.before(self.beliefs.situation(state[:, :-2], sites)).choice
        return self.encoding.alphabet.actions[drawn(np.exp(choice[np.arange(len(state)), hidden]), rng)]

    def sites_of(self, episodes: Episodes) -> Array:
        ours, theirs = self.schema.domain, episodes.schema.domain
        if not (ours and theirs and len(self.weights.sites) > 2):
            return np.full(len(episodes), UNKNOWN_SITE)
        return np.array([ours.encode(label) for label in theirs.labels or ()], dtype=int)[episodes.domains]

    def summed(self, episodes: Episodes, sites: Array) -> tuple[Array, Array]:
        """Return each episode's log-likelihood, and the belief after each step."""
        steps, blocks = Steps.of(self.encoding, episodes), episodes.first_steps // _BLOCK_STEPS
        parts = np.split(np.arange(len(episodes)), np.flatnonzero(np.diff(blocks)) + 1)
        found = [steps.scored(part, *self.weights.outputs(*steps.shown(part, sites[part])))[:2] for part in parts]
        units = steps.targets.changes_seen @ np.log(
            (self.encoding.scale * self.encoding.surprise)[self.encoding.drawn_numbers]
        )
        totals, beliefs = map(np.concatenate, zip(*found, strict=True))
        return totals - np.bincount(episodes.episode_of_step, units), beliefs

    def log_likelihood(self, episodes: Episodes) -> Array:
        """Return each episode's log-probability, given its first observation. Only a log's actions count towards it."""
        return self.summed(episodes, self.sites_of(episodes))[0]

    def without_rows(self, rng: Rng) -> SequenceModel:
        discrete = np.isin(np.arange(self.starts.shape[1]), self.encoding.discrete)
        starts, sites = by_domain(self.starts, self.start_sites, rng, discrete, self.encoding.scale)
        return replace(self, starts=starts, start_sites=sites)

    def in_domain(self, label: object) -> SequenceModel:
        """Return the simulator of one of the fitted sites."""
        column = self.schema.domain or Column("domain", ())
        if (site := int(column.encode(label))) < 0:
            raise InputError(f"the model has no domain {quoted(label)}.\n{choices(str(label), column.labels or ())}")
        own = np.isin(self.start_sites, (site, UNKNOWN_SITE))
        return replace(self, starts=self.starts[own], start_sites=self.start_sites[own])
