"""Files on disk or in a bucket: whole or absent, and never holding code."""

from __future__ import annotations

import dataclasses
import io
import json
import math
import os
import posixpath
import shutil
import socket
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
from pyarrow import fs

from rayca.core.registry import stored_name, stored_type
from rayca.core.types import Array
from rayca.errors import InputError, printable, quoted

Location = str | os.PathLike[str]

ARCHIVE_VERSION = 1
MAX_UNPACKED_BYTES = 2**31
_BUCKETS = ("s3", "gcs", "abfs")  # an object appears whole there, and may not be movable


def is_uri(location: Location) -> bool:
    return "://" in str(location)


def _parts(location: Location) -> tuple[str, str]:
    """Return the path, and any `?options` of a URI. A local name may hold a question mark."""
    path, mark, options = str(location).partition("?")
    return (path, mark + options) if is_uri(location) else (str(location), "")


def locate(location: Location) -> tuple[fs.FileSystem, str]:
    """Return the file system and path of a local path or a URI such as `s3://bucket/folder`."""
    if not is_uri(location):
        return fs.LocalFileSystem(), Path(location).expanduser().resolve().as_posix()
    path, options = _parts(location)
    scheme, _, rest = path.partition("://")
    host, _, key = rest.partition("/")
    try:
        system, root = _root(f"{scheme}://{host}/{options}")
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{printable(str(location))}: {error}.\nGive a folder, or a URI such as s3://bucket/folder."
        ) from None
    return system, posixpath.join(root, unquote(key)).rstrip("/") or "/"


@cache
def _root(uri: str) -> tuple[fs.FileSystem, str]:
    """Making a bucket's client looks up its region and keys, so that is done once."""
    return fs.FileSystem.from_uri(uri)


def absolute(location: Location) -> str:
    """Return a form of a location that means the same in any process."""
    path, options = _parts(location)
    return path.rstrip("/") + options if is_uri(location) else locate(location)[1]


def join(folder: Location, *names: str) -> str:
    path, options = _parts(folder)
    return posixpath.join(path, *(quote(name, safe="/=") if is_uri(folder) else name for name in names)) + options


def name_of(location: Location) -> str:
    return posixpath.basename(locate(location)[1] if is_uri(location) else Path(location).as_posix())


def renamed(location: Location, name: str) -> str:
    """Return the location of another name in the same folder."""
    path, options = _parts(location)
    return join(posixpath.dirname(path) + options if is_uri(location) else os.path.dirname(path), name)


def names_a_folder(location: Location) -> bool:
    return _parts(location)[0].endswith(("/", os.sep))


@contextmanager
def reaching(location: Location) -> Iterator[tuple[fs.FileSystem, str]]:
    """Yield what `locate` gives, and explain a bucket that refuses or does not answer."""
    try:
        yield locate(location)
    except OSError as error:
        raise unreadable(location, error) from None


def unreadable(location: Location, error: OSError) -> InputError:
    """Only a file that is known to be absent is called so."""
    if isinstance(error, FileNotFoundError):
        return InputError(f"{printable(str(location))}: there is no such file.\nCheck the path.")
    return InputError(
        f"{printable(str(location))}: it cannot be reached ({printable(str(error))}).\n"
        "Check the path and, for a bucket, its keys and options."
    )


def is_folder(location: Location) -> bool:
    with reaching(location) as (system, path):
        return bool(system.get_file_info(path).type == fs.FileType.Directory)


def is_file(location: Location) -> bool:
    with reaching(location) as (system, path):
        return bool(system.get_file_info(path).is_file)


def starts_with(location: Location, mark: bytes) -> bool:
    if not is_file(location):
        return False
    with reaching(location) as (system, path), system.open_input_file(path) as file:
        return bool(file.read(len(mark)) == mark)


