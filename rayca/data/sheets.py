"""The table of a workbook, and the sheets beside it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pandas as pd

from rayca.data.columns import Columns, plain
from rayca.data.delimited import HEADER_WITHIN, header_row, rows_of_units, units_note
from rayca.errors import InputError, choices, quoted

_FEW_ROWS = 10  # a sheet with no more may be anything, such as a note or a summary


def read_sheet(path: Path, file: str, columns: Columns, engine: str) -> tuple[pd.DataFrame, int, list[str], list[str]]:
    """Return the cells, their first row's number, the names of the other sheets, and any notes."""
    with path.open("rb") as stream, pd.ExcelFile(stream, engine=engine) as book:
        names = [str(name) for name in book.sheet_names]
        wanted = [name for name in names if columns.sheet is None or plain(name) == plain(columns.sheet)]
        if not wanted:
            raise InputError(
                f"{file}: there is no sheet {quoted(columns.sheet)}.\n{choices(str(columns.sheet), names)}"
            )
        options: dict[str, Any] = {"header": None, "dtype": object, "keep_default_na": False, "na_values": [""]}
        cells, others = pd.read_excel(book, wanted[0], **options), [name for name in names if name != wanted[0]]
        if cells.empty:
            raise InputError(f"{file}: the sheet {quoted(wanted[0])} is empty.\nName another with --sheet.")
        unread = {
            name: pd.read_excel(book, name, nrows=len(cells) + HEADER_WITHIN, **options).dropna(how="all")
            for name in others
            if columns.sheet is None and not columns.ignores(name)
        }
    header = header_row(_first_rows(cells), columns)
    under = rows_of_units(
        file, cells.iloc[header:].head(HEADER_WITHIN).fillna("").astype(str).to_numpy().tolist(), columns
    )
    frame = cells.iloc[header + 1 + under :].set_axis(list(cells.iloc[header].fillna("")), axis=1)
    for name, other in unread.items():
        if _holds_cases(other, frame):
            raise InputError(
                f"{file}: the sheet {quoted(name)} holds a table too, and only {quoted(wanted[0])} would be read.\n"
                f"Put all the cases and their columns on one sheet. If the other does not matter, pass --ignore "
                f"{quoted(name)}, or choose one with --sheet."
            )
    notes = [f"{file}: the sheet {quoted(name)} is not read." for name, other in unread.items() if len(other)]
    return frame.infer_objects(), header + under + 2, others, [*notes, *units_note(file, under)]


def _first_rows(cells: pd.DataFrame) -> list[list[str]]:
    return [[str(cell) for cell in row.dropna()] for _, row in cells.head(HEADER_WITHIN).iterrows()]


def _holds_cases(other: pd.DataFrame, read: pd.DataFrame) -> bool:
    """More rows have the same header. More columns, or rows with no header, take about as many rows."""
    header = {plain(str(name)) for name in read.columns} - {""}
    alike = any(len(header & set(map(plain, row))) >= max(2, len(header) / 2) for row in _first_rows(other))
    long = len(other) > max(_FEW_ROWS, len(read) / 2, 2 * len(header))
    return (alike and len(other) > 1) or long
