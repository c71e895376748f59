"""Each case's chance of each action: by its columns, by its file or site, or as the file gives it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from rayca.core.projection import Projection, flags_of
from rayca.core.types import Array
from rayca.data.labels import MAX_LABELS
from rayca.methods.effects.cases import Cases, in_blocks
from rayca.methods.effects.model.outcomes import Chances

_RARE_CHANCE = 0.02
_RAKINGS = 5
_ROWS_PER_TERM, _ROWS_PER_PRODUCT, _MOST_PRODUCTS = 3, 20, 10**7
_KNOTS = (0.2, 0.5, 0.8)
_BY_CHANCE, _MOST_TESTED = 0.05, 16


@dataclass(frozen=True, eq=False)
class Assignment:
    cases: Cases
    rows: Array  # those whose actions are described
    model: Chances  # by the features alone, which is all that a stored policy has

    @classmethod
    def of(cls, cases: Cases, rows: Array) -> Assignment:
        return cls(cases, rows, Chances.of(cases.sample(rows, of_actions=True), len(cases.names)))

    @cached_property
    def by_features(self) -> Array:
        return in_blocks(lambda rows: self.model(self.cases.features[rows]), len(self.cases))

    @cached_property
    def floors(self) -> Array:
        """Below these, an action counts as untried."""
        return np.minimum(_RARE_CHANCE, self.model.shares / 10).clip(min=1e-9)

    @cached_property
    def known(self) -> Array:
        """A coin's chances are estimated too, which is more precise, and right where the coin was not used."""
        data = self.cases.episodes
        return data.propensities if data.chances_vary and data.propensities is not None else np.full(len(data), np.nan)

    @cached_property
    def _is_estimated(self) -> bool:
        """Whether the estimates rest on chances that the data must supply."""
        return not self.cases.episodes.confounded[self.rows].any() and bool(np.isnan(self.known[self.rows]).any())

    @cached_property
    def _labels(self) -> list[Array]:
        seen = zip(self.cases.episodes.schema.observations, self.cases.recorded.T, strict=True)
        return [
            pd.factorize(values, use_na_sentinel=False)[0]
            for column, values in seen
            if column.labels or self._acts_as_labels(values[self.rows])
        ]

    def _acts_as_labels(self, values: Array) -> bool:
        """Whole numbers may name clinics. Then the actions go by each value, and by no smooth curve through them."""
        if (np.nan_to_num(values[:1000]) % 1).any():
            return False
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        if not 1 < codes.max() < min(MAX_LABELS, len(values) / _ROWS_PER_TERM):
            return False
        left = self._taken - self.by_features[self.rows][:, self._tested]
        return _explains(Projection(np.zeros((len(codes), 0)), [codes]), left, _BY_CHANCE / len(self.cases.recorded.T))

    @cached_property
    def _tested(self) -> Array:
        return np.unique(self.cases.action[self.rows])[1:][:_MOST_TESTED]

    @cached_property
    def _taken(self) -> Array:
        return 1.0 * (self.cases.action[self.rows, None] == self._tested)

    @cached_property
    def _numbers(self) -> Array:
        """The rows' features that are not labels, their bends and their products, if there are enough rows."""
        columns, count = self.cases.episodes.schema.observations, self.rows.sum()
        numeric = np.flatnonzero([columns[at].labels is None for at in self.cases.covariates.columns])
        numbers = self.cases.features[
            np.ix_(self.rows, numeric[: len(numeric) * (len(numeric) * _ROWS_PER_TERM < count)])
        ]
        room, bending = min(count / _ROWS_PER_PRODUCT, _MOST_PRODUCTS / count), numbers[:, _have_many_values(numbers)]
        one, other = np.triu_indices(numbers.shape[1])
        parts = [numbers]
        if len(_KNOTS) * bending.shape[1] <= room:
            parts += [np.maximum(bending - knot, 0) for knot in np.quantile(bending, _KNOTS, axis=0).astype(np.float32)]
        return np.hstack([*parts, numbers[:, one] * numbers[:, other]] if len(one) <= room else parts)

    @cached_property
    def _rests_on_columns(self) -> bool:
        """It does in a log, and in a trial where they predict some action."""
        if self.cases.observational or not self.cases.recorded.shape[1]:
            return bool(self.cases.recorded.shape[1])
        factors = [np.zeros(self.rows.sum()), *(codes[self.rows] for codes in self._labels)]
        return _explains(Projection(self._numbers, factors), self._taken, _BY_CHANCE)

    @cached_property
    def strata(self) -> list[Array]:
        """The groupings that the chances may depend on. A shrunken model would leave part of that confounding in.

        A file or a site with one action is an arm or a cluster, and no stratum.
        """
        data = self.cases.episodes
        if not self._is_estimated:
            return []
        places = [each for each in (data.files, data.domains) if each is not None and self._mixes_actions(each)]
        return [codes for codes in places + self._labels * self._rests_on_columns if np.ptp(codes[self.rows])]

    def _mixes_actions(self, codes: Array) -> bool:
        cells = codes[self.rows] * len(self.cases.names) + self.cases.action[self.rows]
        return len(np.unique(cells)) > len(np.unique(codes[self.rows]))

    @cached_property
    def chances(self) -> Array:
        """Scale those of the features until each stratum expects about the actions that it had."""
        chances, taken = self.by_features, self.cases.action[:, None] == np.arange(len(self.cases.names))
        if not self.strata:
            return chances
        scales = [np.ones((codes.max() + 1, taken.shape[1])) for codes in self.strata]
        for _ in range(_RAKINGS):
            for codes, scale in zip(self.strata, scales, strict=True):
                # One made-up row keeps a small stratum from ruling an action out, unless none has two actions.
                within, prior = flags_of(codes).T.multiply(self.rows), 1.0 if self._mixes_actions(codes) else 1e-3
                step = (within @ taken + prior) / (within @ chances + prior * scale)
                scale *= step
                chances = chances * step[codes]
                chances /= chances.sum(axis=1, keepdims=True)
        return chances

    @cached_property
    def of_taken(self) -> Array:
        estimated = np.maximum(self.chances, self.floors)[np.arange(len(self.cases)), self.cases.action]
        return np.where(np.isnan(self.known), estimated, self.known)

    @cached_property
    def balance(self) -> Array:
        """Weights under which the actions rest on the features alone, so that a regression on those is unconfounded."""
        return np.maximum(self.by_features, self.floors)[np.arange(len(self.cases)), self.cases.action] / self.of_taken

    @cached_property
    def within_strata(self) -> Projection | None:
        """Least squares over the rows: on the numbers, on the strata, and last on the actions."""
        if not (self.strata or (self._is_estimated and self._rests_on_columns)):
            return None
        return Projection(self._numbers, [codes[self.rows] for codes in (*self.strata, self.cases.action)])


def _have_many_values(numbers: Array) -> Array:
    return (np.diff(np.sort(numbers[:1000], axis=0), axis=0) > 0).sum(axis=0) > 2 * len(_KNOTS)


def _explains(projection: Projection, targets: Array, level: float) -> bool:
    """An F test of each target."""
    if not (targets.size and 1 < projection.rank < len(targets)):
        return False
    explained = 1 - projection.residuals(targets).var(axis=0) / targets.var(axis=0).clip(min=1e-12)
    chances = special.betaincc((projection.rank - 1) / 2, (len(targets) - projection.rank) / 2, explained.clip(0, 1))
    return bool(chances.min() * len(chances) < level)
