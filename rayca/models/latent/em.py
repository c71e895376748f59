"""Fitting the latent model by stepwise EM on Eq. 3 of the paper."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core import Array, Rng
from rayca.models.latent.corpus import Corpus
from rayca.models.latent.kernels import Tables, forward_backward
from rayca.models.latent.layout import Layout
from rayca.models.latent.stepwise import Schedule, improve
from rayca.tabular.pomdp import Pomdp

_SCHEDULE_CELLS = 2**20


@dataclass(frozen=True)
class EmSettings:
    states: int = 32
    updates: int = 1200
    batch_steps: int = 800
    starts: int = 4


def fit_em(corpus: Corpus, horizon: int, settings: EmSettings, rng: Rng) -> Pomdp:
    """Return a maximum-likelihood fit.

    Many noisy minibatch updates leave local optima that exact EM stays in; a few short starts,
    of which the likeliest goes on, leave the rest.
    """
    fitter = Fitter(corpus, settings.states, settings.batch_steps, rng)
    # With one decision, EM moves along what the log leaves open at a rate of trial size over log size.
    boost = fitter.parity if np.diff(corpus.sequences.starts).max() == 2 else 1.0
    short = -(-settings.updates // 4)
    starts = [fitter.improve(fitter.layout.random(rng), short, boost) for _ in range(settings.starts)]
    return fitter.layout.to_pomdp(fitter.improve(fitter.likeliest(starts), settings.updates, boost), horizon)


class Fitter:
    def __init__(self, corpus: Corpus, states: int, batch_steps: int, rng: Rng) -> None:
        self.corpus, self.rng, self.layout = corpus, rng, Layout(corpus.alphabet, states)
        self.minibatches = corpus.minibatches(steps=batch_steps)
        sizes = [regime.cumulative[-1] for regime in self.minibatches.regimes]
        self.parity = max(1.0, sizes[0] / sizes[-1])  # the weight at which the trial is as heavy as the log

    def improve(self, tables: Tables, updates: int, boost: float = 1.0, settled: float | None = 0.8) -> Tables:
        """Update `tables` in place. The trial's weight falls from `boost` to 1 by the share `settled` of the run."""
        progress, counts = np.arange(updates) / updates, self.layout.zeros()
        boosts = boost ** np.maximum(0, 1 - progress / (settled or np.inf))
        steps = np.ones(updates) if self.minibatches.whole else _step_sizes(progress)
        for part in np.array_split(np.arange(updates), -(-updates * self.minibatches.size // _SCHEDULE_CELLS)):
            episodes, weights = self.minibatches.draw(self.rng, len(part))
            weights = np.where(self.corpus.confounded[episodes], 1, boosts[part, None]) * weights
            improve(tables, counts, self.corpus.sequences, Schedule(episodes, weights, steps[part]), self.layout.shape)
        return tables

    def likeliest(self, candidates: list[Tables]) -> Tables:
        episodes, weights = (each.ravel() for each in self.minibatches.draw(self.rng, 20))
        data = self.corpus.sequences
        return max(candidates, key=lambda each: forward_backward(each, data, episodes, weights, None) @ weights)


def expected_counts(model: Pomdp, corpus: Corpus) -> tuple[float, Tables]:
    """Return the log-likelihood of a corpus and its expected counts, shaped like the model's tables."""
    layout = Layout(corpus.alphabet, len(model.initial))
    counts, everything = layout.zeros(), np.arange(len(corpus.repeats))
    each = forward_backward(layout.from_pomdp(model), corpus.sequences, everything, corpus.repeats, counts)
    return float(each @ corpus.repeats), layout.unpadded(counts)


def _step_sizes(progress: Array) -> Array:
    """Stay large while exploring, then fall so that the last updates average the noise away."""
    return 0.8 * 0.0125 ** np.maximum(0.0, (progress - 0.7) / 0.3)
