"""From a file or DataFrame to the cells of the columns that are needed."""

from __future__ import annotations

import csv
import gzip
import os
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeAlias
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa

from rayca.data import minari_datasets
from rayca.data.arrays import arrays_to_frame
from rayca.data.columns import Columns, Roles, find_roles
from rayca.data.parquet import Piece, open_parquet, read_columns
from rayca.errors import InputError, printable, quoted
from rayca.store import MAX_UNPACKED_BYTES

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any] | Piece

MAX_ROWS = 50_000_000

_SEPARATORS = ("\t", ";", ",", "|", " ")
_SAMPLE_LINES = 2000
_HEADER_WITHIN = 30
_LIBRARY_ERRORS = (OSError, ValueError, EOFError, LookupError, zlib.error, csv.Error, BadZipFile, pa.ArrowException)


@dataclass(frozen=True, eq=False)
class Table:
    """The needed columns of one file. The index is the row number that the user sees."""

    file: str
    frame: pd.DataFrame
    roles: Roles
    header: list[str]
    decimal: str | None = None

    def where(self, position: int, column: str) -> str:
        return f"{self.file}, row {self.frame.index[position]}, column {quoted(column)}"


def load_table(source: Source, columns: Columns, name: str = "the DataFrame") -> Table:
    """Load CSV, Parquet, JSON Lines, xlsx, arrays or a Minari dataset. `name` stands for what has no path."""
    if isinstance(source, pd.DataFrame):
        named_index = any(level is not None and level not in source.columns for level in source.index.names)
        return _table(name, source.reset_index(drop=not named_index), columns, first_row=0)
    file = printable(str(source)) if isinstance(source, str | os.PathLike | Piece) else name
    with _explained(file, columns):
        if minari_datasets.is_minari(source):
            dataset = minari_datasets.open_dataset(source)
            _check_rows(file, dataset.total_steps)
            return _table(file, minari_datasets.dataset_to_frame(dataset), columns, first_row=0)
        if isinstance(source, Mapping):
            return _table(file, arrays_to_frame(source, file), columns, first_row=None)
        if isinstance(source, Piece):
            return _load_parquet(source, file, columns)
        if not isinstance(source, str | os.PathLike):
            raise InputError(
                f"{name}: {quoted(type(source).__name__)} is no table.\n"
                "Pass a path, a DataFrame, a dict of arrays or a Minari dataset."
            )
        path = Path(source).expanduser()
        if path.is_dir() or _starts_with(path, b"PAR1"):
            return _load_parquet(path, file, columns)
        if _starts_with(path, b"PK\x03\x04"):
            return _load_zip(path, file, columns)
        return _load_text(path, file, columns)


def _check_rows(file: str, rows: float, about: str = "") -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"{file}: it has {about}{rows:,.0f} rows, and the limit is {MAX_ROWS:,}.\n"
            "Split a log into a folder of Parquet files, which fit reads one by one."
        )


def _load_parquet(source: Path | Piece, file: str, columns: Columns) -> Table:
    data = open_parquet(source)
    if not data.files:
        raise InputError(f"{file}: the folder holds no files.\nCheck the path.")
    header = [name.strip() for name in data.schema.names]
    roles = find_roles(columns, header, file)
    _check_rows(file, data.count_rows())
    frame = read_columns(source, [data.schema.names[header.index(name)] for name in roles.names])
    return replace(_table(file, frame, columns, first_row=1), header=header)


def _load_zip(path: Path, file: str, columns: Columns) -> Table:
    """Both an xlsx and an npz file are zips."""
    with ZipFile(path) as archive:
        members = archive.infolist()
    if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{file}: it unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}.\nExport it as Parquet."
        )
    if all(member.filename.endswith(".npy") for member in members):
        with np.load(path, allow_pickle=False) as arrays:
            return _table(file, arrays_to_frame(arrays, file), columns, first_row=None)
    return _load_sheet(path, file, columns)


@contextmanager
def _explained(file: str, columns: Columns) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{file}: there is no such file.\nCheck the path.") from None
    except UnicodeError:
        raise InputError(
            f"{file}: this is not {columns.encoding} text.\n"
            "Save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except (*_LIBRARY_ERRORS, pd.errors.ParserWarning) as error:
        if ragged := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error)):
            raise _too_wide(file, int(ragged[2]), int(ragged[3]), int(ragged[1])) from None
        raise InputError(
            f"{file}: it cannot be read ({printable(str(error).strip()[:200])}).\n"
            "Export it again as CSV, Parquet, JSON Lines or xlsx."
        ) from None


def _too_wide(file: str, row: int, cells: int, expected: int) -> InputError:
    return InputError(
        f"{file}, row {row}: it has {cells} cells, and the header has {expected}.\n"
        "Put quotes around a cell that holds the separator."
    )


