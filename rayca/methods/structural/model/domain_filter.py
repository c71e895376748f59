"""Working out which domain an episode is in, from its transitions so far."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array, Schema
from rayca.methods.structural.model.dynamics import Dynamics

_PRIOR_DEVIATION = 1.5  # the fitted domains have a spread of 1
_FAMILIAR_EXCESS = 0.1


@dataclass(frozen=True, eq=False)
class DomainFilter:
    """The features are the observation, any history, and the posterior mean of the domain's embedding.

    The dynamics are linear in the embedding, so this is recursive least squares. The memory is the
    features, followed by the posterior's precision matrix.
    """

    schema: Schema
    dynamics: Dynamics
    prior_mean: Array
    prior_precision: Array

    @classmethod
    def unknowing(cls, schema: Schema, dynamics: Dynamics) -> DomainFilter:
        size = dynamics.embeddings.shape[1]
        return cls(schema, dynamics, np.zeros(size), np.eye(size) / _PRIOR_DEVIATION**2)

    def start(self, observation: Array) -> Array:
        typical = self.dynamics.inputs.centre[: observation.shape[1]]
        prior = np.tile(np.append(self.prior_mean, self.prior_precision), (len(observation), 1))
        return np.hstack([self.dynamics.inputs.first(np.where(np.isnan(observation), typical, observation)), prior])

    def update(self, memory: Array, action: Array, observation: Array, reward: Array) -> Array:
        width, size = self.dynamics.inputs.width, len(self.prior_mean)
        state, mean, flat = memory[:, :width], memory[:, width : width + size], memory[:, width + size :]
        if size:
            more, pull = self.dynamics.evidence(state, action, observation, mean)
            precision = flat.reshape(more.shape) + more
            step = np.linalg.solve(precision, pull[..., None] - more @ mean[..., None])[..., 0]
            mean, flat = mean + step, precision.reshape(flat.shape)
        if np.isnan(observation).any():
            observation = np.where(np.isnan(observation), self.dynamics.predict(state, action, mean), observation)
        return np.hstack([self.dynamics.inputs.after(state, action, observation), mean, flat])

    def features(self, memory: Array) -> Array:
        return memory[:, : self.dynamics.inputs.width + len(self.prior_mean)]

    def unfamiliar(self, observation: Array) -> Array:
        return self.dynamics.excess(observation) > _FAMILIAR_EXCESS
