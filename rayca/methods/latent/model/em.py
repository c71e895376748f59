"""Fitting the latent model by stepwise EM on Eq. 3 of the paper."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from rayca.core.reporting import REPORTS
from rayca.core.types import Array, Rng
from rayca.core.workers import parallel_map
from rayca.methods.latent.model.corpus import Corpus
from rayca.methods.latent.model.kernels import Tables, forward_backward
from rayca.methods.latent.model.layout import Layout
from rayca.methods.latent.model.passes import Parts, Slices, full_pass
from rayca.methods.latent.model.stepwise import Schedule, improve
from rayca.tabular.pomdp import Pomdp

_SCHEDULE_CELLS = 2**20


@dataclass(frozen=True)
class EmSettings:
    states: int = 32
    updates: int = 1200
    batch_steps: int = 800
    starts: int = 4
    passes: int = 0


def fit_em(
    corpus: Corpus,
    horizon: int,
    settings: EmSettings,
    rng: Rng,
    all_parts: Parts | None = None,
    watch: Callable[[Pomdp], None] | None = None,
) -> Pomdp:
    """Return a maximum-likelihood fit. `all_parts` is the data of the exact passes, if `corpus` is only a sample.

    Many noisy minibatch updates leave local optima that exact EM stays in; a few short starts,
    of which the likeliest goes on, leave the rest.
    """
    fitter = Fitter(corpus, settings.states, settings.batch_steps)
    layout = fitter.layout
    # With one decision, EM moves along what the log leaves open at a rate of trial size over log size.
    boost = fitter.parity if np.diff(corpus.sequences.starts).max() == 2 else 1.0
    start = partial(_start, -(-settings.updates // 4), boost)
    best = fitter.likeliest(parallel_map(start, fitter, rng.spawn(settings.starts), compiled=True), rng)
    tables = layout.padded(*layout.unpadded(best))
    for _ in fitter.stages(tables, settings.updates, rng, boost, count=REPORTS):
        if watch:
            watch(layout.to_pomdp(tables, horizon))
    parts = all_parts or Slices(corpus)
    for _ in range(settings.passes):
        tables = layout.maximised(full_pass(parts, [(layout, tables)])[0][1])
    return layout.to_pomdp(tables, horizon)


def _start(updates: int, boost: float, fitter: Fitter, rng: Rng) -> Tables:
    return fitter.improve(fitter.layout.random(rng), updates, rng, boost)


class Fitter:
    def __init__(self, corpus: Corpus, states: int, batch_steps: int) -> None:
        self.corpus, self.layout = corpus, Layout(corpus.form, states)
        self.minibatches = corpus.minibatches(steps=batch_steps)
        sizes = [regime.cumulative[-1] for regime in self.minibatches.regimes]
        self.parity = max(1.0, sizes[0] / sizes[-1])  # the weight at which the trial is as heavy as the log

    def improve(self, tables: Tables, updates: int, rng: Rng, boost: float, settled: float | None = 0.8) -> Tables:
        """Update `tables` in place. The trial's weight falls from `boost` to 1 by the share `settled` of the run."""
        for _ in self.stages(tables, updates, rng, boost, settled):
            pass
        return tables

    def stages(
        self, tables: Tables, updates: int, rng: Rng, boost: float, settled: float | None = 0.8, count: int = 1
    ) -> Iterator[None]:
        """Do as `improve` does, pausing `count` times."""
        progress, counts = np.arange(updates) / updates, self.layout.zeros()
        boosts = boost ** np.maximum(0, 1 - progress / (settled or np.inf))
        steps = np.ones(updates) if self.minibatches.whole else _step_sizes(progress)
        each = -(-updates * self.minibatches.size // (count * _SCHEDULE_CELLS))
        for number, part in enumerate(np.array_split(np.arange(updates), count * each), 1):
            episodes, weights = self.minibatches.draw(rng, len(part))
            weights = np.where(self.corpus.confounded[episodes], 1, boosts[part, None]) * weights
            improve(tables, counts, self.corpus.sequences, Schedule(episodes, weights, steps[part]), self.layout.shape)
            if number % each == 0:
                yield

    def likeliest(self, candidates: list[Tables], rng: Rng) -> Tables:
        episodes, weights = (each.ravel() for each in self.minibatches.draw(rng, 20))
        data = self.corpus.sequences
        return max(candidates, key=lambda each: forward_backward(each, data, episodes, weights, None) @ weights)


def _step_sizes(progress: Array) -> Array:
    """Stay large while exploring, then fall so that the last updates average the noise away."""
    return 0.8 * 0.0125 ** np.maximum(0.0, (progress - 0.7) / 0.3)
