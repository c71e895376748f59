"""Draws from the posterior around one fit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayca.core.types import Array, Rng
from rayca.methods.latent.model.corpus import Corpus
from rayca.methods.latent.model.kernels import Tables, forward_backward
from rayca.methods.latent.model.layout import Layout
from rayca.methods.latent.model.priors import Prior
from rayca.tabular.pomdp import Pomdp

_REFITTING_STEPS, _TRIAL_STEPS = 8, 6400


@dataclass(frozen=True, eq=False)
class Member:
    """One fit of an ensemble."""

    corpus: Corpus
    counts: Tables  # expected, and unpadded
    prior: Prior
    horizon: int

    @cached_property
    def model(self) -> Pomdp:
        """The posterior mean."""
        return self.corpus.form.pomdp(self.prior.added_to(self.counts, self.corpus.form), self.horizon)

    @property
    def visits(self) -> Array:
        """How often the data take each action in each of the model's states, shape (actions, Z)."""
        return np.tile(self.counts.transition.sum(axis=2), self.corpus.form.copies)

    def draws(self, count: int, rng: Rng) -> list[Pomdp]:
        """Weigh the trial's episodes at random, take a few EM steps, and draw tables from the counts.

        A draw from the counts alone would take the hidden states for known, and be too sure. The Bayesian
        bootstrap alone would know nothing of what a small trial never tried. The log's counts are held still.
        """
        layout = Layout(form := self.corpus.form, len(self.counts.initial))
        trial = self.corpus.minibatches(steps=_TRIAL_STEPS).regimes[-1]
        episodes, sizes = (each[0] for each in trial.draw(rng, 1))

        def recount(counts: Tables, weights: Array) -> Tables:
            tables, found = layout.believed(self.prior, counts), layout.zeros()
            forward_backward(tables, self.corpus.sequences, episodes, weights, found)
            return layout.unpadded(found)

        others = [total - part for total, part in zip(self.counts, recount(self.counts, sizes), strict=True)]
        models = []
        for _ in range(count):
            counts, weights = self.counts, rng.gamma(sizes)
            for _ in range(_REFITTING_STEPS):
                parts = zip(others, recount(counts, weights), strict=True)
                counts = Tables(*(np.maximum(0, rest + part) for rest, part in parts))
            drawn = Tables(*(rng.gamma(table) + 1e-9 * table for table in self.prior.added_to(counts, form)))
            models.append(form.pomdp(drawn, self.horizon))
        return models