def _starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def _table(
    file: str, frame: pd.DataFrame, columns: Columns, first_row: int | None, decimal: str | None = None
) -> Table:
    header = [str(name).strip() for name in frame.columns]
    roles = find_roles(columns, header, file)
    _check_rows(file, len(frame))
    frame = frame.set_axis(header, axis=1)
    if first_row is not None:
        frame = frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame)))
    numbers_first = sorted((column for _, column in frame.items()), key=lambda column: column.dtype == object)
    may_be_blank = all(column.hasnans for column in numbers_first)
    frame = (frame.dropna(how="all") if may_be_blank else frame)[roles.names]
    if frame.empty:
        raise InputError(f"{file}: there are no rows under the header.\nExport the table again.")
    return Table(file, frame, roles, header, decimal or columns.decimal)


def _load_sheet(path: Path, file: str, columns: Columns) -> Table:
    with path.open("rb") as stream:
        cells = pd.read_excel(
            stream, header=None, dtype=object, keep_default_na=False, na_values=[""], engine="openpyxl"
        )
    if cells.empty:
        raise InputError(f"{file}: the first sheet is empty.\nMove the table to the first sheet.")
    rows = [[str(cell) for cell in row.dropna()] for _, row in cells.head(_HEADER_WITHIN).iterrows()]
    header = _header_row(rows, columns)
    frame = cells.iloc[header + 1 :].set_axis(list(cells.iloc[header].fillna("")), axis=1)
    return _table(file, frame.infer_objects(), columns, first_row=header + 2)


def _open_text(path: Path, columns: Columns) -> IO[str]:
    opener: Any = gzip.open if _starts_with(path, b"\x1f\x8b") else open
    return opener(path, "rt", encoding="utf-8-sig" if columns.encoding.lower() == "utf-8" else columns.encoding)


def _load_text(path: Path, file: str, columns: Columns) -> Table:
    with _open_text(path, columns) as text:
        lines = list(islice(text, _SAMPLE_LINES))
        if not any(line.strip() for line in lines):
            raise InputError(f"{file}: the file is empty.\nExport the table again.")
        if any("\0" in line for line in lines):
            raise UnicodeError
        if len(lines) == _SAMPLE_LINES:  # later rows may be longer, so only a file far past the limit is refused here
            rows_if_alike = path.stat().st_size * len(lines) / sum(map(len, lines))
            _check_rows(file, rows_if_alike if rows_if_alike > 2 * MAX_ROWS else 0, "about ")
        text.seek(0)
        if lines[0].lstrip().startswith("{"):
            frame = pd.read_json(text, lines=True, dtype=False, precise_float=True)
            return _table(file, frame, columns, first_row=1)
        separator, rows, header = _layout(lines, columns)
        names = [cell.strip() for cell in rows[header]]
        roles = find_roles(columns, names, file)
        sample = {name: [row[at] for row in rows[header + 1 :] if at < len(row)] for at, name in enumerate(names)}
        decimal = columns.decimal or _decimal_mark(separator, [cell for name in roles.names for cell in sample[name]])
        # Keys and labels stay text, so that 1.10 and 007 are not retyped.
        labelled = [*roles.episode, *roles.domain, *(n for n in roles.action + roles.obs if len(set(sample[n])) < 100)]
        width = max(len(row) for row in rows[header:] if not any(row[len(names) :]))
        for number, row in enumerate(rows[header:], header + 1):
            if len(row) > width:
                raise _too_wide(file, number, len(row), len(names))
        frame = pd.read_csv(
            text,
            sep=separator,
            decimal=decimal or ".",
            skiprows=header + 1,
            names=range(width),
            index_col=False,
            dtype={names.index(name): object for name in labelled},
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            nrows=MAX_ROWS + 1,
        )
    return _table(file, frame.iloc[:, : len(names)].set_axis(names, axis=1), columns, header + 2, decimal)


def _layout(lines: list[str], columns: Columns) -> tuple[str, list[list[str]], int]:
    """Return the separator, the sample's rows and the position of the header among them."""
    candidates = []
    for separator in _SEPARATORS:
        rows = list(csv.reader(lines[:_HEADER_WITHIN], delimiter=separator, skipinitialspace=True))
        header = _header_row(rows, columns)
        widths = [len(row) for row in rows[header:] if any(row)] or [0]
        regular = widths[0] > 1 and widths.count(widths[0]) > len(widths) / 2
        candidates.append(
            (columns.names_an_action(rows[header]), regular, separator != " ", widths[0], separator, header)
        )
    *_, separator, header = max(candidates)
    return separator, list(csv.reader(lines, delimiter=separator, skipinitialspace=True)), header


def _header_row(rows: Sequence[Sequence[str]], columns: Columns) -> int:
    """The header is the first row that names an action or, failing that, the first as wide as most."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = Counter(count for count in filled if count).most_common(1)
    wide = [at for at, count in enumerate(filled) if usual and count >= usual[0][0]] or [0]
    naming = [at for at, row in enumerate(rows) if columns.names_an_action(row)]
    return ([at for at in naming if at in wide] or naming or wide)[0]


def _decimal_mark(separator: str, cells: Sequence[str]) -> str | None:
    """A comma counts as the decimal mark only where some cell, unlike 1,234, can mean nothing else."""
    certain = re.compile(r"[+-]?(0,\d+|\d{4,},\d+|\d+,(\d{1,2}|\d{4,}))([eE][+-]?\d+)?")
    return "," if separator != "," and any(certain.fullmatch(cell.strip()) for cell in cells) else None
