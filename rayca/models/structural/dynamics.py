"""How the state moves, in the user's units."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array, Rng
from rayca.models.structural.mechanisms import Mechanism, at_embedding
from rayca.models.structural.transitions import Inputs


@dataclass(frozen=True, eq=False)
class Dynamics:
    """next state = linear fit + scale * mechanism. Each domain is a row of `embeddings`."""

    inputs: Inputs
    linear: Array  # (inputs + 1, effects); the last row is the intercept
    scale: Array  # (effects,)
    mechanism: Mechanism
    embeddings: Array  # (domains, coordinates)
    low: Array  # the range of the states in the data
    high: Array
    bulk: Array  # (2, effects): the range of the middle 99% of them
    factual_residual: bool = False

    def _prepare(self, state: Array, action: Array) -> tuple[Array, Array]:
        inputs = self.inputs(state, action)
        return inputs, inputs @ self.linear[:-1] + self.linear[-1]

    def sample(self, state: Array, action: Array, embedding: Array, rng: Rng) -> Array:
        inputs, trend = self._prepare(state, action)
        return trend + self.scale * self.mechanism.generate(
            inputs, embedding, self.mechanism.draw_noise(len(state), rng)
        )

    def predict(self, state: Array, action: Array, embedding: Array) -> Array:
        """Return the expected next state."""
        inputs, trend = self._prepare(state, action)
        return trend + self.scale * at_embedding(self.mechanism.moments(inputs, embedding)[0], embedding)

    def counterfactual(
        self, state: Array, action: Array, following: Array, other_action: Array, embedding: Array, rng: Rng
    ) -> Array:
        """Return what would have followed `other_action`, under the noise that led to `following`."""
        inputs, trend = self._prepare(state, action)
        outcome = (following - trend) / np.where(self.scale > 0, self.scale, 1)
        noise = self.mechanism.abduct(inputs, embedding, outcome, rng)
        other_inputs, other_trend = self._prepare(state, other_action)
        other = self.mechanism.generate(other_inputs, embedding, noise)
        if self.factual_residual:
            other = other + outcome - self.mechanism.generate(inputs, embedding, noise)
        return other_trend + self.scale * other

    def evidence(self, state: Array, action: Array, following: Array, embedding: Array) -> tuple[Array, Array]:
        """Return what each transition says about the embedding: a precision matrix, and precision times estimate.

        The noise is taken as Gaussian, with the spread that it has at `embedding`.
        """
        inputs, trend = self._prepare(state, action)
        heads, deviation = self.mechanism.moments(inputs, embedding)
        surprise = ((following - trend) / np.where(self.scale > 0, self.scale, 1) - heads[..., 0].T) / deviation
        slopes = np.where(np.isnan(surprise.T)[..., None], 0, heads[..., 1:] / deviation.T[..., None])
        return np.einsum("enk,enl->nkl", slopes, slopes), np.einsum("enk,ne->nk", slopes, np.nan_to_num(surprise))

    def embed(self, state: Array, action: Array, following: Array) -> Array:
        """Return the embedding, shape (coordinates,), of a new domain that these transitions come from."""
        estimate = np.zeros(self.embeddings.shape[1])
        for _ in range(3):
            precision, pull = self.evidence(state, action, following, np.tile(estimate, (len(state), 1)))
            estimate = np.linalg.solve(precision.sum(axis=0) + np.eye(len(estimate)) / 100, pull.sum(axis=0))
        return estimate

    def excess(self, state: Array, *, of_bulk: bool = False) -> Array:
        """Return how far each value lies outside the data's range, or its bulk's, as a share of that range."""
        low, high = self.bulk if of_bulk else (self.low, self.high)
        return np.maximum(0, np.maximum(low - state, state - high)) / np.where(high > low, high - low, np.inf)
