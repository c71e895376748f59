"""From episodes to one sequence model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayca.core.types import Array, Episodes, Rng, in_stretches
from rayca.methods.sequence.model.encoding import Encoding
from rayca.methods.sequence.model.model import UNKNOWN_SITE, SequenceModel
from rayca.methods.sequence.model.network import Weights
from rayca.methods.sequence.model.steps import Steps

_LONGEST, _STARTS = 200, 4000


@dataclass(frozen=True, eq=False)
class Fitter:
    """What all the fits to one set of episodes share."""

    episodes: Episodes
    encoding: Encoding
    horizon: int
    updates: int | None
    device: str

    @cached_property
    def _pieces(self) -> tuple[Steps, Array]:
        """Long episodes are fitted in stretches, so that a batch holds several. Return which episode each is from."""
        counts = -(-self.episodes.lengths // _LONGEST)
        pieces = in_stretches(self.episodes, counts) if counts.max() > 1 else self.episodes
        return Steps.of(self.encoding, pieces), np.repeat(np.arange(len(counts)), counts)

    def __call__(self, states: int, used: Array, rng: Rng) -> SequenceModel:
        """Fit the episodes that the mask `used` picks."""
        from rayca.core.torch_backend import Backend
        from rayca.methods.sequence.model.training import train  # loads torch

        data, (steps, origins), domain = self.episodes, self._pieces, self.encoding.schema.domain
        count = len(domain.labels or ()) if domain else 1
        sites = data.domains if count > 1 else np.full(len(data), UNKNOWN_SITE)
        start, backend = Weights.random(self.encoding, states, count, rng), Backend(self.device, rng)
        weights = train(steps, sites[origins], np.flatnonzero(used[origins]), start, self.updates, backend)
        some = np.union1d(rng.permutation(len(data))[:_STARTS], np.unique(sites, return_index=True)[1])
        return SequenceModel(
            self.encoding, weights, self.horizon, data.observations[data.first_rows[some]], sites[some]
        )
