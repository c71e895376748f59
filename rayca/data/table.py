"""From a file or DataFrame to the cells of the columns that are needed."""

from __future__ import annotations

import csv
import gzip
import os
import re
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from rayca.core import store
from rayca.core.store import MAX_UNPACKED_BYTES
from rayca.core.types import Array
from rayca.data import minari_datasets, packages
from rayca.data.arrays import arrays_to_frame, of_hdf5
from rayca.data.columns import Columns, Roles, find_roles
from rayca.data.delimited import read_delimited, too_wide
from rayca.data.parquet import check_alike, open_parquet, read_columns
from rayca.data.sheets import read_sheet
from rayca.errors import InputError, printable, quoted


@dataclass(frozen=True, eq=False)
class Named:
    """Some rows of a large input, and what messages call them."""

    frame: pd.DataFrame
    name: str
    files: Mapping[int, str]  # each by the number of its first row. The frame's index holds its rows' numbers.


Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any] | Named

MAX_ROWS = 50_000_000

_SAMPLE_LINES = 2000
_LIBRARY_ERRORS = (
    OSError,
    ValueError,
    EOFError,
    LookupError,
    zlib.error,
    csv.Error,
    BadZipFile,
    pa.ArrowException,
    CalamineError,
)


@dataclass(frozen=True, eq=False)
class Table:
    """One file. `frame` has the columns that a role takes, and its index is the row number that the user sees."""

    file: str
    frame: pd.DataFrame
    roles: Roles
    header: list[str]
    columns: Columns
    decimal: str | None = None
    notes: tuple[str, ...] = ()
    value_labels: packages.ValueLabels = field(default_factory=dict)
    spare: Mapping[str, Callable[[], pd.Series]] = field(default_factory=dict)  # what reads each other column
    other_sheets: tuple[str, ...] = ()
    files: Mapping[int, str] = field(default_factory=dict)  # of a large input, each by the number of its first row

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.frame, *self.spare]))

    def column(self, name: str, rows: Array | slice = slice(None)) -> pd.Series:
        """Return some rows of any column, by their positions in `frame`."""
        if name in self.frame:
            return self.frame[name].iloc[rows]
        whole = self.spare[name]()
        return whole.iloc[rows] if whole.index.equals(self.frame.index) else whole.loc[self.frame.index[rows]]

    def where(self, position: int, column: str) -> str:
        first = max((each for each in self.files if each <= self.frame.index[position]), default=1)
        file = printable(self.files[first]) if self.files else self.file
        return f"{file}, row {self.frame.index[position] - first + 1}, column {quoted(column)}"


def load_table(source: Source | Table, columns: Columns, name: str = "the DataFrame") -> Table:
    """Load a file, a folder, arrays or a Minari dataset. `name` stands for what has no path."""
    if isinstance(source, Table):
        return source
    if isinstance(source, Named):
        return replace(_table(source.name, source.frame, columns, first_row=None), files=source.files)
    if isinstance(source, pd.DataFrame):
        named_index = any(level is not None and level not in source.columns for level in source.index.names)
        return _table(name, source.reset_index(drop=not named_index), columns, first_row=0)
    file = printable(str(source)) if isinstance(source, str | os.PathLike) else name
    with explained(file, columns):
        if minari_datasets.is_minari(source):
            dataset = minari_datasets.open_dataset(source)
            check_rows(file, dataset.total_steps)
            return _table(file, minari_datasets.dataset_to_frame(dataset), columns, first_row=0)
        if isinstance(source, Mapping):
            return _load_arrays(source, file, columns)
        if not isinstance(source, str | os.PathLike):
            raise InputError(
                f"{name}: {quoted(type(source).__name__)} is no table.\n"
                "Pass a path, a DataFrame, a dict of arrays or a Minari dataset."
            )
        if store.is_folder(source) or store.starts_with(source, b"PAR1"):
            return _load_parquet(source, file, columns)
        with store.local_copy(source) as path:
            return _load_file(path, file, columns)


def _load_file(path: Path, file: str, columns: Columns) -> Table:
    """Text is text whatever its extension: many an export called .xls is."""
    with path.open("rb") as stream:
        start, suffix = stream.read(4096), path.suffix.lower()
    if start.startswith(b"PK\x03\x04"):
        return _load_zip(path, file, columns)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        return _load_sheet(path, file, columns, "calamine")
    if start.startswith(b"\x89HDF"):
        import h5py

        with h5py.File(path) as opened:
            return _load_arrays(of_hdf5(opened, file), file, columns)
    if suffix in packages.R_SUFFIXES or (suffix in packages.READERS and b"\0" in start):
        encoding = None if columns.encoding == "utf-8" else columns.encoding  # these files mostly name their own
        frame, value_labels = packages.read_package(path, file, MAX_ROWS + 1, encoding)
        return replace(_table(file, frame, columns, first_row=1), value_labels=value_labels)
    return _load_text(path, file, columns, zipped=start.startswith(b"\x1f\x8b"))


def _load_arrays(source: Mapping[str, Any], file: str, columns: Columns) -> Table:
    frame, columns, notes = arrays_to_frame(source, file, columns)
    return replace(_table(file, frame, columns, first_row=None), notes=tuple(notes))


