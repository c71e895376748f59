"""A Parquet file or folder, cut by its footers into parts that one process can hold."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import dataset

from rayca.core import store
from rayca.core.parts import Parts
from rayca.core.workers import current
from rayca.data.columns import Columns, Roles, find_roles
from rayca.data.minari_datasets import is_minari
from rayca.data.parquet import check_alike, open_parquet
from rayca.data.table import Named, explained
from rayca.errors import printable

ROW = "\0row"  # a further column of every part: the row's number in the whole, from 1
LARGE = 5_000_000  # rows. Above this, Ray's start is a small part of the time, and one process is short of memory.
_PART_CELLS = 2**23


class _RowGroup(NamedTuple):
    path: str
    partition: dataset.Expression
    number: int
    first: int
    rows: int


@dataclass(frozen=True, eq=False)
class Stock:
    name: str
    root: str
    schema: pa.Schema
    roles: Roles
    row_groups: tuple[_RowGroup, ...]

    @classmethod
    def of(cls, source: object, columns: Columns) -> Stock | None:
        """Return nothing for a source of any other kind."""
        if not isinstance(source, str | os.PathLike):
            return None
        if not (store.starts_with(source, b"PAR1") or (store.is_folder(source) and not is_minari(source))):
            return None
        with explained(name := printable(str(source)), columns):
            data, groups, first = open_parquet(source), [], 1
            for file in data.get_fragments():
                for group in filter(lambda each: each.num_rows, file.row_groups):
                    groups.append(_RowGroup(file.path, file.partition_expression, group.id, first, group.num_rows))
                    first += group.num_rows
            if not groups:
                return None
            roles = find_roles(columns, [each.strip() for each in data.schema.names], name)
            found = cls(name, store.absolute(source), data.schema, roles, tuple(groups))
            check_alike(data, found.spelt(roles.names))
        return found

    @property
    def rows(self) -> int:
        return self.row_groups[-1].first + self.row_groups[-1].rows - 1

    @property
    def files(self) -> dict[int, str]:
        """Each file, by the number of its first row."""
        return {first: path for path, first in {each.path: each.first for each in self.row_groups[::-1]}.items()}

    def spelt(self, names: Sequence[str]) -> list[str]:
        """Return some columns' names with any spaces that the files have around them."""
        return [each for each in self.schema.names if each.strip() in names]

    def parts(self, names: Sequence[str], most_rows: int) -> Parts:
        """Return the rows in order, as Arrow tables. A row group is never cut."""
        size, parts = min(most_rows, _PART_CELLS // max(len(names), 1)), [list[_RowGroup]()]
        for group in self.row_groups:
            if parts[-1] and group.first + group.rows - parts[-1][0].first > size:
                parts.append([])
            parts[-1].append(group)
        return current().parts([partial(_read, self.root, self.schema, list(names), each) for each in parts])

    def framer(self) -> Framer:
        return Framer(self.name, self.files, self.spelt(self.roles.names))


class Framer(NamedTuple):
    """Makes a part's table one that the reader takes, and whose messages name the user's own files and rows."""

    name: str
    files: dict[int, str]
    coded: list[str]

    def __call__(self, table: pa.Table) -> Named:
        texts = [
            it.name for it in table.schema if it.name in self.coded and it.type in (pa.string(), pa.large_string())
        ]
        frame = table.drop_columns(ROW).to_pandas(categories=texts, ignore_metadata=True, split_blocks=True)
        return Named(frame.set_axis(pd.Index(table[ROW].to_numpy())), self.name, self.files)


def in_order(chunks: Sequence[pa.Table]) -> pa.Table:
    """Join tables, of which some may lack columns."""
    chunks = sorted(chunks, key=lambda each: each[ROW][0].as_py() if len(each) else 0)
    joined = pa.concat_tables(chunks, promote_options="default")
    return joined if (np.diff(joined[ROW].to_numpy()) > 0).all() else joined.sort_by(ROW)


def _read(root: str, schema: pa.Schema, names: list[str], groups: Sequence[_RowGroup]) -> pa.Table:
    system, form = store.locate(root)[0], dataset.ParquetFileFormat()
    with explained(printable(root), Columns()):
        pieces = [form.make_fragment(it.path, system, it.partition, row_groups=[it.number]) for it in groups]
        table = dataset.FileSystemDataset(pieces, schema, form, system).to_table(columns=names, use_threads=False)
    return table.append_column(ROW, pa.array(np.arange(groups[0].first, groups[-1].first + groups[-1].rows)))
