"""Fitting the latent model by stepwise EM on Eq. 3 of the paper."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core import Array, Rng
from rayca.models.latent.corpus import Corpus
from rayca.models.latent.kernels import Tables, forward_backward
from rayca.models.latent.simd import LANES
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.pomdp import Pomdp

_FLOOR = 1e-8  # no probability reaches zero, from where EM could not bring it back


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
    fitter = _Fitter(corpus, settings, rng)
    starts = [fitter.improve(fitter.random_tables(), -(-settings.updates // 4)) for _ in range(settings.starts)]
    return fitter.layout.to_pomdp(fitter.improve(fitter.likeliest(starts), settings.updates), horizon)


class _Fitter:
    def __init__(self, corpus: Corpus, settings: EmSettings, rng: Rng) -> None:
        self.sequences, self.rng = corpus.sequences, rng
        self.layout = _Layout(corpus.alphabet, settings.states)
        self.minibatches = corpus.minibatches(steps=settings.batch_steps)
        self.confounded = corpus.confounded
        # With one decision, EM moves along what the log leaves open at a rate of trial size over log size.
        # So the trial starts out as heavy as the log, and falls to its true weight before the end.
        sizes = [regime.cumulative[-1] for regime in self.minibatches.regimes]
        self.boost = max(1.0, sizes[0] / sizes[-1]) if np.diff(self.sequences.starts).max() == 2 else 1.0

    def random_tables(self) -> Tables:
        return self.layout.maximise(Tables(*(self.rng.gamma(2.0, size=shape) for shape in self.layout.shapes)))

    def improve(self, tables: Tables, updates: int) -> Tables:
        exact, average = self.minibatches.whole, self.layout.zeros()
        for update in range(updates):
            episodes, weights = self.minibatches.draw(self.rng)
            weights = np.where(self.confounded[episodes], 1, self.boost ** max(0, 1 - update / updates / 0.8)) * weights
            step = 1.0 if exact else _step_size(update / updates)
            for table in average:
                table *= 1 - step
            forward_backward(tables, self.sequences, episodes, weights * step, average)
            tables = self.layout.maximise(average)
        return tables

    def likeliest(self, candidates: list[Tables]) -> Tables:
        episodes, weights = map(np.concatenate, zip(*(self.minibatches.draw(self.rng) for _ in range(20)), strict=True))
        unused = self.layout.zeros()
        return max(
            candidates, key=lambda each: forward_backward(each, self.sequences, episodes, weights, unused) @ weights
        )


def expected_counts(model: Pomdp, corpus: Corpus) -> tuple[float, Tables]:
    """Return the log-likelihood of a corpus and its expected counts, shaped like the model's tables."""
    layout = _Layout(corpus.alphabet, len(model.initial))
    counts, everything = layout.zeros(), np.arange(len(corpus.repeats))
    each = forward_backward(layout.from_pomdp(model), corpus.sequences, everything, corpus.repeats, counts)
    return float(each @ corpus.repeats), layout.unpadded(counts)


def _step_size(progress: float) -> float:
    """Stay large while exploring, then fall so that the last updates average the noise away."""
    return 0.8 * 0.0125 ** max(0.0, (progress - 0.7) / 0.3)


class _Layout:
    """Converts between a model's tables and the padded ones that the kernels take."""

    def __init__(self, alphabet: Alphabet, states: int) -> None:
        self.alphabet, self.states = alphabet, states
        self.width = width = -(-states // LANES) * LANES
        actions = len(alphabet.actions)
        self.shapes = (1, width), (actions * width, width), (alphabet.missing + 1, width), (actions + 1, width)

    def zeros(self, dtype: type = np.float64) -> Tables:
        return Tables(*(np.zeros(shape, dtype) for shape in self.shapes))

    def unpadded(self, tables: Tables) -> Tables:
        """Return views shaped like the tables of a `Pomdp`."""
        real = slice(self.states)
        transition = tables.transition.reshape(-1, self.width, self.width)[:, real, real]
        return Tables(tables.initial[0, real], transition, tables.emission[:-1, real], tables.logging[:-1, real])

    def padded(self, *tables: Array) -> Tables:
        padded = self.zeros(np.float32)
        for view, table in zip(self.unpadded(padded), tables, strict=True):
            np.maximum(table, _FLOOR, out=view, casting="same_kind")
        padded.emission[-1, : self.states] = padded.logging[-1, : self.states] = 1
        return padded

    def from_pomdp(self, model: Pomdp) -> Tables:
        return self.padded(model.initial, model.transition, model.emission, model.logging)

    def to_pomdp(self, tables: Tables, horizon: int) -> Pomdp:
        return Pomdp(self.alphabet, *self._normalised(self.unpadded(tables)), horizon)

    def maximise(self, counts: Tables) -> Tables:
        return self.padded(*self._normalised(self.unpadded(counts)))

    def _normalised(self, counts: Tables) -> tuple[Array, Array, Array, Array]:
        initial, transition, emission, logging = (table + np.float64(1e-12) for table in counts)
        offsets = self.alphabet.offsets
        per_channel = np.repeat(np.add.reduceat(emission, offsets[:-1]), np.diff(offsets), axis=0)
        return (
            initial / initial.sum(),
            transition / transition.sum(axis=2, keepdims=True),
            emission / per_channel,
            logging / logging.sum(axis=0),
        )
