"""Parquet files and folders, whose size and columns are known before any row is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
from pyarrow import dataset

from rayca.core import store


@dataclass(frozen=True)
class Piece:
    """One file of a folder. The names of the folders above it, such as `site=a`, may hold columns."""

    path: str
    root: str
    rows: int

    def __str__(self) -> str:
        return self.path


def open_parquet(source: store.Location | Piece, coded: Sequence[str] = ()) -> dataset.Dataset:
    """The text columns among `coded` are read as codes and their labels, which is how the file holds them."""
    system, path = store.locate(source.root if isinstance(source, Piece) else source)
    options = {"format": dataset.ParquetFileFormat(dictionary_columns=coded), "filesystem": system}
    if isinstance(source, Piece):
        return dataset.dataset([source.path], partitioning="hive", partition_base_dir=path, **options)
    return dataset.dataset(path, partitioning="hive" if store.is_folder(source) else None, **options)


def read_columns(source: store.Location | Piece, names: Sequence[str]) -> pd.DataFrame:
    table = open_parquet(source, names).to_table(columns=names)
    frame = table.to_pandas(ignore_metadata=True, split_blocks=True, self_destruct=True)
    release_memory()
    return frame


def release_memory() -> None:
    """Arrow keeps what it has freed, which after reading is twice the table's size."""
    pa.default_memory_pool().release_unused()


def pieces(folder: store.Location) -> list[Piece]:
    """Return the files of a folder that have rows, or none if it is not a folder of Parquet files."""
    try:
        fragments = list(open_parquet(folder).get_fragments()) if store.is_folder(folder) else []
        files = [Piece(each.path, store.absolute(folder), each.count_rows()) for each in fragments]
    except (pa.ArrowException, OSError):
        return []  # the reader will say what is wrong with it
    return [file for file in files if file.rows]
