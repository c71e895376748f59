"""Exact passes over all the data. Expected counts add up, so each worker sends back only its sums."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from rayca.core.types import Array
from rayca.core.workers import current, parallel_map
from rayca.methods.latent.model.corpus import Corpus
from rayca.methods.latent.model.kernels import Tables, forward_backward
from rayca.methods.latent.model.layout import Layout
from rayca.tabular.pomdp import Pomdp

_PART_ROWS = 8192


class Parts(Protocol):
    """Episodes in parts. A part is fetched by the worker that holds it."""

    def __len__(self) -> int: ...

    def __getitem__(self, at: int) -> tuple[Corpus, Array]:
        """Return a corpus, and the positions of the part's episodes in it."""


@dataclass(frozen=True, eq=False)
class Slices:
    """The parts of a corpus that is in memory."""

    corpus: Corpus

    def __len__(self) -> int:
        return min(64, -(-len(self.corpus.sequences.actions) // _PART_ROWS))

    def __getitem__(self, at: int) -> tuple[Corpus, Array]:
        count = len(self.corpus.repeats)
        return self.corpus, np.arange(at * count // len(self), (at + 1) * count // len(self))


def full_pass(parts: Parts, fits: Sequence[tuple[Layout, Tables]]) -> list[tuple[float, Tables]]:
    """Return the log-likelihood and the padded expected counts under each of several fits."""
    workers = min(current().count, len(parts))
    shares = parallel_map(
        partial(_share, fits), parts, [range(at, len(parts), workers) for at in range(workers)], compiled=True
    )
    return [
        (sum(score for score, _ in each), total([counts for _, counts in each])) for each in zip(*shares, strict=True)
    ]


def _share(fits: Sequence[tuple[Layout, Tables]], parts: Parts, held: range) -> list[tuple[float, Tables]]:
    found = []
    for layout, tables in fits:
        score, counts = 0.0, layout.zeros()
        tables = layout.padded(*layout.unpadded(tables))  # what came from another process is read-only, and unaligned
        for corpus, episodes in (parts[at] for at in held):
            repeats = corpus.repeats[episodes]
            score += float(forward_backward(tables, corpus.sequences, episodes, repeats, counts) @ repeats)
        found.append((score, counts))
    return found


def total(parts: Sequence[Tables]) -> Tables:
    return Tables(*(np.sum(tables, axis=0) for tables in zip(*parts, strict=True)))


def expected_counts(model: Pomdp, corpus: Corpus) -> tuple[float, Tables]:
    """Return the log-likelihood of a corpus and its expected counts, shaped like the model's tables."""
    layout = Layout(corpus.alphabet, len(model.initial))
    [(score, counts)] = full_pass(Slices(corpus), [(layout, layout.from_pomdp(model))])
    return score, layout.unpadded(counts)
