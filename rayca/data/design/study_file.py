"""One file of a study, as the tests of its design see it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from rayca.core.types import Array, Episodes
from rayca.data.cells import Cells
from rayca.data.design.association import Adjusted, Variable
from rayca.data.table import Table
from rayca.data.timeline import Timeline
from rayca.data.times import as_dates
from rayca.data.unused import NAMES_AN_ID, words

Kind = Literal["log", "unconfounded", "trial", "measurement"]
"""A measurement is a trial that `assess` weighs by its chances alone."""

_PARSED = 1000  # cells, which show whether a column of text holds numbers or dates


@dataclass(frozen=True, eq=False)
class StudyFile:
    table: Table
    timeline: Timeline
    episodes: Episodes
    kind: Kind

    @property
    def name(self) -> str:
        return self.table.file

    @cached_property
    def one_decision(self) -> bool:
        return bool(self.episodes.lengths.max() == 1)

    @cached_property
    def has_chances(self) -> bool:
        """A column of 0.5 says what was meant to happen, and explains no pattern in what did."""
        return self.episodes.chances_vary

    @cached_property
    def unused(self) -> list[str]:
        """The columns that no role takes, and that the user has not dismissed."""
        used = self.table.roles.names
        return [name for name in self.table.names if name not in used and not self.table.columns.ignores(name)]

    @cached_property
    def rows(self) -> Array:
        """The position in the table of each decision."""
        return np.arange(len(self.table.frame))[self.timeline.decisions]

    def cells(self, name: str, steps: Array | slice = slice(None)) -> Cells:
        return Cells(self.table, name, self.rows[steps])

    def codes(self, name: str, steps: Array | slice = slice(None)) -> Array:
        """Number a column's different cells in their own order, with -1 for an empty one."""
        cells = self.table.column(name, self.rows[steps])
        return pd.factorize(cells.astype(str) if cells.dtype == object else cells, sort=True)[0]

    def variable(self, name: str, steps: Array) -> Variable:
        """Return any column, at some decisions, as numbers, times or labels."""
        cells = self.table.column(name, self.rows[steps])
        if pd.api.types.is_datetime64_any_dtype(cells) or pd.api.types.is_timedelta64_dtype(cells):
            return Variable(cells.rank().to_numpy(float, na_value=np.nan), "time")
        if pd.api.types.is_numeric_dtype(cells):
            return _of_numbers(name, cells.to_numpy(float, na_value=np.nan))
        first = cells.dropna().iloc[:_PARSED].astype(str)
        if len(first) and _as_numbers(first, self.table.decimal).notna().mean() > 0.9:
            return _of_numbers(name, _as_numbers(cells, self.table.decimal).to_numpy(float, na_value=np.nan))
        codes, distinct = pd.factorize(cells.astype(str).where(cells.notna()))
        if (dates := as_dates([text.strip() for text in distinct], self.table.columns.time_format)) is not None:
            return Variable(np.append(dates, np.nan)[codes], "time")
        return Variable(np.where(codes < 0, np.nan, codes), "labels")

    @cached_property
    def at_every_step(self) -> Adjusted:
        return Adjusted(self.episodes, first_only=self.one_decision)

    @cached_property
    def at_first_steps(self) -> Adjusted:
        """Nothing was done before a first decision, so no earlier action can explain what follows it."""
        return self.at_every_step if self.one_decision else Adjusted(self.episodes, first_only=True)


def _as_numbers(cells: pd.Series, decimal: str | None) -> pd.Series:
    """What comes before the first number's digits, such as a currency's sign or an id's letter, is left out."""
    texts = cells.astype(str).str.strip()
    texts = texts.str.removeprefix(re.split(r"[+-]?[0-9.]", str(cells.dropna().iloc[0]).strip())[0])
    return pd.to_numeric(texts.str.replace(",", "." if decimal == "," else ""), errors="coerce")


def _of_numbers(name: str, values: Array) -> Variable:
    """Whole numbers that never repeat are an id if they are called so, or lie close together."""
    values = np.where(np.isfinite(values), values, np.nan)
    never_repeat = not np.isnan(values).any() and not (values % 1).any() and len(np.unique(values)) == len(values)
    is_id = NAMES_AN_ID.fullmatch(words(name)) or (never_repeat and np.ptp(values) < 2 * len(values))
    timed = re.fullmatch(r"day|week|month|year|date|time|timestamp", words(name))
    return Variable(values, "time" if timed else "order" if is_id and never_repeat else "numbers")
