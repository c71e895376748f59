"""The recorded columns as standardised numbers, with nothing binned."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array, Column

_MOST_LABELS = 50  # of one column; the rarer ones share the baseline


@dataclass(frozen=True, eq=False)
class Covariates:
    """A feature is a column's number, or says whether the column has one label, or whether it is missing."""

    columns: Array
    labels: Array  # the label's position, NUMBER or MISSING
    centre: Array
    scale: Array
    NUMBER, MISSING = -2, -3
    FARTHEST = 5.0  # standard deviations: beyond that one odd cell would steer a line

    @classmethod
    def of(cls, columns: tuple[Column, ...], rows: Array) -> Covariates:
        features = []
        for at, (column, values) in enumerate(zip(columns, rows.T, strict=True)):
            known = values[~np.isnan(values)]
            if column.labels is None:
                features += [(at, cls.NUMBER, known.mean(), known.std())] if len(known) and np.ptp(known) else []
                shares = {}
            else:
                counts = np.bincount(known[known >= 0].astype(int), minlength=1)
                common = np.argsort(-counts, kind="stable")[: 1 if len(counts) == 2 else _MOST_LABELS]
                shares = {label: counts[label] / len(values) for label in common}
            shares[cls.MISSING] = 1 - len(known) / len(values)
            # Every flag has the scale of an even one, so that a rare label is not taken for a large effect.
            features += [(at, label, share, 0.5) for label, share in shares.items() if 0 < share < 1]
        source, labels, centre, scale = np.reshape(features, (-1, 4)).T
        return cls(source.astype(int), labels.astype(int), centre, scale)

    def __call__(self, rows: Array) -> Array:
        """Return the features, shape (N, features). A missing number stands at its column's mean."""
        values = rows[:, self.columns]
        if (flags := self.labels != self.NUMBER).any():
            cells, labels = values[:, flags], self.labels[flags]
            values[:, flags] = np.where(labels == self.MISSING, np.isnan(cells), cells == labels)
        values -= self.centre
        values /= self.scale
        values[np.isnan(values)] = 0
        return values.clip(-self.FARTHEST, self.FARTHEST, out=values).astype(np.float32)
