"""Parquet files and folders, whose size and columns are known before any row is read."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
from pyarrow import dataset

from rayca.core import store
from rayca.errors import InputError, printable, quoted

_MANAGED = {
    "_delta_log": ("a Delta table", "the deltalake package"),
    ".hoodie": ("a Hudi table", "the hudi package"),
    "metadata": ("an Iceberg table", "the pyiceberg package"),
    "_spark_metadata": ("the output of a Spark stream", "Spark"),
}


def open_parquet(source: store.Location) -> dataset.Dataset:
    """A folder has every column that any of its files has, in a type that holds all their values."""
    system, path = store.locate(source)
    options = {"format": "parquet", "filesystem": system}
    if not store.is_folder(source):
        return dataset.dataset(path, **options)
    _refuse_managed(source)
    data = dataset.dataset(path, partitioning="hive", **options)
    return dataset.dataset(path, _shared_schema(data), partitioning="hive", **options) if data.files else data


def _refuse_managed(folder: store.Location) -> None:
    """Such a table keeps the files that it has replaced. A partition lies below the table's own folder."""
    root = store.absolute(folder)
    while "=" in store.name_of(root) or (store.name_of(root) == "data" and _is_iceberg(store.renamed(root, ""))):
        root = store.absolute(store.renamed(root, ""))
    for mark, (kind, reader) in _MANAGED.items():
        if store.is_folder(store.join(root, mark)) and (mark != "metadata" or _is_iceberg(root)):
            raise InputError(
                f"{printable(str(folder))}: this is {kind}, which also keeps files that were deleted or replaced.\n"
                f"Read it with {reader}, and pass the DataFrame or save that as plain Parquet."
            )


def _is_iceberg(root: str) -> bool:
    return store.is_folder(folder := store.join(root, "metadata")) and bool(store.list_files(folder, ".json"))


def _shared_schema(data: dataset.Dataset) -> pa.Schema:
    """A column whose types cannot be joined is read as text, and `check_alike` refuses to give it a role."""
    types = _types(data)
    fields = {name: _joined(own) or pa.string() for name, own in types.items()}
    return pa.schema({each.name: each.type for each in data.schema} | fields)


def _types(data: dataset.Dataset) -> dict[str, dict[str, pa.DataType]]:
    """Return each column's type in each file that has it."""
    types: dict[str, dict[str, pa.DataType]] = {}
    for file in data.get_fragments():
        for field in file.physical_schema:
            coded = pa.types.is_dictionary(field.type)
            types.setdefault(field.name, {})[file.path] = field.type.value_type if coded else field.type
    return types


def _joined(types: dict[str, pa.DataType]) -> pa.DataType | None:
    try:
        schemas = [pa.schema({"": each}) for each in set(types.values())]
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        return None


def check_alike(data: dataset.Dataset, names: Sequence[str]) -> None:
    """Refuse a folder whose files disagree about a column that is used."""
    types = _types(data) if data.files[1:] else {}
    for name in (name for name in names if name in types):
        (first, kind), *others = types[name].items()
        if _joined(types[name]) is None:
            file, other = next((file, own) for file, own in others if own != kind)
            raise InputError(
                f"{printable(file)}, column {quoted(name)}: its type is {other}, and in {printable(first)} it is "
                f"{kind}.\nGive the column one type, and one meaning, in every file."
            )
        lacking = (file.path for file in data.get_fragments() if file.path not in types[name] and file.count_rows())
        if absent := next(lacking, None):
            raise InputError(
                f"{printable(absent)}: there is no column {quoted(name)}, which {printable(first)} has.\n"
                "Spell it alike in every file, add it with empty cells if it played no part in those decisions, or "
                "move the file out of the folder."
            )


def read_columns(data: dataset.Dataset, names: Sequence[str], coded: Sequence[str] = ()) -> pd.DataFrame:
    """The text columns among `coded` are read as codes and their labels, which is how the files hold them."""
    texts = [name for name in coded if data.schema.field(name).type in (pa.string(), pa.large_string())]
    schema = pa.schema(
        each.with_type(pa.dictionary(pa.int32(), each.type)) if each.name in texts else each for each in data.schema
    )
    form, files = dataset.ParquetFileFormat(dictionary_columns=texts), data.get_fragments()
    parts = [form.make_fragment(each.path, data.filesystem, each.partition_expression) for each in files]
    table = dataset.FileSystemDataset(parts, schema, form, data.filesystem).to_table(columns=names)
    frame = table.to_pandas(ignore_metadata=True, split_blocks=True, self_destruct=True)
    release_memory()
    return frame


def release_memory() -> None:
    """Arrow keeps what it has freed, which after reading is twice the table's size."""
    pa.default_memory_pool().release_unused()
