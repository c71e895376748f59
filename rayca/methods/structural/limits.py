"""The ranges that `--keep-within` gives to some measurements."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Episodes
from rayca.methods.structural.model.model import StructuralModel
from rayca.methods.structural.model.transitions import standard_deviations
from rayca.methods.structural.settings import StructuralSettings

_NOISES, _LEAST = 3, 0.05  # the charge begins so many steps' noise inside a limit, and this share of the scatter
_DEARER = 3  # than what a step can gain or lose in the data


class Limits(NamedTuple):
    ends: Array  # (2, measurements), far out where there is none
    margin: Array
    price: float

    @classmethod
    def of(cls, model: StructuralModel, episodes: Episodes, settings: StructuralSettings) -> Limits | None:
        if (ends := settings.kept_within(episodes.schema)) is None:
            return None
        at_stake = episodes.rewards.std() or abs(episodes.rewards.mean()) or 1.0
        scatter = standard_deviations(episodes.observations)
        margin = np.minimum((_NOISES * model.dynamics.scale).clip(_LEAST * scatter, scatter), np.ptp(ends, axis=0) / 3)
        return cls(ends, margin, _DEARER * float(at_stake))

    def charge(self, observation: Array) -> Array:
        """What a learner pays. It keeps a slope however far outside, which shows the way back."""
        return self.price * np.log1p(np.maximum(_beyond(self.ends, observation) / self.margin + 1, 0)).sum(axis=1)


def _beyond(ends: Array, observation: Array) -> Array:
    return np.maximum(ends[0] - observation, observation - ends[1])


def broken(ends: Array, episodes: Episodes) -> Array:
    """Return which steps lead outside. What was not recorded does not."""
    return np.fmax.reduce(_beyond(ends, episodes.observations[episodes.row_of_step + 1]), axis=1) > 0
