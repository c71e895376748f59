"""Unused columns that a sample's review let pass. All the rows give narrower intervals, so they must be asked again."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from rayca.core.types import Array
from rayca.data.design.allocation import left_out
from rayca.data.design.study_file import StudyFile

_GROUPS, _BY_CHANCE = 64, 0.05


class Suspect(NamedTuple):
    name: str
    cuts: Array | None  # between the groups of amounts or times. Labels are grouped by a hash.

    def groups(self, file: StudyFile) -> Array:
        cells = file.table.column(self.name, file.rows)
        if self.cuts is None:
            return (pd.util.hash_pandas_object(cells, index=False).to_numpy() % np.uint64(_GROUPS)).astype(np.int64)
        return np.searchsorted(self.cuts, _amounts(cells), "right")

    @staticmethod
    def means(groups: Array, values: Array) -> Array:
        """Return how far each group's mean lies from the mean of all."""
        return np.bincount(groups, values - values.mean(), _GROUPS) / np.bincount(groups, minlength=_GROUPS).clip(min=1)


def suspects(file: StudyFile) -> list[tuple[Suspect, Array]]:
    """Return those that go with the outcome of unconfounded single decisions, each with the group of every case."""
    if file.kind == "log" or not file.one_decision or file.has_chances or not np.ptp(rewards := file.episodes.rewards):
        return []
    found = []
    for name in left_out(file):
        cells, cuts = file.table.column(name, file.rows), None
        if (pd.api.types.is_numeric_dtype(cells) or cells.dtype.kind in "mM") and cells.notna().any():
            cuts = np.append(np.unique(np.nanquantile(_amounts(cells), np.linspace(0, 1, _GROUPS)[1:-1])), np.inf)
        groups = (suspect := Suspect(name, cuts)).groups(file)
        explained = (Suspect.means(groups, rewards)[groups] ** 2).sum() / rewards.var()
        if scipy.stats.chi2.sf(explained, max(len(np.unique(groups)) - 1, 1)) < _BY_CHANCE:
            found.append((suspect, groups))
    return found


def _amounts(cells: pd.Series) -> Array:
    numbers = pd.to_numeric(cells).where(cells.notna())
    return numbers.to_numpy(float, na_value=np.nan)
