"""How the state moves, in the user's units."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rayca.core.types import Array, Rng
from rayca.methods.structural.model.angles import Angles, Circles
from rayca.methods.structural.model.mechanisms import LocationScale, Mechanism, at_embedding
from rayca.methods.structural.model.transitions import Inputs


@dataclass(frozen=True, eq=False)
class Jumps:
    """Columns such as set points, which stay as they are until someone moves them to another of the data's values."""

    chances: Array  # (effects,): at each step
    levels: Array  # (some, effects)

    def __call__(self, following: Array, rng: Rng) -> Array:
        levels = self.levels[rng.integers(len(self.levels), size=len(following))]
        return np.where(rng.random((len(following), 1)) < self.chances, levels, following)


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
    within: Array | None = None  # (2, inputs): beyond this the mechanism stays level, and only the linear fit goes on
    jumps: Jumps | None = None
    angles: Angles | None = None
    walls: Array | None = None  # (2, effects): where a measurement saturates, and infinite where it does not
    circles: Circles | None = None
    lingering: bool = False  # the history only serves to estimate something unrecorded, such as a load

    @property
    def jumping(self) -> Array:
        return self.jumps.chances > 0 if self.jumps else np.zeros(len(self.low), dtype=bool)

    @property
    def is_linear(self) -> bool:
        return isinstance(self.mechanism, LocationScale) and len(self.mechanism.network.weights) == 1

    def _prepare(self, state: Array, action: Array) -> tuple[Array, Array]:
        inputs = self.inputs(state, action)
        return inputs if self.within is None else inputs.clip(*self.within), inputs @ self.linear[:-1] + self.linear[-1]

    def _as_measured(self, observation: Array) -> Array:
        observation = observation if self.walls is None else observation.clip(*self.walls)
        return self.angles.near(observation, self.angles.middle) if self.angles else observation

    def _as_drawn(self, observation: Array) -> Array:
        """A mean may lie inside a circle, and a draw may not."""
        return self._as_measured(self.circles(observation) if self.circles else observation)

    def apart(self, observation: Array, other: Array) -> Array:
        """Return the difference, the short way round for an angle."""
        return (self.angles.near(observation, other) if self.angles else observation) - other

    def _outcome(self, following: Array, trend: Array) -> Array:
        return self.apart(following, trend) / np.where(self.scale > 0, self.scale, 1)

    def sample(self, state: Array, action: Array, embedding: Array, rng: Rng, noise: Array | None = None) -> Array:
        inputs, trend = self._prepare(state, action)
        noise = self.mechanism.draw_noise(len(state), rng) if noise is None else noise
        following = self._as_drawn(trend + self.scale * self.mechanism.generate(inputs, embedding, noise))
        return self.jumps(following, rng) if self.jumps else following

    def noise(self, state: Array, action: Array, following: Array, embedding: Array, rng: Rng) -> Array:
        """Return the noise that led to `following`, and a fresh draw where that was not recorded."""
        inputs, trend = self._prepare(state, action)
        found = self.mechanism.abduct(inputs, embedding, self._outcome(following, trend), rng)
        fresh, unknown = self.mechanism.draw_noise(len(state), rng), np.isnan(found)
        if self.walls is not None and isinstance(self.mechanism, LocationScale):  # any further push ends there too
            unknown |= following == np.where(fresh > found, self.walls[1], self.walls[0])
        return np.where(unknown, fresh, found)

    def open_to(self, low: Array, high: Array) -> Dynamics:
        """Take away any wall that would keep the measurements from these values."""
        if self.walls is None:
            return self
        passed = [low < self.walls[0], high > self.walls[1]]
        return replace(self, walls=np.where(passed, [[-np.inf], [np.inf]], self.walls))

    def bounded(self, observation: Array) -> Array:
        """An unstable model must not overflow, and a large network knows nothing far from its data."""
        margin = (10 if self.within is None or self.is_linear else 0.5) * (self.high - self.low)
        observation = np.clip(observation, self.low - margin, self.high + margin)
        return observation if self.walls is None else observation.clip(*self.walls)

    def predict(self, state: Array, action: Array, embedding: Array) -> Array:
        """Return the expected next state."""
        inputs, trend = self._prepare(state, action)
        return self._as_measured(
            trend + self.scale * at_embedding(self.mechanism.moments(inputs, embedding)[0], embedding)
        )

    def counterfactual(
        self, state: Array, action: Array, following: Array, other_action: Array, embedding: Array, rng: Rng
    ) -> Array:
        """Return what would have followed `other_action`, under the noise that led to `following`."""
        inputs, trend = self._prepare(state, action)
        outcome = self._outcome(following, trend)
        noise = self.noise(state, action, following, embedding, rng)
        other_inputs, other_trend = self._prepare(state, other_action)
        other = self.mechanism.generate(other_inputs, embedding, noise)
        if self.factual_residual:
            other = other + outcome - self.mechanism.generate(inputs, embedding, noise)
        return np.where(self.jumping, following, self._as_drawn(other_trend + self.scale * other))

    def evidence(self, state: Array, action: Array, following: Array, embedding: Array) -> tuple[Array, Array]:
        """Return what each transition says about the embedding: a precision matrix, and precision times estimate.

        The noise is taken as Gaussian, with the spread that it has at `embedding`.
        """
        inputs, trend = self._prepare(state, action)
        heads, deviation = self.mechanism.moments(inputs, embedding)
        surprise = (self._outcome(following, trend) - heads[..., 0].T) / deviation
        slopes, missing = heads[..., 1:] / deviation.T[..., None], np.isnan(surprise)
        slopes[missing.T], surprise[missing] = 0, 0
        return np.einsum("enk,enl->nkl", slopes, slopes), np.einsum("enk,ne->nk", slopes, surprise)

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
        return np.maximum(0, np.maximum(low - state, state - high)) / self.widths(of_bulk=of_bulk)

    def widths(self, *, of_bulk: bool) -> Array:
        low, high = self.bulk if of_bulk else (self.low, self.high)
        return np.where(high > low, high - low, np.inf)
