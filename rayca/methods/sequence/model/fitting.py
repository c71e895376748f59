"""From episodes to one sequence model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from rayca.core.reporting import Report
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
    learning_rate: float | None = None

    @cached_property
    def _pieces(self) -> tuple[Steps, Array]:
        """Long episodes are fitted in stretches, so that a batch holds several. Return which episode each is from."""
        counts = -(-self.episodes.lengths // _LONGEST)
        pieces = in_stretches(self.episodes, counts) if counts.max() > 1 else self.episodes
        return Steps.of(self.encoding, pieces), np.repeat(np.arange(len(counts)), counts)

    def __call__(
        self, states: int, used: Array, rng: Rng, report: Report | None = None, scored: Episodes | None = None
    ) -> SequenceModel:
        """Fit the episodes that the mask `used` picks. `report` hears the mean log-likelihood of those `scored`."""
        from rayca.core.torch_course import trained_together  # loads torch
        from rayca.methods.sequence.model.training import train

        data, (steps, origins), domain = self.episodes, self._pieces, self.encoding.schema.domain
        count = len(domain.labels or ()) if domain else 1
        sites = data.domains if count > 1 else np.full(len(data), UNKNOWN_SITE)
        start = Weights.random(self.encoding, states, count, rng)
        model = SequenceModel(self.encoding, start, self.horizon, data.observations[:0], sites[:0])

        def score(weights: Weights) -> float:
            assert scored
            return float(replace(model, weights=weights).log_likelihood(scored).mean())

        training = partial(
            train, sites[origins], np.flatnonzero(used[origins]), start, self.updates, self.learning_rate
        )
        weights = trained_together(training, lambda ranks: [steps] * ranks, self.device, rng, report, score)
        some = np.union1d(rng.permutation(len(data))[:_STARTS], np.unique(sites, return_index=True)[1])
        return replace(model, weights=weights, starts=data.observations[data.first_rows[some]], start_sites=sites[some])
