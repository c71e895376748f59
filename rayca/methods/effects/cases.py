"""Single decisions as the arrays that the regressions take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rayca.core.types import Array, Episodes, stream
from rayca.evaluation.splits import units_of
from rayca.methods.effects.model.covariates import Covariates
from rayca.methods.effects.model.regression import Sample
from rayca.policies.terms import Terms
from rayca.protocols.terms import TermsSettings
from rayca.tabular.alphabet import Alphabet

BINS = 12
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
    settings: TermsSettings
    seed: int
    observational: bool = False  # some unconfounded rows are a log's, and not a trial's

    def __len__(self) -> int:
        return len(self.episodes)

    @property
    def recorded(self) -> Array:
        return self.episodes.observations[::2]

    @cached_property
    def outline(self) -> Alphabet:
        """The actions, with no covariates."""
        return Alphabet.of(without_covariates(self.episodes), BINS)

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
        """Of the outcome. Nothing but successes does not show that failure is impossible."""
        low, high = float(self.episodes.rewards.min()), float(self.episodes.rewards.max())
        return (0.0, 1.0) if low == high and low in (0, 1) else (low, high)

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

    def fitted(self, rows: Array) -> Array:
        return self.some(rows, _MOST_FITTED)

    def sample(self, rows: Array, of_actions: bool = False, balance: Array | None = None) -> Sample:
        """Rows of one cluster count for less, as far as their outcomes, or `of_actions`, go together.

        Under the weights `balance`, the rows add up to as many equal ones as they are worth.
        """
        at = self.fitted(rows)
        action, outcome, clusters = self.action[at], self.episodes.rewards[at], self.clusters[at]
        weight = _independent_share(1.0 * (action == action[:1]) if of_actions else outcome, clusters)
        if balance is not None:
            weight = weight * balance[at] * (balance[at].sum() / (balance[at] @ balance[at]) if len(at) else 1)
        return Sample(
            self.features[at], action, outcome, weight, stream(self.seed, "trees").random(len(self))[clusters] < 0.2
        )


def _independent_share(values: Array, clusters: Array) -> Array:
    """Return one over Kish's design effect."""
    sizes, centred = np.bincount(clusters), values - values.sum() / max(len(values), 1)
    pairs, squares = (sizes * (sizes - 1)).sum(), centred @ centred
    if not (pairs and squares):
        return np.ones(len(values))
    correlation = ((np.bincount(clusters, centred) ** 2).sum() - squares) / pairs / (squares / len(values))
    return 1 / (1 + (sizes[clusters] - 1) * np.clip(correlation, 0, 1))