def check_rows(file: str, rows: float, about: str = "") -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"{file}: it has {about}{rows:,.0f} rows, and the limit is {MAX_ROWS:,}.\n"
            "Save it as Parquet, of which check, fit, assess and predict take any size."
        )


def _load_parquet(source: store.Location, file: str, columns: Columns) -> Table:
    data = open_parquet(source)
    if not data.files:
        raise InputError(f"{file}: the folder holds no files.\nCheck the path.")
    header = [name.strip() for name in data.schema.names]
    roles = find_roles(columns, header, file)
    check_rows(file, data.count_rows())
    needed = [data.schema.names[header.index(name)] for name in roles.names]
    check_alike(data, needed)
    frame = read_columns(data, data.schema.names if columns.keeps_all else needed, needed)
    flat = [each.name for each in data.schema if each.name not in needed and not pa.types.is_nested(each.type)]
    spare = {name.strip(): partial(_parquet_column, data, name, file, columns) for name in flat}
    return replace(_table(file, frame, columns, first_row=1), header=header, spare=spare)


def _parquet_column(data: Any, name: str, file: str, columns: Columns) -> pd.Series:
    with explained(file, columns):
        cells = read_columns(data, [name])[name]
    return cells.set_axis(pd.RangeIndex(1, 1 + len(cells)))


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
            return _load_arrays(arrays, file, columns)
    return _load_sheet(path, file, columns, "openpyxl")


@contextmanager
def explained(file: str, columns: Columns) -> Iterator[None]:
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
            raise too_wide(file, int(ragged[2]), int(ragged[3]), int(ragged[1])) from None
        raise InputError(
            f"{file}: it cannot be read ({printable(str(error).strip()[:200])}).\n"
            "Export it again as CSV, Parquet, JSON Lines or xlsx."
        ) from None


def _table(
    file: str, frame: pd.DataFrame, columns: Columns, first_row: int | None, decimal: str | None = None
) -> Table:
    header = [str(name).strip() for name in frame.columns]
    roles = find_roles(columns, header, file)
    check_rows(file, len(frame))
    frame = frame.set_axis(header, axis=1)
    if first_row is not None:
        frame = frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame)))
    if roles.time[1:]:
        date, time = roles.time
        frame = frame.assign(**{date: _date_and_time(frame, date, time)}).drop(columns=time)
        header, roles = list(frame.columns), replace(roles, time=(date,))
    numbers_first = sorted((column for _, column in frame.items()), key=lambda column: column.dtype == object)
    may_be_blank = all(column.hasnans for column in numbers_first)
    spare: dict[str, Callable[[], pd.Series]] = {}
    if not columns.keeps_all:
        frame = frame.dropna(how="all") if may_be_blank else frame
        spare = {
            name: partial(pd.Series, cells, copy=False) for name, cells in frame.items() if name not in roles.names
        }
        frame = frame[roles.names]
    if not len(frame):
        raise InputError(f"{file}: there are no rows under the header.\nExport the table again.")
    return Table(file, frame, roles, header, columns, decimal or columns.decimal, spare=spare)


def _date_and_time(frame: pd.DataFrame, date: str, time: str) -> pd.Series:
    """A workbook holds a date as its midnight."""
    days = frame[date].astype(str).str.removesuffix(" 00:00:00")
    return (days + " " + frame[time].astype(str)).where(frame[date].notna() & frame[time].notna())


def _load_sheet(path: Path, file: str, columns: Columns, engine: str) -> Table:
    frame, first_row, others, notes = read_sheet(path, file, columns, engine)
    return replace(_table(file, frame, columns, first_row), other_sheets=tuple(others), notes=tuple(notes))


def _load_text(path: Path, file: str, columns: Columns, zipped: bool) -> Table:
    opening: dict[str, Any] = {"encoding": "utf-8-sig" if columns.encoding.lower() == "utf-8" else columns.encoding}
    opener: Any = gzip.open if zipped else open
    with opener(path, "rt", **opening) as text:
        lines = list(islice(text, _SAMPLE_LINES))
    if not any(line.strip() for line in lines):
        raise InputError(f"{file}: the file is empty.\nExport the table again.")
    if any("\0" in line for line in lines):
        raise UnicodeError
    # Later rows may be longer or shorter, so this is rough. Counting them while reading is exact, but slower.
    rows = path.stat().st_size * len(lines) / sum(map(len, lines))
    check_rows(file, rows if rows > 2 * MAX_ROWS else 0, "about ")
    opening |= {
        "compression": "gzip" if zipped else None,
        "nrows": MAX_ROWS + 1 if zipped or rows > MAX_ROWS / 2 else None,
    }
    if lines[0].lstrip().startswith("{"):
        return _table(file, pd.read_json(path, lines=True, dtype=False, precise_float=True, **opening), columns, 1)
    frame, first_row, decimal, notes = read_delimited(path, file, lines, columns, **opening)
    return replace(_table(file, frame, columns, first_row, decimal), notes=notes)
