"""The rule that every neural learner ends with, and what those learners share."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rayca.core.network import Network
from rayca.core.types import Array, Episodes, Filter, Rng, Schema
from rayca.policies.policy import Actor, Policy, Rule
from rayca.simulation.rollout import rollout
from rayca.simulation.world import Batch, Choices, World


@dataclass(frozen=True, eq=False)
class Greedy:
    """Takes each head's highest-scoring choice."""

    network: Network
    choices: Choices

    def choose(self, features: Array, steps_left: int) -> Array:
        return self.choices.actions(self.choices.best(self.network(features)[0]))


@dataclass(frozen=True, eq=False)
class Standardised:
    """A filter whose features have been brought to a similar scale."""

    inner: Filter
    centre: Array
    scale: Array

    @property
    def schema(self) -> Schema:
        return self.inner.schema

    def start(self, observation: Array) -> Array:
        return self.inner.start(observation)

    def update(self, memory: Array, action: Array, observation: Array, reward: Array) -> Array:
        return self.inner.update(memory, action, observation, reward)

    def features(self, memory: Array) -> Array:
        return (self.inner.features(memory) - self.centre) / self.scale

    def unfamiliar(self, observation: Array) -> Array:
        return self.inner.unfamiliar(observation)


def survey(world: World, rng: Rng) -> tuple[Array, Array]:
    """Return the features and rewards of some random play."""
    batch, features, rewards = Batch(world, 64, rng), [], []
    for _ in range(min(2 * world.horizon, 100)):
        features.append(batch.features)
        advance = batch.step(world.choices.actions(random_picks(world.choices, 64, rng)))
        batch.restart(advance.terminated | advance.truncated)
        rewards.append(advance.reward)
    return np.concatenate(features), np.concatenate(rewards)


def standardised(world: World, features: Array) -> World:
    deviation = features.std(axis=0, dtype=float)
    return replace(
        world,
        filter=Standardised(
            world.filter,
            features.mean(axis=0, dtype=float),
            np.where(deviation > 1e-6 * np.abs(features).max(axis=0), deviation, 1),
        ),
    )


def random_picks(choices: Choices, count: int, rng: Rng) -> Array:
    return rng.integers(choices.sizes, size=(count, len(choices.heads)))


def play(world: World, rule: Rule, episodes: int, seed: int) -> Episodes:
    """Play a rule on luck that the seed fixes, so that rules are compared alike. Higher returns are always better."""
    actor = Actor(Policy(world.filter, rule, world.horizon))
    played = rollout(world.simulator, actor, episodes, np.random.default_rng(seed), world.horizon)
    return replace(played, rewards=world.sign * played.rewards)
