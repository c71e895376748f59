"""A fitted regression of one quantity on the features, for each action."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array
from rayca.methods.effects.model.forest import Forest

_SKEWED = 2.0  # as the exponential distribution is
_MEAN_DISTANCE = 0.8  # of a standard normal from zero


@dataclass(frozen=True)
class Link:
    """Keeps a mean within the range of its quantity: logit for two values, log for skewed amounts, else identity."""

    kind: str
    shift: float
    stretch: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Array, low: float, high: float) -> Link:
        mean, spread = float(values.mean()), float(values.std())
        if low == high:
            return cls("identity", low, 1.0, low, high)
        if ((values == low) | (values == high)).all():
            return cls("logit", low, high - low, low, high)
        if low >= 0 and 0 < mean < 2 * spread and (((values - mean) / spread) ** 3).mean() > _SKEWED:
            return cls("log", 0.0, mean, low, high)
        return cls("identity", mean, spread or high - low, low, high)

    def inverse(self, index: Array) -> tuple[Array, Array]:
        """Return the mean before shifting and stretching, and its slope in the index."""
        if self.kind == "logit":
            mean = 1 / (1 + np.exp(-index.clip(-12, 12)))
            return mean, mean * (1 - mean)
        if self.kind == "log":
            mean = np.exp(index.clip(-12, np.log(self.high / self.stretch)))
            return mean, mean
        return index, np.ones_like(index)

    def slopes(self, means: Array) -> Array:
        """Return how fast some means move with the index."""
        unit = (means - self.shift) / self.stretch
        return self.stretch * {"logit": unit * (1 - unit), "log": unit, "identity": np.ones_like(unit)}[self.kind]


def terms_of(features: Array, terms: Array) -> Array:
    """Term 0 is a constant. Then come the features, and then their distances from the middle, which let a line bend."""
    every = np.hstack([np.ones((len(features), 1), features.dtype), features, np.abs(features) - _MEAN_DISTANCE])
    return every.take(terms, axis=1)


@dataclass(frozen=True, eq=False)
class Surface:
    """A linear index with its posterior, plus trees for what that leaves."""

    link: Link
    terms: Array  # which term each coefficient multiplies; further ones multiply the caller's `extras`
    coding: Array  # (actions, terms): how much each coefficient counts for each action
    mean: Array
    covariance: Array
    shared: Forest | None = None
    own: tuple[Forest | None, ...] = ()  # for each action

    def __call__(self, features: Array, extras: Sequence[Array] = ()) -> Array:
        """Return the means, shape (N, actions), which is the shape of each of `extras` too."""
        means = self.link.shift + self.link.stretch * self.link.inverse(self.index(features, extras))[0]
        return means.clip(self.link.low, self.link.high)

    def weights(self, width: int) -> Array:
        """Return, for each action, those of a constant, of so many features, and of their absolute values."""
        weights = np.zeros((1 + 2 * width, len(self.coding)))
        np.add.at(weights, self.terms, (self.coding * self.mean[: len(self.terms)]).T)
        weights[0] -= _MEAN_DISTANCE * weights[1 + width :].sum(axis=0)
        return weights

    def index(self, features: Array, extras: Sequence[Array] = ()) -> Array:
        level, lines, bends = np.split(self.weights(features.shape[1]), [1, 1 + features.shape[1]])
        index = features @ lines + np.abs(features) @ bends + level
        for extra, weight in zip(extras, self.mean[len(self.terms) :], strict=True):
            index += weight * extra
        if self.shared:
            index += self.shared(features)[:, None]
        for action, forest in enumerate(self.own):
            index[:, action] += forest(features) if forest else 0
        return index

    def variance(self, features: Array, slopes: Array, extras: Sequence[Array], versus: int | None) -> Array:
        """Return the posterior variance of the indices times `slopes`, less that of any action `versus`.

        The trees have no posterior, and add nothing.
        """
        distinct, places = np.unique(self.terms, return_inverse=True)
        terms, actions = terms_of(features, distinct).astype(float), range(len(self.coding))
        # Several coefficients multiply one term. Adding them up first leaves a far smaller product for each row.
        width = len(distinct) + len(extras)
        adding = np.eye(width)[:, np.r_[places, len(distinct) : width]]
        sums = [adding * np.r_[own, np.ones(len(extras))] for own in self.coding]

        def design(action: int) -> Array:
            return np.column_stack([terms, *(extra[:, action] for extra in extras)]) if extras else terms

        def shared(one: int, other: int) -> Array:
            between, left = sums[one] @ self.covariance @ sums[other].T, design(one)
            right = left if one == other else design(other)
            return np.einsum("nt,nt->n", left @ between, right) * slopes[:, one] * slopes[:, other]

        own = np.column_stack([shared(action, action) for action in actions])
        if versus is not None:
            both = np.column_stack([own[:, at] if at == versus else shared(at, versus) for at in actions])
            own = own + own[:, [versus]] - 2 * both
        return own.clip(min=0)
