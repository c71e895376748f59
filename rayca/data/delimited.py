"""Delimited text: finding its separator, header and decimal mark, and reading its cells."""

from __future__ import annotations

import csv
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from rayca.data.columns import Columns, find_roles
from rayca.errors import InputError

HEADER_WITHIN = 30
_TEXT = pd.ArrowDtype(pa.string())  # twice as fast to read as str
_SEPARATORS = ("\t", ";", ",", "|", " ")
_MOST_UNITS = 3
_NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?")
_NO_UNIT = re.compile(r"na|nan|n/a|null|none|missing|\.|\?|#.+[!?A]", re.IGNORECASE)


def read_delimited(
    path: Path, file: str, lines: list[str], columns: Columns, **opening: Any
) -> tuple[pd.DataFrame, int, str | None, tuple[str, ...]]:
    """Return the cells, their first row's number, the decimal mark and any notes. `lines` are the file's first."""
    separator, rows, header = _layout(lines, columns)
    names = [cell.strip() for cell in rows[header]]
    header += (under := rows_of_units(file, rows[header:], columns))
    unheaded = _has_row_names(rows[header + 1 :], lines[header + 1 :], len(names))
    names = [""] * unheaded + names
    roles = find_roles(columns, names, file)
    sample = {name: [row[at] for row in rows[header + 1 :] if at < len(row)] for at, name in enumerate(names)}
    decimal = columns.decimal or _decimal_mark(separator, [cell for name in roles.names for cell in sample[name]])
    width = max(len(row) for row in rows[header:] if not any(row[len(names) :]))
    for number, row in enumerate(rows[header:], header + 1):
        if len(row) > width:
            raise too_wide(file, number, len(row), len(names))
    spaced = separator == " " or any(f"{separator} " in line or line.startswith(" ") for line in lines)

    def read(as_text: list[str]) -> pd.DataFrame:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                path,
                sep=separator,
                decimal=decimal or ".",
                skiprows=header + 1,
                names=range(width),
                index_col=False,
                dtype={at: _TEXT for at, name in enumerate(names) if name in as_text},
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=spaced,
                skip_blank_lines=False,
                **opening,
            )
        return frame.iloc[:, : len(names)].set_axis(names, axis=1)

    # Keys and labels stay text, so that 1.10 and 007 are not retyped.
    labelled = [*roles.episode, *roles.domain, *(n for n in roles.action + roles.obs if len(set(sample[n])) < 100)]
    labelled += [*roles.cluster, *(name for name in names if columns.keeps_all and name not in roles.obs)]
    frame = read(labelled)
    # pandas types a large file piece by piece. A column whose pieces disagree is read again, as it was written.
    mixed = [
        name
        for name in roles.names
        if frame[name].dtype == object and pd.api.types.infer_dtype(frame[name]) != "boolean"
    ]
    note = f"{file}: each row has one more cell than the header. The first is taken for a row name, as R writes them."
    return read(labelled + mixed) if mixed else frame, header + 2, decimal, (note,) * unheaded + units_note(file, under)


def _has_row_names(rows: list[list[str]], lines: list[str], width: int) -> bool:
    """R's row names never repeat, and are whole numbers or in quotes."""
    rows = [row for row in rows if row]
    if len(rows) < 2 or any(len(row) != width + 1 for row in rows) or not any(row[-1] for row in rows):
        return False
    names = {row[0] for row in rows}
    return len(names) == len(rows) and (lines[0].startswith('"') or all(map(str.isdigit, names)))


def too_wide(file: str, row: int, cells: int, expected: int) -> InputError:
    return InputError(
        f"{file}, row {row}: it has {cells} cells, and the header has {expected}.\n"
        "Put quotes around a cell that holds the separator."
    )


def _layout(lines: list[str], columns: Columns) -> tuple[str, list[list[str]], int]:
    """Return the separator, the sample's rows and the position of the header among them."""
    candidates = []
    for separator in _SEPARATORS:
        rows = list(csv.reader(lines[:HEADER_WITHIN], delimiter=separator, skipinitialspace=True))
        header = header_row(rows, columns)
        widths = [len(row) for row in rows[header:] if any(row)] or [0]
        regular = widths[0] > 1 and widths.count(widths[0]) > len(widths) / 2
        candidates.append((columns.is_header(rows[header]), regular, separator != " ", widths[0], separator, header))
    *_, separator, header = max(candidates)
    return separator, list(csv.reader(lines, delimiter=separator, skipinitialspace=True)), header


def header_row(rows: Sequence[Sequence[str]], columns: Columns) -> int:
    """The header is the first row that names an action or, failing that, the first as wide as most."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = Counter(count for count in filled if count).most_common(1)
    wide = [at for at, count in enumerate(filled) if usual and count >= usual[0][0]] or [0]
    naming = [at for at, row in enumerate(rows) if columns.is_header(row)]
    return ([at for at in naming if at in wide] or naming or wide)[0]


def rows_of_units(file: str, rows: Sequence[Sequence[str]], columns: Columns) -> int:
    """Count the rows under the header that describe its columns of numbers, as "degC" does. `rows` begin with it."""
    if rows[0][1:] and not columns.is_header(rows[0]) and _is_data(rows[0]):
        raise InputError(
            f"{file}: the first row holds numbers, so there is no header.\nAdd a row that names the columns."
        )
    body = [row for row in rows[1 + _MOST_UNITS : HEADER_WITHIN] if len(row) == len(rows[0])]
    numeric = [at for at, cells in enumerate(zip(*body, strict=True)) if sum(map(_is_number, cells)) > len(cells) / 2]
    for count, row in enumerate(rows[1 : 1 + _MOST_UNITS]):
        cells = [row[at].strip() for at in numeric if at < len(row)]
        words = [cell for cell in cells if cell and not _NO_UNIT.fullmatch(cell)]
        if any(map(_is_number, cells)) or len(words) < 2:
            return count
    return min(_MOST_UNITS, len(rows) - 1)


def units_note(file: str, count: int) -> tuple[str, ...]:
    rows = f"{count} rows under the header are" if count > 1 else "row under the header is"
    return (f"{file}: the {rows} taken for units or descriptions, and skipped.",) * bool(count)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _is_data(row: Sequence[str]) -> bool:
    return any(map(_is_number, row)) and all(re.match(r"\s*([+-]?\.?\d|$)", cell) for cell in row)


def _decimal_mark(separator: str, cells: Sequence[str]) -> str | None:
    """A comma counts as the decimal mark only where some cell, unlike 1,234, can mean nothing else."""
    certain = re.compile(r"[+-]?(0,\d+|\d{4,},\d+|\d+,(\d{1,2}|\d{4,}))([eE][+-]?\d+)?")
    return "," if separator != "," and any(certain.fullmatch(cell.strip()) for cell in cells) else None
