"""Exact passes over all the data. Expected counts add up, so each worker sends back only its sums."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from rayca.core.types import Array
from rayca.core.workers import Result, current, parallel_map
from rayca.methods.latent.model.corpus import Corpus
from rayca.methods.latent.model.kernels import Tables, forward_backward
from rayca.methods.latent.model.layout import Layout
from rayca.tabular.pomdp import Pomdp

_PART_ROWS = 8192


class Parts(Protocol):
    def map(self, function: Callable[[Corpus, Array], Result]) -> Iterable[Result]:
        """Call the function on each part: a corpus, and the positions of the part's episodes in it."""


@dataclass(frozen=True, eq=False)
class Slices:
    """The parts of a corpus that is in memory."""

    corpus: Corpus

    def map(self, function: Callable[[Corpus, Array], Result]) -> Iterable[Result]:
        count = min(current().count, -(-len(self.corpus.sequences.actions) // _PART_ROWS))
        shares = np.array_split(np.arange(len(self.corpus.repeats)), count)
        return parallel_map(function, self.corpus, shares, compiled=True)


def full_pass(parts: Parts, fits: Sequence[tuple[Layout, Tables]]) -> list[tuple[float, Tables]]:
    """Return the log-likelihood and the padded expected counts under each of several fits."""
    found = [(0.0, layout.zeros()) for layout, _ in fits]
    for share in parts.map(partial(_share, fits)):
        found = [(ours[0] + its[0], total([ours[1], its[1]])) for ours, its in zip(found, share, strict=True)]
    return found


def _share(fits: Sequence[tuple[Layout, Tables]], corpus: Corpus, episodes: Array) -> list[tuple[float, Tables]]:
    found, repeats = [], corpus.repeats[episodes]
    coded = {form: form.coded(corpus.sequences) for form in {layout.form for layout, _ in fits}}
    for layout, tables in fits:
        tables = layout.padded(*layout.unpadded(tables))  # what came from another process is read-only, and unaligned
        counts, sequences = layout.zeros(), coded[layout.form]
        found.append((float(forward_backward(tables, sequences, episodes, repeats, counts) @ repeats), counts))
    return found


def total(parts: Sequence[Tables]) -> Tables:
    return Tables(*(np.sum(tables, axis=0) for tables in zip(*parts, strict=True)))


def expected_counts(model: Pomdp, corpus: Corpus) -> tuple[float, Tables]:
    """Return the log-likelihood of a corpus and its expected counts, shaped like the model's tables."""
    layout = Layout(corpus.form, len(model.initial))
    [(score, counts)] = full_pass(Slices(corpus), [(layout, layout.from_pomdp(model))])
    return score, layout.unpadded(counts)
