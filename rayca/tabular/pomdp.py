"""A tabular POMDP: a simulator, a belief filter and a likelihood in one."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayca.core.types import Array, Episodes, Rng, Schema, Step
from rayca.simulation.rollout import Sampler, drawn
from rayca.simulation.world import Choices, World
from rayca.tabular.alphabet import Alphabet


@dataclass(frozen=True, eq=False)
class Pomdp:
    """Four tables over Z states. A state emits the reward and termination of the step that reached it.

    Channels are independent given the state.
    """

    alphabet: Alphabet
    initial: Array  # (Z,)
    transition: Array  # (actions, Z, next Z)
    emission: Array  # (rows of the alphabet, Z)
    logging: Array  # (actions, Z): how the log's decision maker chose
    horizon: int

    def __post_init__(self) -> None:
        states, actions = len(self.initial), len(self.alphabet.actions)
        expected = (actions, states, states), (self.alphabet.missing, states), (actions, states)
        if (self.transition.shape, self.emission.shape, self.logging.shape) != expected:
            raise ValueError("the tables' shapes do not agree")

    @property
    def schema(self) -> Schema:
        return self.alphabet.schema

    def _channel(self, channel: int) -> Array:
        return self.emission[self.alphabet.rows(channel)]

    @cached_property
    def reward(self) -> Array:
        """The expected reward of each action in each state, shape (actions, Z)."""
        return self.transition @ (self.alphabet.reward.values @ self._channel(len(self.alphabet.observations)))

    @cached_property
    def survival(self) -> Array:
        """The chance that the episode goes on after reaching each state."""
        return self.emission[-2] if self.alphabet.terminates else np.ones(len(self.initial))

    def action_values(self) -> Array:
        """Return the exact expected return of always taking each action."""
        values = np.zeros_like(self.reward)
        for _ in range(self.horizon):
            values = self.reward + np.einsum("azy,ay->az", self.transition, values * self.survival)
        return values @ self.initial

    def world(self) -> World:
        """A learner sees beliefs."""
        return World(self, self, Choices((self.alphabet.actions,)), self.horizon, only_choices=True)

    # Simulator

    @cached_property
    def _samplers(self) -> tuple[Sampler, Sampler, list[Sampler]]:
        channels = [Sampler(self._channel(channel).T) for channel in range(len(self.alphabet.channels))]
        return Sampler(self.initial[None]), Sampler(self.transition.reshape(-1, len(self.initial))), channels

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        state = self._samplers[0](np.zeros(count, dtype=np.int64), rng)
        return state, self.emit(state, rng)[0]

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        state = self._samplers[1](self.alphabet.action_indices(action) * len(self.initial) + state, rng)
        return Step(state, *self.emit(state, rng))

    def emit(self, state: Array, rng: Rng) -> tuple[Array, Array, Array]:
        """Draw each state's observation, reward and termination."""
        return self.alphabet.emitted([channel(state, rng) for channel in self._samplers[2]])

    def as_logged(self, state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return self.alphabet.actions[drawn(self.logging.T[state], rng)]

    def states(self, memory: Array, rng: Rng) -> Array:
        return drawn(memory, rng)

    def summary(self, memory: Array) -> Array:
        """States with one future count as one."""
        return memory @ self._futures

    @cached_property
    def _futures(self) -> Array:
        kinds = np.unique(np.hstack([*self.transition]), axis=0, return_inverse=True)[1]
        return np.eye(kinds.max() + 1)[kinds]

    # Filter

    def start(self, observation: Array) -> Array:
        if len(observation) == 1:
            return self._condition_one(self.initial, observation[0].tolist())
        return self._condition(self.initial, self.alphabet.symbols(observation, np.nan, np.nan))[0]

    def update(self, memory: Array, action: Array, observation: Array, reward: Array) -> Array:
        """Return the beliefs, shape (N, Z), after do(action) and what followed.

        The logging policy is left out on purpose: an action that we chose says nothing about the state.
        """
        taken = self.alphabet.action_indices(action)
        if len(memory) == 1:
            return self._condition_one(memory[0] @ self.transition[taken[0]], [*observation[0].tolist(), *reward, 0.0])
        return self._condition(self.predict(memory, taken), self.alphabet.symbols(observation, reward, 0.0))[0]

    def _condition_one(self, belief: Array, values: list[float]) -> Array:
        """A policy in use acts on one row at a time, and NumPy's overhead would be most of that."""
        joint = belief
        for row in self.alphabet.recorded_rows(values):
            joint = joint * self.emission[row]
        return (joint / evidence if (evidence := joint.sum()) > 0 else belief.copy())[None]

    def features(self, memory: Array) -> Array:
        return memory

    def unfamiliar(self, observation: Array) -> Array:
        lacking = np.zeros(observation.shape, dtype=bool)
        for channel, levels in enumerate(self.alphabet.observations):
            lacking[:, channel] = levels.lacks(observation[:, channel])
        return lacking

    def predict(self, beliefs: Array, actions: Array) -> Array:
        """Return the chances of the next state. `actions` are positions in the alphabet."""
        predicted = np.empty_like(beliefs)
        for action in np.flatnonzero(np.bincount(actions)):
            taken = np.flatnonzero(actions == action)
            predicted[taken] = beliefs.take(taken, axis=0) @ self.transition[action]
        return predicted

    @cached_property
    def _emission_or_one(self) -> Array:
        return np.vstack([self.emission, np.ones(len(self.initial))])

    def likelihoods(self, symbols: Array) -> Array:
        """Return the probability of each symbol in each state, shape (N, Z)."""
        product = self._emission_or_one.take(symbols[:, 0], axis=0)
        for rows in symbols.T[1:]:
            product *= self._emission_or_one.take(rows, axis=0)
        return product

    def _condition(self, beliefs: Array, symbols: Array) -> tuple[Array, Array]:
        return _weigh(beliefs, self.likelihoods(symbols))

    # Likelihood

    def log_likelihood(self, episodes: Episodes) -> Array:
        """Return each episode's log-probability. Only a confounded episode's actions count towards it."""
        symbols = self.alphabet.episode_symbols(episodes)
        actions = self.alphabet.action_indices(episodes.actions)
        beliefs, total = self._condition(self.initial, symbols[episodes.first_rows])
        for time in range(episodes.lengths.max(initial=0)):
            alive = np.flatnonzero(episodes.lengths > time)
            taken = actions[episodes.first_steps[alive] + time]
            chosen, of_action = _weigh(
                beliefs[alive], np.where(episodes.confounded[alive, None], self.logging[taken], 1)
            )
            seen = symbols[episodes.first_rows[alive] + time + 1]
            beliefs[alive], of_symbol = self._condition(self.predict(chosen, taken), seen)
            total[alive] += of_action + of_symbol
        return np.where(self._lacks(episodes), -np.inf, total)

    def _lacks(self, episodes: Episodes) -> Array:
        """Return which episodes hold a value that this model cannot emit."""
        rows = self.unfamiliar(episodes.observations).sum(axis=1) > 0
        rows[episodes.row_of_step] |= self.alphabet.reward.lacks(episodes.rewards)
        ends_unexpectedly = episodes.terminated & (not self.alphabet.terminates)
        return np.logical_or.reduceat(rows, episodes.first_rows) | ends_unexpectedly


def _weigh(beliefs: Array, likelihoods: Array) -> tuple[Array, Array]:
    """Apply Bayes' rule, and return the log-evidence too. Impossible evidence leaves a belief as it was."""
    joint = beliefs * likelihoods
    evidence = joint @ np.ones(joint.shape[1])
    with np.errstate(divide="ignore", invalid="ignore"):
        joint /= evidence[:, None]
        if not evidence.all():
            joint = np.where(evidence[:, None] > 0, joint, beliefs)
        return joint, np.log(evidence)
