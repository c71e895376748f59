"""A sweep's folder: one immutable Parquet row for each finished run, and a text for each failed one."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rayca import store
from rayca.errors import InputError, printable
from rayca.experiment.config import RunConfig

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
    "heldout_log_likelihood",
    "imagined_return",
    "imagined_low",
    "imagined_high",
    "covered",
    "cpu_seconds",
)
_ARROW_TYPES = {"integer": pa.int64(), "number": pa.float64(), "string": pa.string(), "boolean": pa.bool_()}


def _schema() -> pa.Schema:
    """Every key has a column, swept or not, so that a widened grid keeps the folder's schema."""
    keys = RunConfig.model_json_schema()["properties"]
    types = {name: _ARROW_TYPES[key.get("anyOf", [key])[0]["type"]] for name, key in keys.items()}
    leading = {"run_id": pa.string(), **{name: types[name] for name in ("task", "method", "seed")}}
    provenance = {"data": pa.string(), "algorithm_version": pa.int64()}
    columns = {**leading, **types, **provenance, **dict.fromkeys(METRICS, pa.float64())}
    return pa.schema(columns, metadata={"rayca_format_version": str(RESULTS_VERSION)})


SCHEMA = _schema()


def write_row(folder: store.Location, row: Mapping[str, Any]) -> None:
    """The file is named after the run, so a run that is done twice still has one row."""
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist([dict(row)], SCHEMA), buffer)
    store.write_atomically(store.join(folder, "results", f"{row['run_id']}.parquet"), buffer.getvalue())


def write_error(folder: store.Location, run_id: str, text: str) -> None:
    store.write_atomically(store.join(folder, "errors", f"{run_id}.txt"), text.encode())


def read_rows(folder: store.Location) -> pd.DataFrame:
    """Return the finished runs, with a column for every key of this release."""
    tables = [_read_file(file) for file in store.list_files(store.join(folder, "results"), ".parquet")]
    frame = pa.concat_tables([SCHEMA.empty_table(), *tables], promote_options="permissive").to_pandas()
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
