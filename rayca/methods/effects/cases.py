"""Single decisions as the arrays that the regressions take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rayca.core.types import Array, Episodes, stream
from rayca.evaluation.splits import units_of
from rayca.evaluation.status_quo import possible_returns
from rayca.methods.effects.model.covariates import Covariates
from rayca.methods.effects.model.regression import Sample
from rayca.methods.effects.settings import EffectsSettings
from rayca.policies.terms import Terms
from rayca.tabular.alphabet import Alphabet

_MOST_FITTED = 200_000  # rows of one regression. Values are averaged over all the rows.
_ROWS_AT_ONCE = 2**14


def without_covariates(episodes: Episodes) -> Episodes:
    return replace(
        episodes, schema=replace(episodes.schema, observations=()), observations=episodes.observations[:, :0]
    )


def in_blocks(function: Callable[[slice], Array], count: int) -> Array:
    """Fill one array block by block, so that what a block needs on the way stays small."""
    first = function(slice(0, _ROWS_AT_ONCE))
    whole = np.empty((count, *first.shape[1:]), dtype=first.dtype)
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        whole[rows] = function(rows) if start else first
    return whole


@dataclass(frozen=True, eq=False)
class Cases:
    episodes: Episodes
    settings: EffectsSettings
    seed: int
    declared: Array | None = None  # which unconfounded rows are a log's, and not a trial's
    doses: Array | None = None  # the amount that each action stands for, where neighbouring ones act alike

    def __len__(self) -> int:
        return len(self.episodes)

    @cached_property
    def observational(self) -> bool:
        return self.declared is not None and bool(self.declared.any())

    @cached_property
    def evidence(self) -> str:
        """What the unconfounded rows are called."""
        if self.declared is None or not self.observational:
            return "trial"
        return "log" if (self.declared | self.episodes.confounded).all() else "data"

    @cached_property
    def weights(self) -> Array:
        return np.ones(len(self)) if self.episodes.weights is None else self.episodes.weights

    @cached_property
    def reference(self) -> int | None:
        return self.settings.reference_among(self.names)

    def pair(self, one: int, other: int) -> tuple[int, int]:
        """Return two actions in the direction of every contrast: against the reference, or else the later label."""
        first, second = sorted([one, other])
        return (second, first) if first == self.reference else (first, second)

    @property
    def recorded(self) -> Array:
        return self.episodes.observations[::2]

    @cached_property
    def outline(self) -> Alphabet:
        """The actions, with no covariates."""
        return Alphabet.of(without_covariates(self.episodes))

    @property
    def names(self) -> list[str]:
        return self.outline.action_names

    @cached_property
    def action(self) -> Array:
        return self.outline.action_indices(self.episodes.actions)

    @cached_property
    def terms(self) -> Terms:
        return self.settings.terms(self.episodes.schema, self.names)

    @cached_property
    def net(self) -> Episodes:
        """The episodes, with each action's cost in its reward."""
        return replace(self.episodes, rewards=self.episodes.rewards + self.terms.charges[self.action])

    @cached_property
    def limits(self) -> tuple[float, float]:
        """Of the outcome."""
        return possible_returns(replace(self.episodes, terminated=np.zeros(len(self), dtype=bool)), 1)

    @cached_property
    def spread(self) -> float:
        return float(self.episodes.rewards.std()) or (self.limits[1] - self.limits[0]) / 2

    @cached_property
    def covariates(self) -> Covariates:
        return Covariates.of(
            self.episodes.schema.observations, self.recorded[self.some(np.ones(len(self), bool), 50_000)]
        )

    @cached_property
    def features(self) -> Array:
        return in_blocks(lambda rows: self.covariates(self.recorded[rows]), len(self))

    @cached_property
    def sites_were_assigned(self) -> bool:
        """Whether each site's unconfounded rows have one action, so that the site is the unit of the experiment."""
        sites, action = (each[~self.episodes.confounded] for each in (self.episodes.domains, self.action))
        count = len(np.unique(sites))
        return self.episodes.clusters is None and 1 < count == len(np.unique(sites * len(self.names) + action))

    @cached_property
    def clusters(self) -> Array:
        """Which rows move together, numbered from 0."""
        episodes = self.episodes
        return units_of(replace(episodes, clusters=episodes.domains) if self.sites_were_assigned else episodes)

    @cached_property
    def _luck(self) -> Array:
        return stream(self.seed, "cases").random(len(self))

    def some(self, rows: Array, most: int) -> Array:
        """Return the positions of a mask's rows, or of a random `most` of them."""
        positions = np.flatnonzero(rows)
        if len(positions) <= most:
            return positions
        return np.sort(positions[np.argpartition(self._luck[positions], most)[:most]])

    @cached_property
    def representative(self) -> Array:
        """A mask of rows that stand for the population with no weights, but for the heaviest twentieth."""
        return stream(self.seed, "thinning").random(len(self)) * np.quantile(self.weights, 0.95) <= self.weights

    def fitted(self, rows: Array) -> Array:
        return self.some(rows, _MOST_FITTED)

    def sample(self, rows: Array, of_actions: bool = False, balance: Array | None = None) -> Sample:
        """Rows of one cluster count for less, as far as their outcomes, or `of_actions`, go together.

        Under their own weights and `balance`, the rows add up to as many equal ones as they are worth.
        """
        at = self.fitted(rows)
        action, outcome, clusters = self.action[at], self.episodes.rewards[at], self.clusters[at]
        weight = _independent_share(1.0 * (action == action[:1]) if of_actions else outcome, clusters)
        further = self.weights[at] * (1 if balance is None else balance[at])
        weight = weight * further * (further.sum() / (further @ further) if len(at) else 1)
        held_out = stream(self.seed, "trees").random(len(self))[clusters] < 0.2
        return Sample(self.features[at], action, outcome, weight, held_out, self.doses)


def _independent_share(values: Array, clusters: Array) -> Array:
    """Return one over Kish's design effect."""
    sizes, centred = np.bincount(clusters), values - values.sum() / max(len(values), 1)
    pairs, squares = (sizes * (sizes - 1)).sum(), centred @ centred
    if not (pairs and squares):
        return np.ones(len(values))
    correlation = ((np.bincount(clusters, centred) ** 2).sum() - squares) / pairs / (squares / len(values))
    return 1 / (1 + (sizes[clusters] - 1) * np.clip(correlation, 0, 1))
