"""From the cells of one column to numbers, flags or labels."""

from __future__ import annotations

import re
from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd

from rayca.core.types import FLAG_PAIRS, Array, Label, as_label
from rayca.data.table import Table
from rayca.errors import InputError, quoted

FILL = "Fill the cell or remove that episode."
FILL_OR_DROP = "Fill the cell or remove that episode. --drop-incomplete leaves out all that have a gap here."

_FLAG_WORDS = {word: float(value) for pair in FLAG_PAIRS for value, word in enumerate(pair)}
_MISSING = {"NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "<NA>", "."}  # but Na is sodium
_GAP_WORDS = {*map(str.lower, _MISSING), "null", "none"}  # among numbers. An action may be called "none".
_PLAIN_DIGITS = {0x2212: "-"} | {ord(plain) + 0xFEE0: plain for plain in "0123456789+-."}  # from their wide forms
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)")
_MARKED_NUMBER = re.compile(r"[+-]?[0-9][0-9.,' \u00a0\u202f]*")


class Cells:
    """One column of one table. Text is parsed once for each distinct cell."""

    def __init__(self, table: Table, name: str, rows: Array | slice = slice(None)) -> None:
        self.table, self.name, roles = table, name, table.roles
        self.written = self.series = table.column(name, rows)
        self.typed = pd.api.types.is_numeric_dtype(self.series)
        meanings = table.value_labels.get(name, {})
        if name in (*roles.obs, *roles.action, *roles.reward, *roles.propensity):
            self._become(self._without(table.columns.missing_codes(name), meanings))
        if (
            meanings
            and name in (*roles.obs, *roles.action, *roles.domain)
            and self.series.dropna().isin(meanings).all()
        ):
            self._become(self.series.map(meanings))

    def _become(self, series: pd.Series) -> None:
        """Forget what was worked out from the cells as they were."""
        if series is not self.series:
            self.__dict__ = {"table": self.table, "name": self.name, "written": self.written, "series": series}
            self.typed = pd.api.types.is_numeric_dtype(series)

    def _without(self, codes: list[str], meanings: dict[object, str]) -> pd.Series:
        """Blank the cells that hold one of the user's codes for a missing value, as a number or as text."""
        if not codes:
            return self.series
        texts = {code.lower().translate(_PLAIN_DIGITS) for code in codes}
        texts |= {str(code).lower() for code, meaning in meanings.items() if meaning.lower() in texts}
        coded = np.isin(self.numbers, [float(text) for text in texts if _NUMBER.fullmatch(text)])
        if not self.typed:
            coded |= self._per_row([text in texts for text in self._texts], False)
        return self.series.mask(coded) if coded.any() else self.series

    def refuse(self, where: Array, problem: str, cure: str) -> NoReturn:
        """Stop at the first row of a mask. `{}` in the problem stands for the cell."""
        position = int(where.argmax())
        written = self.written.iloc[position]
        cell = "the empty cell" if pd.isna(written) is True or not str(written).strip() else quoted(written)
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
        return [_plain(str(cell).strip().lower()) for cell in self.factorised[1]]

    def _per_row(self, per_distinct: list[float] | list[bool], when_empty: float) -> Array:
        values = np.array([*per_distinct, when_empty])
        if values.dtype == bool and not values[:-1].any():  # as for most tests, and quicker than looking each row up
            return (self.factorised[0] < 0) & values[-1]
        return values[self.factorised[0]]

    def matching(self, pattern: re.Pattern[str]) -> Array:
        """Which cells are, in lower case and without a closing colon, such a text."""
        return self._per_row([bool(pattern.fullmatch(text.rstrip(":"))) for text in self._texts], False)

    @cached_property
    def empty(self) -> Array:
        """Which cells hold nothing, or say that their value is missing. `--missing ""` makes the likes of NA labels."""
        if self.typed:
            return self.series.isna().to_numpy()
        missing = {""} if self.table.columns.missing == "" else {"", *_MISSING}
        return self._per_row([str(cell).strip() in missing for cell in self.factorised[1]], True)

    @property
    def unrecorded(self) -> Array:
        return self.gaps if self.is_numeric and "none" not in ([] if self.typed else self._texts) else self.empty

    @cached_property
    def gaps(self) -> Array:
        """Which cells cannot be numbers, because they are empty or hold a word such as null."""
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
        """Return the numbers, which must be finite where `needed`. With `words`, yes, Y and true are 1."""
        values = self.numbers
        if words and not self.typed:
            flags = self._per_row([_FLAG_WORDS.get(text, np.nan) for text in self._texts], np.nan)
            values = np.where(np.isnan(values), flags, values)
        bad = needed & ~np.isfinite(values)
        if bad.any():
            if not self.gaps[bad.argmax()]:
                cure = cure.replace(FILL_OR_DROP, FILL)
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

    def labels(self) -> list[Label]:
        """Return the label of each distinct cell."""
        cells = self.factorised[1]
        if not self.typed and self.is_numeric:
            cells = [cell.translate(_PLAIN_DIGITS) if isinstance(cell, str) else cell for cell in cells]
        if self.table.decimal == ",":
            return [as_label(re.sub(r"^([+-]?\d+),(\d+)$", r"\1.\2", str(cell).strip())) for cell in cells]
        return [as_label(cell) for cell in cells]


def _plain(text: str) -> str:
    return text if text.isascii() else text.translate(_PLAIN_DIGITS)


def cells_of(table: Table) -> dict[str, Cells]:
    return {name: Cells(table, name) for name in table.roles.names}
