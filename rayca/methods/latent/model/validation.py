"""Cross-validating a fit without refitting it.

A fold's expected counts are left out, the tables are made from the rest, and the fold is scored under
them (Shinozaki and Ostendorf, 2008). A state that only memorised an episode then explains nothing.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Rng
from rayca.methods.latent.model.corpus import Corpus
from rayca.methods.latent.model.forms import Form
from rayca.methods.latent.model.kernels import Tables, forward_backward
from rayca.methods.latent.model.layout import Layout
from rayca.methods.latent.model.passes import total
from rayca.methods.latent.model.priors import FIRST_PRIOR, PRIORS, Prior

_FOLDS, _MAX_STEPS, _SETTLING_STEPS = 4, 160_000, 6
_PRIOR_EPISODES = 128  # of each fold: with more than these, the prior hardly matters


class _Fold(NamedTuple):
    episodes: Array
    repeats: Array
    weight: float  # how many episodes of the corpus each of these stands for
    steps: float


@dataclass(frozen=True, eq=False)
class Validated:
    form: Form
    counts: Tables  # unpadded, with each regime at its true size
    prior: Prior
    heldout: tuple[Array, ...]  # for each regime, the held-out log-likelihood of each episode

    @property
    def states(self) -> int:
        return len(self.counts.initial)


class Validator:
    def __init__(self, corpus: Corpus, rng: Rng, most_steps: int = _MAX_STEPS) -> None:
        """A sample of `most_steps` stands for each regime."""
        self.corpus, self._coded = corpus, dict[str, Corpus]()
        regimes = [members for flag in (True, False) if len(members := np.flatnonzero(corpus.confounded == flag))]
        self.regimes = [_folds(corpus, members, most_steps, rng) for members in regimes]
        # By size alone the log would drown the trial, which is all that says what actions do.
        sizes = np.array([corpus.repeats[members].sum() for members in regimes])
        self.weights = np.sqrt(sizes / sizes[-1])
        self.size = sizes[-1]

    def in_form(self, form: Form) -> Validator:
        """The folds stay, so that fits in all forms can be compared."""
        other = copy(self)
        other.corpus = self._coded[form.kind] = self._coded.get(form.kind) or self.corpus.in_form(form)
        return other

    def settle(self, tables: Tables, layout: Layout) -> Tables:
        """Take a few exact EM steps under a prior, in which what was memorised fades."""
        for step in range(_SETTLING_STEPS):
            counts = layout.zeros()
            for regime in self.regimes:
                rough = step < _SETTLING_STEPS - 1 and regime[0].steps > _MAX_STEPS / _FOLDS / 2
                for fold in [regime[step % _FOLDS]] if rough else regime:  # one large fold stands well for all
                    weights = fold.repeats * fold.weight * (_FOLDS if rough else 1)
                    forward_backward(tables, self.corpus.sequences, fold.episodes, weights, counts)
            tables = layout.believed(FIRST_PRIOR, layout.unpadded(counts))
        return tables

    def _counts(self, tables: Tables, layout: Layout) -> list[Tables]:
        parts = [layout.zeros() for _ in range(_FOLDS)]
        for regime in self.regimes:
            for fold, counts in zip(regime, parts, strict=True):
                forward_backward(tables, self.corpus.sequences, fold.episodes, fold.repeats * fold.weight, counts)
        return [layout.unpadded(part) for part in parts]

    def validate(self, tables: Tables, layout: Layout) -> Validated:
        """Choose the prior under which the trial, or the only regime, is likeliest."""
        views = self._counts(tables, layout)
        rests = [total(views[:at] + views[at + 1 :]) for at in range(_FOLDS)]

        def heldout(prior: Prior, regime: list[_Fold], most: int | None = None) -> Array:
            scores = []
            for fold, rest in zip(regime, rests, strict=True):
                refitted = layout.believed(prior, rest)
                each = forward_backward(
                    refitted, self.corpus.sequences, fold.episodes[:most], fold.repeats[:most], None
                )
                scores.append(np.repeat(each, fold.repeats[:most].astype(int)))
            return np.concatenate(scores)

        prior = max(PRIORS, key=lambda each: heldout(each, self.regimes[-1], _PRIOR_EPISODES).mean())
        return Validated(layout.form, total(views), prior, tuple(heldout(prior, regime) for regime in self.regimes))

    def score(self, fit: Validated) -> float:
        """The states were found with every fold in view, which flatters a fit by a few nats for each of them."""
        flattery = fit.states * (2 * len(fit.form.alphabet.actions) + fit.form.extra_chances / 2)
        return float(self.weights @ [each.mean() for each in fit.heldout] - flattery / self.size)

    def is_plausible(self, fit: Validated, best: Validated, slack: float = 0.01) -> bool:
        """Whether chance, and a share `slack` of the trial's score, could explain why `fit` scores below `best`."""
        gaps = [theirs - ours for ours, theirs in zip(fit.heldout, best.heldout, strict=True)]
        error = np.sqrt(self.weights**2 @ [gap.var() / max(1, len(gap) - 1) for gap in gaps])
        return bool(self.score(best) - self.score(fit) <= 2 * error + slack * abs(best.heldout[-1].mean()))


def _folds(corpus: Corpus, members: Array, most_steps: int, rng: Rng) -> list[_Fold]:
    everyone = rng.permutation(np.repeat(members, corpus.repeats[members].astype(int)))
    steps = np.diff(corpus.sequences.starts)[members].mean()
    sample = everyone[: max(_FOLDS, int(most_steps / steps))]
    folds = [np.unique(sample[first::_FOLDS], return_counts=True) for first in range(_FOLDS)]
    return [
        _Fold(episodes, repeats.astype(float), len(everyone) / len(sample), len(episodes) * steps)
        for episodes, repeats in folds
    ]
