"""From the cells of one column to numbers, flags, times or labels."""

from __future__ import annotations

import re
from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd

from rayca.core.types import Array, Label, as_label
from rayca.data.table import Table
from rayca.errors import InputError, quoted

_FLAG_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_GAP_WORDS = {"na", "n/a", "#n/a", "nan", "<na>", "null", "none"}
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)")
_MARKED_NUMBER = re.compile(r"[+-]?[0-9][0-9.,' \u00a0\u202f]*")


class Cells:
    """One column of one table. Text is parsed once for each distinct cell."""

    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name, self.series = table, name, table.frame[name]
        self.typed = pd.api.types.is_numeric_dtype(self.series)

    def refuse(self, where: Array, problem: str, cure: str) -> NoReturn:
        """Stop at the first row of a mask. `{}` in the problem stands for the cell."""
        position = int(where.argmax())
        cell = "the empty cell" if self.empty[position] else quoted(self.series.iloc[position])
        raise InputError(f"{self.table.where(position, self.name)}: {problem.replace('{}', cell, 1)}.\n{cure}")

    def require(self, bad: Array, problem: str, cure: str) -> None:
        if bad.any():
            self.refuse(bad, problem, cure)

    @cached_property
    def factorised(self) -> tuple[Array, list[object]]:
        """A code for each row, -1 where it is empty, and the distinct cells."""
        try:
            codes, distinct = pd.factorize(self.series)
        except (TypeError, NotImplementedError):
            raise InputError(
                f"{self.table.file}, column {quoted(self.name)}: its cells are lists or records.\n"
                "Give each value a column of its own."
            ) from None
        narrowest = np.min_scalar_type(-len(distinct) - 1)  # signed, for the -1; a few labels then cost a byte a row
        return codes.astype(narrowest), distinct.astype(object).tolist()

    @cached_property
    def _texts(self) -> list[str]:
        return [str(cell).strip().lower().replace("\u2212", "-") for cell in self.factorised[1]]

    def _per_row(self, per_distinct: list[float] | list[bool], when_empty: float) -> Array:
        return np.array([*per_distinct, when_empty])[self.factorised[0]]

    @cached_property
    def empty(self) -> Array:
        return self.series.isna().to_numpy() if self.typed else self._per_row([not text for text in self._texts], True)

    @cached_property
    def gaps(self) -> Array:
        """Which cells are empty, or hold a word such as NA."""
        if self.typed:
            return self.empty
        return self.empty | self._per_row([text in _GAP_WORDS for text in self._texts], True)

    @cached_property
    def numbers(self) -> Array:
        """Each cell's number, or NaN where it is not one."""
        if self.typed:
            return self.series.to_numpy(dtype=float, na_value=np.nan)
        return self._per_row([self._number(text) for text in self._texts], np.nan)

    def _number(self, text: str) -> float:
        if self.table.decimal == ",":
            if re.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}", text):
                return np.nan  # beside decimal commas, 1.234 may well be a thousand
            text = text.replace(",", ".")
        return float(text) if _NUMBER.fullmatch(text) else np.nan

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the column holds measurements, though perhaps with faults, and not labels."""
        if self.typed:
            return not pd.api.types.is_bool_dtype(self.series)
        texts = [text for text in self._texts if text and text not in _GAP_WORDS]
        if any(re.fullmatch(r"0\d+", text) for text in texts) and len(texts) < 100:
            return False
        numeric = sum(bool(_NUMBER.fullmatch(text) or _MARKED_NUMBER.fullmatch(text)) for text in texts)
        return numeric == len(texts) or numeric > max(32, len(texts) / 2)

    def finite(self, needed: Array, cure: str, *, words: bool = False) -> Array:
        """Return the numbers, which must be finite where `needed`. With `words`, yes and true are 1."""
        values = self.numbers
        if words and not self.typed:
            flags = self._per_row([_FLAG_WORDS.get(text, np.nan) for text in self._texts], np.nan)
            values = np.where(np.isnan(values), flags, values)
        bad = needed & ~np.isfinite(values)
        if bad.any():
            if _MARKED_NUMBER.fullmatch(str(self.series.iloc[int(bad.argmax())]).strip()):
                cure = "Remove thousands separators, and pass --decimal , if a comma is the decimal mark."
            self.refuse(bad, "{} is not a finite number" if np.isinf(values[bad][0]) else "{} is not a number", cure)
        self.require(needed & (np.abs(values) > 1e30), "{} is too large to be a measurement", cure)
        return values

    def flags(self) -> Array:
        if self.series.dtype == bool:
            return self.series.to_numpy()
        cure = "Write true or false, or 1 or 0."
        values = self.finite(~self.gaps, cure, words=True)
        self.require(~self.gaps & (values != 0) & (values != 1), "{} is neither true nor false", cure)
        return values == 1

    def times(self) -> Array:
        """Return values that sort in the order of time."""
        cure = "Write times as numbers, or as ISO timestamps such as 2024-01-31 13:00:00."
        self.require(self.gaps, "{} is not a time", cure)
        if pd.api.types.is_integer_dtype(self.series):
            return self.series.to_numpy(dtype=np.int64)
        if pd.api.types.is_timedelta64_dtype(self.series):
            return self.series.dt.total_seconds().to_numpy()
        if self.typed or np.isfinite(self.numbers[0]):
            return self.finite(~self.gaps, cure)
        codes, distinct = self.factorised
        stamps = pd.to_datetime([str(cell).strip() for cell in distinct], format="ISO8601", utc=True, errors="coerce")
        self.require(stamps.isna()[codes], "{} is not a time", cure)
        return np.unique(stamps.tz_localize(None).to_numpy(), return_inverse=True)[1][codes]

    def labels(self) -> list[Label]:
        """Return the label of each distinct cell."""
        cells = self.factorised[1]
        if self.table.decimal == ",":
            return [as_label(re.sub(r"^([+-]?\d+),(\d+)$", r"\1.\2", str(cell).strip())) for cell in cells]
        return [as_label(cell) for cell in cells]
