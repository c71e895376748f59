"""Charging a learner for going where the model knows little."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Rng, Step
from rayca.methods.structural.limits import Limits
from rayca.methods.structural.model.model import StructuralModel
from rayca.methods.structural.settings import NO_LIMIT
from rayca.workflows.worlds import Wrapper

_CLUSTERS, _ROUNDS, _CLUSTERED_ROWS = 16, 10, 10_000
_THINNEST = 0.02  # of a cluster, in units of each input's scatter
_USUAL = 0.99
_FENCE = 1.5  # of a measurement's range
CLOUD_WEIGHT = 0.3  # so that the whole price is due at about four times the data's own distance


class Cloud(NamedTuple):
    """The data's states and actions, as a few ellipsoids."""

    centres: Array
    whitening: Array
    limit: Array  # the distance within which nearly all of the data lie

    @classmethod
    def of(cls, inputs: Array, counted: Array, rng: Rng) -> Cloud:
        """Only the inputs that are `counted` add to a distance."""
        points, width = rng.permutation(inputs)[:_CLUSTERED_ROWS, counted], counted.sum()
        count = int(np.clip(len(points) // (20 * width), 1, _CLUSTERS))
        cloud = cls(points[:count], np.tile(np.eye(width), (count, 1, 1)), np.ones(()))
        for _ in range(_ROUNDS):
            nearest = (cloud.squares(points) - 2 * np.linalg.slogdet(cloud.whitening)[1][:, None]).argmin(axis=0)
            groups = [own for at in range(count) if len(own := points[nearest == at]) > 2 * width] or [points]
            scatter = np.array([np.cov(each.T) + _THINNEST**2 * np.eye(width) for each in groups])
            whitening = np.linalg.cholesky(np.linalg.inv(scatter))
            cloud = cloud._replace(centres=np.array([each.mean(axis=0) for each in groups]), whitening=whitening)
        limit, places = np.sqrt(np.quantile(cloud.squares(points).min(axis=0), _USUAL)), np.eye(len(counted))[counted]
        return cls(cloud.centres @ places, places.T @ cloud.whitening, limit)

    def squares(self, inputs: Array) -> Array:
        return np.square((inputs - self.centres[:, None]) @ self.whitening).sum(axis=2)


class Caution(Wrapper):
    """A structural model that charges for leaving the bulk of each measurement's range, any `cloud`, or `limits`.

    A log of random play may never reach the end of a track, so the model cannot know that there is one.
    """

    def __init__(
        self, model: StructuralModel, price: float, sign: int, limits: Limits | None = None, cloud: Cloud | None = None
    ) -> None:
        super().__init__(model)
        self.model, self.price, self.sign, self.limits, self.cloud = model, price, sign, limits, cloud

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        step, dynamics = self.inner.step(state, action, rng), self.model.dynamics
        outside = dynamics.excess(step.observation, of_bulk=True).max(axis=1) / 2
        if self.cloud:
            distances = np.sqrt(
                self.cloud.squares(dynamics.inputs(state[:, : dynamics.inputs.width], action)).min(axis=0)
            )
            outside = outside + CLOUD_WEIGHT * np.maximum(distances / self.cloud.limit - 1, 0)
        charge = self.price * np.minimum(1, outside)  # bounded, so that ending the episode does not pay
        charge = charge + (self.limits.charge(step.observation) if self.limits else 0)
        return step._replace(reward=step.reward - self.sign * charge)


class Fenced(Caution):
    """Also holds the measurements within some way of the data and of any limits.

    A network of values guesses wildly at huge inputs, and that can lure its learner out to where nothing corrects it.
    """

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        marks = [self.model.dynamics.low, self.model.dynamics.high]
        if self.limits:
            marks += [*np.where(np.abs(self.limits.ends) < NO_LIMIT, self.limits.ends, marks)]
        low, high = np.min(marks, axis=0), np.max(marks, axis=0)
        return low - _FENCE * (high - low), high + _FENCE * (high - low)

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        step, inputs = super().step(state, action, rng), self.model.dynamics.inputs
        seen = step.observation.clip(*self._ends)
        own = inputs.after(state[:, : inputs.width], action, seen)
        return step._replace(state=np.hstack([own, step.state[:, inputs.width :]]), observation=seen)
