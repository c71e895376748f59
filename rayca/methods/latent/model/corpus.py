"""Episodes in the form that the latent fitters take."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rayca.core.types import Array, Episodes, Rng, ragged_range
from rayca.methods.latent.model.forms import Form
from rayca.methods.latent.model.kernels import Sequences
from rayca.tabular.alphabet import Alphabet

_MIXER = np.uint64(0xD6E8FEB86659FD93)


@dataclass(frozen=True, eq=False)
class Corpus:
    """Episodes as symbols, with equal episodes held once, in an order that depends on content alone."""

    form: Form
    sequences: Sequences
    repeats: Array
    confounded: Array

    @classmethod
    def of(cls, episodes: Episodes, alphabet: Alphabet) -> Corpus:
        symbols, unconfounded = alphabet.episode_symbols(episodes), len(alphabet.actions)
        actions, choices = np.full((2, len(symbols)), unconfounded, dtype=np.int32)
        actions[episodes.row_of_step] = alphabet.action_indices(episodes.actions)
        np.copyto(choices, actions, where=np.repeat(episodes.confounded, episodes.lengths + 1))
        _, kept, repeats = np.unique(
            _hashes(episodes, [*symbols.T, actions, choices]), return_index=True, return_counts=True
        )
        sizes = episodes.lengths[kept] + 1
        rows = ragged_range(episodes.first_rows[kept], sizes)
        sequences = Sequences(
            np.concatenate([[0], np.cumsum(sizes)]), symbols.take(rows, axis=0), actions.take(rows), choices.take(rows)
        )
        return cls(Form(alphabet), sequences, repeats.astype(float), episodes.confounded[kept])

    @property
    def alphabet(self) -> Alphabet:
        return self.form.alphabet

    def in_form(self, form: Form) -> Corpus:
        """It must be in the alphabet's own symbols so far."""
        return replace(self, form=form, sequences=form.coded(self.sequences))

    def minibatches(self, *, episodes: int = 1, steps: int = 0) -> Minibatches:
        """Return draws of at least that many episodes and steps from each regime."""
        return Minibatches(self, episodes, steps)


def _hashes(episodes: Episodes, columns: list[Array]) -> Array:
    """Return a 64-bit hash of each episode's rows. Among ten million, two collide with a chance of 3 in a million."""
    mixed = ragged_range(np.ones(len(episodes), dtype=np.int64), episodes.lengths + 1).view(np.uint64)
    for column in columns:
        mixed *= _MIXER
        mixed += column.astype(np.uint64)
    for _ in range(2):
        mixed ^= mixed >> np.uint64(32)
        mixed *= _MIXER
    return np.add.reduceat(mixed ^ (mixed >> np.uint64(32)), episodes.first_rows)


class Minibatches:
    """Draws from the log and from the trial, with weights that add up to the size of each.

    A tiny trial is thus in every minibatch, at its true weight.
    """

    def __init__(self, corpus: Corpus, episodes: int, steps: int) -> None:
        regimes = np.flatnonzero(corpus.confounded), np.flatnonzero(~corpus.confounded)
        self.regimes = [_Regime(corpus, members, episodes, steps) for members in regimes if len(members)]
        self.whole = all(regime.whole for regime in self.regimes)
        self.size = sum(min(regime.size, len(regime.members)) for regime in self.regimes)

    def draw(self, rng: Rng, count: int = 1) -> tuple[Array, Array]:
        """Return positions in the corpus and their weights, each with a row for each of `count` minibatches."""
        episodes, weights = zip(*(regime.draw(rng, count) for regime in self.regimes), strict=True)
        return np.hstack(episodes), np.hstack(weights)


class _Regime:
    def __init__(self, corpus: Corpus, members: Array, episodes: int, steps: int) -> None:
        self.members, self.repeats = members, corpus.repeats[members]
        self.cumulative = np.cumsum(self.repeats)
        mean_steps = np.diff(corpus.sequences.starts)[members].mean() - 1
        self.size = max(episodes, int(np.ceil(steps / mean_steps)))
        self.whole = len(members) <= self.size

    def draw(self, rng: Rng, count: int) -> tuple[Array, Array]:
        if self.whole:
            return np.tile(self.members, (count, 1)), np.tile(self.repeats, (count, 1))
        total = self.cumulative[-1]
        picked = np.searchsorted(self.cumulative, rng.random((count, self.size)) * total)
        return self.members[picked], np.full(picked.shape, total / self.size)
