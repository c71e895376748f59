"""Least squares on some numbers and on any number of labels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from rayca.core.types import Array

_ROWS_AT_ONCE = 2**14


class Projection:
    """Its terms are the columns of `numbers`, and then a flag for each code of each of `factors`."""

    def __init__(self, numbers: Array, factors: Sequence[Array]) -> None:
        self.numbers, self.flags = numbers, sparse.hstack([flags_of(codes) for codes in factors], format="csr")
        squares, mixed = np.zeros((numbers.shape[1],) * 2), np.zeros((self.flags.shape[1], numbers.shape[1]))
        for first in range(0, len(numbers), _ROWS_AT_ONCE):
            block = numbers[first : first + _ROWS_AT_ONCE].astype(float)
            squares += block.T @ block
            mixed += self.flags[first : first + _ROWS_AT_ONCE].T @ block
        gram = np.block([[squares, mixed.T], [mixed, (self.flags.T @ self.flags).toarray()]])
        self._inverse, self.rank = linalg.pinvh(gram, rtol=max(1e-10, np.finfo(numbers.dtype).eps), return_rank=True)

    def totals(self, values: Array) -> Array:
        """Return each term's sum of products with the values."""
        return np.concatenate([self.numbers.T @ values.astype(self.numbers.dtype), self.flags.T @ values])

    def coefficients(self, totals: Array) -> Array:
        return self._inverse @ totals

    def with_totals(self, totals: Array) -> Array:
        """Return the smallest values that have these totals."""
        slopes, levels = np.split(self.coefficients(totals), [self.numbers.shape[1]])
        with np.errstate(invalid="ignore"):  # on some processors, BLAS now and then sets that flag on finite numbers
            return self.numbers @ slopes.astype(self.numbers.dtype) + self.flags @ levels

    def residuals(self, values: Array) -> Array:
        return values - self.with_totals(self.totals(values))


def flags_of(codes: Array) -> sparse.csr_array:
    """Return a column for each whole number up to the greatest code."""
    return sparse.csr_array((np.ones(len(codes)), codes.astype(np.int64), np.arange(len(codes) + 1)))
