"""A sweep's folder: one immutable Parquet row for each finished run, and a text for each failed one."""

from __future__ import annotations

import hashlib
import io
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rayca.core import store
from rayca.errors import InputError, printable, quoted
from rayca.experiment.columns import measured_columns, schema_of
from rayca.experiment.run import run_keys

RESULTS_VERSION = 1
_MERGED = "merged-"
_METADATA = {"rayca_format_version": str(RESULTS_VERSION)}


def write_row(folder: store.Location, row: Mapping[str, Any], schema: pa.Schema) -> None:
    """The file is named after the run, so a run that is done twice still has one row."""
    table = pa.Table.from_struct_array(pa.array([row], pa.struct(schema)))
    _write(table, _file(folder, row["run_id"]), compression="none", use_dictionary=False)


def widened(folder: store.Location, schema: pa.Schema) -> pa.Schema:
    """Return the schema for new rows, having given its columns to the old ones: pandas reads only the first file's."""
    if not (files := _files(folder)):
        return schema
    present = _read_file(files[0]).schema.remove_metadata()
    wider = _unified([present, schema], folder)
    if wider != present:
        compact(folder, wider)
    return wider


def _unified(schemas: list[pa.Schema], folder: store.Location) -> pa.Schema:
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(
            f"{printable(str(folder))}: a column of its results has changed its type ({error}).\nChoose another --out."
        ) from None


def _files(folder: store.Location) -> list[str]:
    return store.list_files(store.join(folder, "results"), ".parquet")


def kept_at(folder: store.Location, run_id: str) -> str:
    return store.join(folder, "runs", run_id)


def is_kept(folder: store.Location, run_id: str) -> bool:
    return store.is_file(store.join(kept_at(folder, run_id), "model.zip"))


def find_kept(folder: store.Location, run: str) -> str:
    """Return the folder of a kept run, given its id or enough of the start of it."""
    found = [each for each in finished(folder) if run and each.startswith(run)]
    if len(found) != 1:
        raise InputError(
            f"{printable(str(folder))}: {len(found) or 'no'} runs have an id that starts with {quoted(run)}.\n"
            "Take one from the column run_id of its results."
        )
    if not is_kept(folder, found[0]):
        raise InputError(f"{printable(str(folder))}: the run {found[0]} was not kept.\nSweep again with keep: true.")
    return kept_at(folder, found[0])


def _file(folder: store.Location, name: str) -> str:
    return store.join(folder, "results", f"{name}.parquet")


def _write(table: pa.Table, file: str, **options: Any) -> None:
    buffer = io.BytesIO()
    pq.write_table(table.replace_schema_metadata(_METADATA), buffer, write_statistics=False, **options)
    store.write_atomically(file, buffer.getvalue())


def has_row(folder: store.Location, run_id: str) -> bool:
    return store.is_file(_file(folder, run_id))


def finished(folder: store.Location) -> set[str]:
    """Return the ids of the finished runs. Only a merged file has to be opened."""
    ids = set()
    for file in _files(folder):
        name = store.name_of(file).removesuffix(".parquet")
        ids |= {name} if re.fullmatch("[0-9a-f]{20}", name) else set(_read_file(file)["run_id"].to_pylist())
    return ids


def compact(folder: store.Location, schema: pa.Schema | None = None) -> int:
    """Merge the rows into one file, and return their number. The old files go only once the new one is whole."""
    files = _files(folder)
    if not files:
        raise InputError(f"{printable(str(folder))}: it holds no finished runs.\nName the --out folder of a sweep.")
    table = _read_all(files, schema or pa.schema({}))
    ids, first = np.unique(table["run_id"].to_numpy(), return_index=True)
    merged = _file(folder, _MERGED + hashlib.sha256("".join(ids).encode()).hexdigest()[:12])
    _write(table.take(first), merged, compression="zstd")
    for file in set(files) - {merged}:
        store.remove(file)
    return len(ids)


def _read_all(files: list[str], schema: pa.Schema) -> pa.Table:
    """A table of one row takes far more memory than a row of a large one, so they are joined as they come."""
    blocks = [schema.empty_table()]
    for first in range(0, len(files), 256):
        tables = [_read_file(file) for file in files[first : first + 256]]
        blocks.append(pa.concat_tables(tables, promote_options="permissive").combine_chunks())
    return pa.concat_tables(blocks, promote_options="permissive")


def write_error(folder: store.Location, run_id: str, text: str) -> None:
    store.write_atomically(store.join(folder, "errors", f"{run_id}.txt"), text.encode())


def remove_error(folder: store.Location, run_id: str) -> None:
    store.remove(store.join(folder, "errors", f"{run_id}.txt"))


def cause(error: str) -> str:
    return error.strip().splitlines()[-1]


def read_rows(folder: store.Location) -> pd.DataFrame:
    """Return the finished runs, with a column for every key of this release."""
    frame = _read_all(_files(folder), schema_of(run_keys(), measured_columns())).to_pandas()
    defaults = {name: key.default for name, key in run_keys().items() if key.default is not None}
    return pd.DataFrame(frame.fillna(defaults).drop_duplicates("run_id"))


def read_errors(folder: store.Location, finished: set[str]) -> dict[str, str]:
    """Return the error of each run that has failed and not been finished since."""
    files = {
        store.name_of(file).removesuffix(".txt"): file
        for file in store.list_files(store.join(folder, "errors"), ".txt")
    }
    return {run: store.read_bytes(file).decode(errors="replace") for run, file in files.items() if run not in finished}


def _read_file(file: str) -> pa.Table:
    try:
        table = pq.ParquetFile(pa.BufferReader(store.read_bytes(file))).read(use_threads=False)
        version = int((table.schema.metadata or {})[b"rayca_format_version"])
    except (pa.ArrowException, OSError, KeyError):
        raise InputError(
            f"{printable(file)}: it is damaged, or not a rayca result.\nRemove it and sweep again."
        ) from None
    if version > RESULTS_VERSION:
        raise InputError(f"{printable(file)}: its format, {version}, is newer than this rayca's.\nUpgrade rayca.")
    return table