def check_folder(location: Location) -> None:
    """Refuse, before any work is done, an output folder that could not be written."""
    system, path = locate(location)
    if not isinstance(system, fs.LocalFileSystem):
        _check_bucket(location)
        with marked(location):
            return
    nearest = next(each for each in (Path(path), *Path(path).parents) if os.path.exists(each))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{printable(str(nearest))}: this is not a folder that can be written.\nChoose another --out.")


def _check_bucket(location: Location) -> None:
    """Some servers create a mistyped bucket on the first upload. A key that may not ask is tried by writing."""
    system, path = locate(location)
    with suppress(OSError):
        if system.type_name in _BUCKETS and system.get_file_info(path.split("/")[0]).type == fs.FileType.NotFound:
            raise InputError(
                f"{printable(str(location))}: it cannot be written, as there is no such bucket.\nCreate it first."
            )


@contextmanager
def marked(folder: Location) -> Iterator[str]:
    """Yield a file in the folder, by which another node can tell that it sees the same one."""
    marker, new = join(folder, f".probe-{uuid.uuid4().hex}"), not is_uri(folder) and not is_folder(folder)
    write_atomically(marker, b"")
    try:
        yield marker
    finally:
        remove(marker)
        if new:
            with suppress(OSError):  # it stays if it holds anything
                os.rmdir(locate(folder)[1])


def check_shared(marker: str) -> None:
    if not is_file(marker):
        raise InputError(
            f"{printable(renamed(marker, ''))}: the node {socket.gethostname()} cannot see this folder, so its results "
            "would be lost.\nGive an --out that every node mounts at the same path, or a bucket."
        )


def list_files(folder: Location, suffix: str) -> list[str]:
    """Return the finished files of a folder, which need not exist."""
    with reaching(folder) as (system, path):
        names = [info.base_name for info in system.get_file_info(fs.FileSelector(path, allow_not_found=True))]
    return [join(folder, name) for name in sorted(names) if name.endswith(suffix) and not name.startswith(".")]


@contextmanager
def local_copy(location: Location) -> Iterator[Path]:
    """Yield the path of a local file, or of a temporary copy of one in a bucket."""
    if not is_uri(location):
        yield Path(location).expanduser()
        return
    with tempfile.TemporaryDirectory(prefix="rayca-") as folder:
        copy = Path(folder, "copy-" + name_of(location))
        with reaching(location) as (system, path), system.open_input_file(path) as file, copy.open("wb") as out:
            shutil.copyfileobj(file, out, 2**24)
        yield copy


def read_bytes(location: Location) -> bytes:
    with reaching(location) as (system, path), system.open_input_file(path) as file:
        return bytes(file.read())


def read_json(location: Location) -> dict[str, Any]:
    content = read_bytes(location)
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError):
        raise InputError(f"{printable(str(location))}: it is damaged.\nRemove it and sweep again.") from None


def write_atomically(location: Location, content: bytes, called: str | None = None) -> None:
    """Write so that no reader sees half a file: on a disk, under a hidden name that is then changed.

    An object appears in a bucket whole. `called` is the file's name in a message.
    """
    in_bucket = locate(location)[0].type_name in _BUCKETS
    if not in_bucket and is_folder(location):
        raise InputError(f"{printable(str(location))}: this is a folder.\nName a file.")
    first = location if in_bucket else renamed(absolute(location), f".{uuid.uuid4().hex}.part")
    try:
        make_folder(renamed(first, ""))
        write_bytes(first, content)
        if not in_bucket:
            move(first, location)
    except OSError as error:
        raise unwritable(renamed(location, called) if called else location, error) from None
    finally:
        if not in_bucket:
            with suppress(OSError):
                remove(first)


def make_folder(location: Location) -> None:
    """A bucket needs no folders, and making one there would try to create a mistyped bucket."""
    system, path = locate(location)
    if system.type_name not in _BUCKETS:
        system.create_dir(path)


def write_bytes(location: Location, content: bytes) -> None:
    system, path = locate(location)
    with system.open_output_stream(path, compression=None) as file:
        file.write(content)


def move(source: Location, target: Location) -> None:
    system, path = locate(source)
    system.move(path, locate(target)[1])


