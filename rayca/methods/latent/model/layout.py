"""Between a model's tables and the padded ones that the kernels take."""

import numpy as np

from rayca.core.types import Array, Rng
from rayca.methods.latent.model.kernels import Tables
from rayca.methods.latent.model.simd import LANES
from rayca.methods.latent.model.stepwise import FLOOR, Shape, maximise
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.pomdp import Pomdp


class Layout:
    def __init__(self, alphabet: Alphabet, states: int) -> None:
        self.alphabet, self.states, self.shape = alphabet, states, Shape(states, alphabet.offsets)
        self.width = width = -(-states // LANES) * LANES
        actions = len(alphabet.actions)
        self.sizes = (1, width), (actions * width, width), (alphabet.missing + 1, width), (actions + 1, width)

    def zeros(self, dtype: type = np.float64) -> Tables:
        return Tables(*(_aligned(size, dtype) for size in self.sizes))

    def unpadded(self, tables: Tables) -> Tables:
        """Return views shaped like the tables of a `Pomdp`."""
        real = slice(self.states)
        transition = tables.transition.reshape(-1, self.width, self.width)[:, real, real]
        return Tables(tables.initial[0, real], transition, tables.emission[:-1, real], tables.logging[:-1, real])

    def padded(self, *tables: Array | float) -> Tables:
        padded = self.zeros(np.float32)
        for view, table in zip(self.unpadded(padded), tables, strict=True):
            np.maximum(table, FLOOR, out=view, casting="same_kind")
        padded.emission[-1, : self.states] = padded.logging[-1, : self.states] = 1
        return padded

    def maximised(self, counts: Tables) -> Tables:
        tables = self.padded(0.0, 0.0, 0.0, 0.0)
        maximise(counts, tables, self.shape)
        return tables

    def from_counts(self, unpadded: Tables) -> Tables:
        counts = self.zeros()
        for view, table in zip(self.unpadded(counts), unpadded, strict=True):
            view[...] = table
        return self.maximised(counts)

    def random(self, rng: Rng) -> Tables:
        return self.maximised(Tables(*(rng.gamma(2.0, size=size) for size in self.sizes)))

    def anchored(self, rng: Rng) -> Tables:
        """Return random tables in which each state leans towards one value of the channel with the most values."""
        counts = Tables(*(rng.gamma(2.0, size=size) for size in self.sizes))
        rows = counts.emission[self.alphabet.rows(int(np.diff(self.alphabet.offsets).argmax()))]
        rows[np.resize(rng.permutation(len(rows)), self.states), np.arange(self.states)] += 300
        return self.maximised(counts)

    def from_pomdp(self, model: Pomdp) -> Tables:
        return self.padded(model.initial, model.transition, model.emission, model.logging)

    def to_pomdp(self, tables: Tables, horizon: int) -> Pomdp:
        return normalised(self.alphabet, self.unpadded(tables), horizon)


def normalised(alphabet: Alphabet, counts: Tables, horizon: int) -> Pomdp:
    """Return the model whose probabilities are proportional to unpadded counts."""
    initial, transition, emission, logging = (table + np.float64(1e-12) for table in counts)
    per_channel = np.repeat(np.add.reduceat(emission, alphabet.offsets[:-1]), np.diff(alphabet.offsets), axis=0)
    return Pomdp(
        alphabet,
        initial / initial.sum(),
        transition / transition.sum(axis=2, keepdims=True),
        emission / per_channel,
        logging / logging.sum(axis=0),
        horizon,
    )


def _aligned(size: tuple[int, int], dtype: type) -> Array:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    flat: Array = np.zeros(size[0] * size[1] + LANES, dtype)
    skip = -flat.ctypes.data % 64 // flat.itemsize
    return flat[skip : skip + size[0] * size[1]].reshape(size)
