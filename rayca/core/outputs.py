"""What `--out` may replace: only what rayca wrote, and never an input."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rayca.core import store
from rayca.errors import InputError, printable

SIGNED = "# Written by rayca"  # begins a file whose format has comments
_PAGE_STYLE = b"body { font: 16px/1.55 system-ui, sans-serif; color: #1c2430;"  # every release's pages begin with it
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SIGNED_NUMBER = re.compile(r"[+-]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")


def as_plain_text(cell: Any) -> Any:
    """Put a space before text that a spreadsheet would run as a formula. The reader drops it again."""
    runs = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and not _SIGNED_NUMBER.fullmatch(cell)
    return " " + cell if runs else cell


def check_apart(out: store.Location, *inputs: object) -> None:
    """Refuse an output that is one of the inputs, or lies in a folder of data. Inputs that are no paths are skipped."""
    target = store.absolute(out).partition("?")[0]
    for source in (each for given in inputs for each in (given if isinstance(given, list | tuple) else [given])):
        if not isinstance(source, str | os.PathLike):
            continue
        path = store.absolute(source).partition("?")[0]
        if target == path or (os.path.exists(target) and os.path.exists(path) and os.path.samefile(target, path)):
            raise InputError(f"{printable(str(out))}: this is an input, and would be replaced.\nChoose another --out.")
        if (
            target.startswith(path + "/")
            and store.is_folder(source)
            and not store.is_file(store.join(source, "model.zip"))
        ):
            raise InputError(
                f"{printable(str(out))}: it lies in the input {printable(str(source))}, and would become part of "
                "that data.\nChoose another --out."
            )


def check_ours(files: Iterable[store.Location]) -> None:
    for file in filter(store.is_file, files):
        if not _is_ours(file):
            raise InputError(
                f"{printable(str(file))}: rayca did not write this file, or it has been changed since.\n"
                "Choose another --out, or remove the file yourself."
            )


def write_output(file: store.Location, content: bytes) -> None:
    """Write a file whose format has no room for our name, and keep its hash beside it."""
    check_ours([file])
    # The earlier file stays ours, should the next write be the last thing that happens.
    earlier = [_hash(store.read_bytes(file))] if store.is_file(file) else []
    store.write_atomically(_record(file), " ".join([_hash(content), *earlier]).encode(), store.name_of(file))
    store.write_atomically(file, content)


@contextmanager
def new_folder(folder: store.Location) -> Iterator[str]:
    """Yield the marker of an empty folder that workers fill with Parquet files. Half a set would pass for a whole."""
    store.check_folder(folder)
    if store.list_files(folder, ""):
        raise InputError(
            f"{printable(str(folder))}: it is not empty, and old files would mix with the new.\nChoose another --out."
        )
    with store.marked(store.absolute(folder)) as marker:
        try:
            yield marker
        except BaseException:
            for file in store.list_files(folder, ".parquet"):
                if store.name_of(file).startswith("part-"):
                    store.remove(file)
            raise


def _is_ours(file: store.Location) -> bool:
    name, content = store.name_of(file), store.read_bytes(file)
    if name.endswith(".zip"):
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                return {"format_version", "rayca"} <= json.loads(archive.read("manifest.json")).keys()
        except (zipfile.BadZipFile, KeyError, ValueError, AttributeError):
            return False
    if name in ("graph.png", "graph.json") and store.is_file(page := store.renamed(file, "graph.html")):
        return _is_ours(page)
    return (
        not content
        or _PAGE_STYLE in content[:4096]
        or content.startswith(SIGNED.encode())
        or _hash(content) in _recorded(file)
    )


def _recorded(file: store.Location) -> list[str]:
    return store.read_bytes(record).decode(errors="replace").split() if store.is_file(record := _record(file)) else []


def _record(file: store.Location) -> str:
    return store.renamed(file, f".{store.name_of(file)[:100]}.rayca")


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
