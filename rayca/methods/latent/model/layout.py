"""Between a model's tables and the padded ones that the kernels take."""

import numpy as np

from rayca.core.types import Array, Rng
from rayca.methods.latent.model.forms import Form
from rayca.methods.latent.model.kernels import Tables
from rayca.methods.latent.model.priors import Prior
from rayca.methods.latent.model.simd import LANES
from rayca.methods.latent.model.stepwise import FLOOR, Shape, maximise
from rayca.tabular.pomdp import Pomdp


class Layout:
    def __init__(self, form: Form, states: int) -> None:
        self.form, self.states, self.shape = form, states, Shape(states, form.offsets)
        self.width = width = -(-states // LANES) * LANES
        actions = len(form.alphabet.actions)
        self.sizes = (1, width), (actions * width, width), (form.offsets[-1] + 1, width), (actions + 1, width)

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
        rows = max(self.form.channels(counts.emission), key=lambda each: each.shape[1])
        rows[:, np.resize(rng.permutation(rows.shape[1]), self.states), np.arange(self.states)] += 300
        return self.maximised(counts)

    def believed(self, prior: Prior, unpadded: Tables) -> Tables:
        return self.from_counts(prior.added_to(unpadded, self.form))

    def from_pomdp(self, model: Pomdp) -> Tables:
        return self.padded(model.initial, model.transition, model.emission, model.logging)

    def to_pomdp(self, tables: Tables, horizon: int) -> Pomdp:
        return self.form.pomdp(self.unpadded(tables), horizon)


def _aligned(size: tuple[int, int], dtype: type) -> Array:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    flat: Array = np.zeros(size[0] * size[1] + LANES, dtype)
    skip = -flat.ctypes.data % 64 // flat.itemsize
    return flat[skip : skip + size[0] * size[1]].reshape(size)