def unwritable(location: Location, error: OSError) -> InputError:
    return InputError(f"{printable(str(location))}: it cannot be written ({error}).\nChoose another --out.")


def remove(location: Location) -> None:
    system, path = locate(location)
    with suppress(FileNotFoundError):
        system.delete_file(path)


def pack(content: object, about: Mapping[str, Any], record: object = None) -> bytes:
    """Return a zip of `manifest.json` and `.npy` arrays that holds a tree of dataclasses, and perhaps a second."""
    arrays: dict[bytes, int] = {}
    manifest = {"format_version": ARCHIVE_VERSION, **about, "content": _describe(content, arrays)}
    manifest |= {} if record is None else {"record": _describe(record, arrays)}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        # A bare ZipInfo has a fixed date, so that equal contents give equal bytes.
        archive.writestr(zipfile.ZipInfo("manifest.json"), json.dumps(manifest, indent=1))
        for array, number in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{number}.npy"), array)
    return buffer.getvalue()


def unpack(location: Location, check: Callable[[Any], None]) -> tuple[Any, dict[str, Any]]:
    """Return the content of an archive, built from the stored types alone, and the rest of its manifest."""
    file = printable(str(location))
    try:
        with zipfile.ZipFile(io.BytesIO(read_bytes(location))) as archive:
            size = sum(info.file_size for info in archive.infolist())
            if size > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{file}: it unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}.\n"
                    "Check where it came from."
                )
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["format_version"] > ARCHIVE_VERSION:
                raise InputError(f"{file}: its format, {manifest['format_version']}, is too new.\nUpgrade rayca.")
            arrays = {name: _read_array(archive.read(name)) for name in archive.namelist() if name.endswith(".npy")}
            content = _build(manifest.pop("content"), arrays, file)
            check(content)
            return content, manifest | {"record": _build(manifest.get("record"), arrays, file)}
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        RuntimeError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
    ):
        raise InputError(
            f"{file}: it is cut short, damaged or not a rayca file.\nCopy it again, or fit again."
        ) from None


def _describe(value: Any, arrays: dict[bytes, int]) -> Any:
    if dataclasses.is_dataclass(value):
        fields = {field.name: _describe(getattr(value, field.name), arrays) for field in dataclasses.fields(value)}
        return {"type": stored_name(type(value)), "fields": fields}
    if isinstance(value, np.ndarray):
        np.save(saved := io.BytesIO(), value, allow_pickle=False)
        return {"array": f"{arrays.setdefault(saved.getvalue(), len(arrays))}.npy"}  # equal arrays are stored once
    if isinstance(value, tuple):
        return [_describe(item, arrays) for item in value]
    if value is None or isinstance(value, np.generic | str | int | float):
        return value.item() if isinstance(value, np.generic) else value
    raise InputError(
        f"a model or a policy holds a {quoted(type(value).__name__)}, which cannot be stored.\n"
        "Use arrays, plain values, tuples, and dataclasses marked with rayca.plugins.storable."
    )


def _build(node: Any, arrays: Mapping[str, Array], file: str) -> Any:
    if isinstance(node, list):
        return tuple(_build(item, arrays, file) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    if (kind := stored_type(name := str(node["type"]))) is None:
        module, plugged_in, _ = name.partition(":")
        cure = (
            f"Import {quoted(module)} first, or install its plug-in."
            if plugged_in
            else "Upgrade rayca, or install the plug-in that wrote it."
        )
        raise InputError(f"{file}: it holds a {quoted(name)}, which is not a type that is known here.\n{cure}")
    return kind(**{key: _build(field, arrays, file) for key, field in node["fields"].items()})


def _read_array(content: bytes) -> Array:
    """Load an array, having checked that its header does not claim more than is there."""
    file = io.BytesIO(content)
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    if math.prod(shape) * dtype.itemsize > len(content):
        raise ValueError("the array is cut short")
    return np.load(io.BytesIO(content), allow_pickle=False)
