"""Fitted mechanisms: each next value as a function of its parents, the domain and a noise of its own.

A mechanism works on what a linear fit leaves, in units of that residual's spread. Its networks have a
head for the base function and one for each coordinate of the domain embedding, so its output is linear
in the embedding. That is what lets it reach past the fitted domains, and be inverted in a new one.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from rayca.core.network import Network
from rayca.core.types import Array, Rng
from rayca.methods.structural.model.design import standardised

LOG_SCALE_LIMIT = 6.0


class Mechanism(Protocol):
    """`inputs` is (N, inputs), `embedding` (N, coordinates); noise and outcomes are (N, effects)."""

    def draw_noise(self, count: int, rng: Rng) -> Array: ...

    def generate(self, inputs: Array, embedding: Array, noise: Array) -> Array: ...

    def abduct(self, inputs: Array, embedding: Array, outcome: Array, rng: Rng) -> Array:
        """Return the noise that explains an outcome, or the best guess at it."""

    def moments(self, inputs: Array, embedding: Array) -> tuple[Array, Array]:
        """Return the heads of the mean, (effects, N, 1 + coordinates), and the noise's spread."""


def at_embedding(heads: Array, embedding: Array) -> Array:
    """Combine heads, (effects, N, 1 + coordinates), into values, (N, effects)."""
    return sum((heads[..., 1 + at] * embedding[..., at] for at in range(heads.shape[2] - 1)), heads[..., 0]).T


@dataclass(frozen=True, eq=False)
class LocationScale:
    """outcome = location + scale * noise, where the noise is a mixture of Gaussians with mean 0 and variance 1.

    It rises strictly with its noise, so abduction is exact. With no mixture it is deterministic.
    """

    network: Network  # the location's heads, then the log-scale's
    weights: Array  # (effects, components)
    means: Array
    deviations: Array
    mixing: Array | None = None  # (effects, effects): one disturbance often moves several, as a position and its speed

    def _heads(self, inputs: Array, embedding: Array) -> tuple[Array, Array]:
        heads = self.network(inputs)
        location, log_scale = heads[..., : heads.shape[2] // 2], heads[..., heads.shape[2] // 2 :]
        return location, np.exp(LOG_SCALE_LIMIT * np.tanh(at_embedding(log_scale, embedding) / LOG_SCALE_LIMIT))

    def draw_noise(self, count: int, rng: Rng) -> Array:
        effects, components = self.weights.shape
        if not components:
            return np.zeros((count, effects))
        luck, edges = rng.random((count, effects)), self.weights.cumsum(axis=1).T[:-1]
        chosen = sum((luck > edge for edge in edges), components * np.arange(effects))
        noise = self.means.take(chosen) + self.deviations.take(chosen) * rng.standard_normal((count, effects))
        return noise if self.mixing is None else noise @ self.mixing

    def with_shared_noise(self, inputs: Array, embedding: Array, outcome: Array) -> LocationScale:
        """Give the noise the correlations that it has in these rows, less what chance would give."""
        location, scale = self._heads(inputs, embedding)
        noise = standardised((outcome - at_embedding(location, embedding)) / scale)
        shared = noise.T @ noise / len(noise) * (1 - np.eye(noise.shape[1]))
        chance = shared.size / len(noise)
        shared *= max(0, 1 - chance / max((shared**2).sum(), 1e-300))
        return replace(self, mixing=np.linalg.cholesky(shared + np.eye(len(shared))).T)

    def generate(self, inputs: Array, embedding: Array, noise: Array) -> Array:
        location, scale = self._heads(inputs, embedding)
        return at_embedding(location, embedding) + scale * noise

    def abduct(self, inputs: Array, embedding: Array, outcome: Array, rng: Rng) -> Array:
        location, scale = self._heads(inputs, embedding)
        return (outcome - at_embedding(location, embedding)) / scale if self.weights.size else np.zeros_like(outcome)

    def moments(self, inputs: Array, embedding: Array) -> tuple[Array, Array]:
        return self._heads(inputs, embedding)


@dataclass(frozen=True, eq=False)
class Adversarial:
    """A generator of outcomes from Gaussian noise and, unless it is a plain conditional GAN, an encoder back."""

    generator: Network  # from (inputs, noise)
    encoder: Network | None  # from (inputs, embedding, outcome)
    error: Array  # (effects,): the spread of the data about the generator's mean
    QUARTER_MEANS = (-1.271, -0.325, 0.325, 1.271)  # of a standard Gaussian: a small rule for averaging over the noise

    def draw_noise(self, count: int, rng: Rng) -> Array:
        return rng.standard_normal((count, len(self.error)))

    def generate(self, inputs: Array, embedding: Array, noise: Array) -> Array:
        return at_embedding(self.generator(_beside(inputs, noise)), embedding)

    def abduct(self, inputs: Array, embedding: Array, outcome: Array, rng: Rng) -> Array:
        if self.encoder is None:
            return self.draw_noise(len(inputs), rng)
        return self.encoder(_beside(np.hstack([inputs, embedding]), outcome))[..., 0].T

    def moments(self, inputs: Array, embedding: Array) -> tuple[Array, Array]:
        shape = len(inputs), len(self.error)
        heads = [self.generator(_beside(inputs, np.full(shape, noise))) for noise in self.QUARTER_MEANS]
        return np.mean(heads, axis=0), np.broadcast_to(self.error, shape)


def _beside(shared: Array, own: Array) -> Array:
    """Give each effect's network the shared inputs and its own column of `own`."""
    joined = np.empty((own.shape[1], len(shared), shared.shape[1] + 1), dtype=np.float32)
    joined[..., :-1], joined[..., -1] = shared, own.T
    return joined
