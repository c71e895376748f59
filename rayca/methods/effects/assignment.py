"""Each case's chance of each action: by its columns, by its file, site or rare label, or as the file gives it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayca.core.projection import Projection, flags_of
from rayca.core.types import Array
from rayca.methods.effects.cases import Cases, in_blocks
from rayca.models.effects.covariates import MOST_LABELS
from rayca.models.effects.outcomes import Chances

_RARE_CHANCE = 0.02
_RAKINGS = 5
_ROWS_PER_TERM = 10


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
        given = self.cases.episodes.propensities
        return np.full(len(self.cases), np.nan) if given is None else given

    @cached_property
    def strata(self) -> list[Array]:
        """The groupings that the chances may depend on, and that the features do not show in full.

        A file or a site with one action is an arm or a cluster, and no stratum.
        """
        data = self.cases.episodes
        if data.confounded[self.rows].any() or not np.isnan(self.known[self.rows]).any():
            return []
        places = [each for each in (data.files, data.domains) if each is not None and self._mixes_actions(each)]
        wide = [at for at, each in enumerate(data.schema.observations) if len(each.labels or ()) > MOST_LABELS]
        labels = [np.nan_to_num(self.cases.recorded[:, at] + 1).astype(np.int64) for at in wide]
        return [codes for codes in (*places, *labels) if np.ptp(codes[self.rows])]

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
        """Least squares over the rows, on the strata, on the features if those are few, and last on the actions."""
        if not self.strata:
            return None
        features = self.cases.features[self.rows]
        features = features if features.shape[1] * _ROWS_PER_TERM < len(features) else features[:, :0]
        return Projection(features, [codes[self.rows] for codes in (*self.strata, self.cases.action)])
