"""A sweep's folder: one immutable Parquet row for each finished run, and a text for each failed one."""

from __future__ import annotations

import hashlib
import io
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rayca.core import store
from rayca.errors import InputError, printable
from rayca.workflows.config import RunConfig

RESULTS_VERSION = 1
METRICS = (
    "return",
    "return_se",
    "success",
    "js",
    "shd",
    "mse",
    "pcc",
    "counterfactual_error",
    "spread",
    "heldout_error",
    "samples",
    "target_samples",
    "scratch_samples",
    "heldout_log_likelihood",
    "imagined_return",
    "imagined_low",
    "imagined_high",
    "covered",
    "mismatch",
    "effect_error",
    "effect_width",
    "episodes",
    "cpu_seconds",
)
DETAILS = ("edges", "observed")  # JSON texts
_MERGED = "merged-"
_ARROW_TYPES = {"integer": pa.int64(), "number": pa.float64(), "string": pa.string(), "boolean": pa.bool_()}


def _schema() -> pa.Schema:
    """Every key has a column, swept or not, so that a widened grid keeps the folder's schema."""
    keys = RunConfig.model_json_schema()["properties"]
    types = {name: _ARROW_TYPES[key.get("anyOf", [key])[0]["type"]] for name, key in keys.items()}
    leading = {"run_id": pa.string(), **{name: types[name] for name in ("task", "method", "seed")}}
    provenance = {"data": pa.string(), "algorithm_version": pa.int64()}
    columns = {
        **leading,
        **types,
        **provenance,
        **dict.fromkeys(METRICS, pa.float64()),
        **dict.fromkeys(DETAILS, pa.string()),
    }
    return pa.schema(columns, metadata={"rayca_format_version": str(RESULTS_VERSION)})


SCHEMA = _schema()


def write_row(folder: store.Location, row: Mapping[str, Any]) -> None:
    """The file is named after the run, so a run that is done twice still has one row."""
    table = pa.Table.from_struct_array(pa.array([row], pa.struct(SCHEMA))).replace_schema_metadata(SCHEMA.metadata)
    _write(table, _file(folder, row["run_id"]), compression="none", use_dictionary=False)


def _file(folder: store.Location, name: str) -> str:
    return store.join(folder, "results", f"{name}.parquet")


def _write(table: pa.Table, file: str, **options: Any) -> None:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, write_statistics=False, **options)
    store.write_atomically(file, buffer.getvalue())


def has_row(folder: store.Location, run_id: str) -> bool:
    return store.is_file(_file(folder, run_id))


def finished(folder: store.Location) -> set[str]:
    """Return the ids of the finished runs. Only a merged file has to be opened."""
    ids = set()
    for file in store.list_files(store.join(folder, "results"), ".parquet"):
        name = file.rsplit("/", 1)[1].removesuffix(".parquet")
        ids |= {name} if re.fullmatch("[0-9a-f]{20}", name) else set(_read_file(file)["run_id"].to_pylist())
    return ids


def compact(folder: store.Location) -> int:
    """Merge the rows into one file, and return their number. The old files go only once the new one is whole."""
    files = store.list_files(store.join(folder, "results"), ".parquet")
    if not files:
        raise InputError(f"{printable(str(folder))}: it holds no finished runs.\nName the --out folder of a sweep.")
    table = _read_all(files)
    ids, first = np.unique(table["run_id"].to_numpy(), return_index=True)
    merged = _file(folder, _MERGED + hashlib.sha256("".join(ids).encode()).hexdigest()[:12])
    _write(table.take(first), merged, compression="zstd")
    for file in set(files) - {merged}:
        store.remove(file)
    return len(ids)


def _read_all(files: list[str]) -> pa.Table:
    """A table of one row takes far more memory than a row of a large one, so they are joined as they come."""
    blocks = [SCHEMA.empty_table()]
    for first in range(0, len(files), 256):
        tables = [_read_file(file) for file in files[first : first + 256]]
        blocks.append(pa.concat_tables(tables, promote_options="permissive").combine_chunks())
    return pa.concat_tables(blocks, promote_options="permissive")


def write_error(folder: store.Location, run_id: str, text: str) -> None:
    store.write_atomically(store.join(folder, "errors", f"{run_id}.txt"), text.encode())


def write_compared(folder: store.Location, keys: list[str]) -> None:
    store.write_atomically(store.join(folder, "study.json"), json.dumps({"compare": keys}).encode() + b"\n")


def read_compared(folder: store.Location) -> list[str]:
    file = store.join(folder, "study.json")
    return (
        [key for key in store.read_json(file).get("compare", ()) if key in SCHEMA.names] if store.is_file(file) else []
    )


def remove_error(folder: store.Location, run_id: str) -> None:
    store.remove(store.join(folder, "errors", f"{run_id}.txt"))


def cause(error: str) -> str:
    return error.strip().splitlines()[-1]


def read_rows(folder: store.Location) -> pd.DataFrame:
    """Return the finished runs, with a column for every key of this release."""
    frame = _read_all(store.list_files(store.join(folder, "results"), ".parquet")).to_pandas()
    defaults = {name: field.default for name, field in RunConfig.model_fields.items() if field.default is not None}
    return pd.DataFrame(frame.fillna(defaults).drop_duplicates("run_id"))


def read_errors(folder: store.Location, finished: set[str]) -> dict[str, str]:
    """Return the error of each run that has failed and not been finished since."""
    files = {
        file.rsplit("/", 1)[1].removesuffix(".txt"): file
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
