"""Replacing several files of a folder: all of them, or none, wherever the process is killed.

A save keeps a copy of each earlier file, lists them in a journal, moves the new files in, and removes the journal.
While there is a journal, readers take the copies, and the next save puts them back.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from rayca.core import store
from rayca.errors import InputError, printable

_JOURNAL = "saving"


def write_together(folder: store.Location, files: Mapping[str, bytes | None]) -> None:
    """None removes a file."""
    if folders := [name for name in files if store.is_folder(store.join(folder, name))]:
        raise InputError(f"{printable(store.join(folder, folders[0]))}: this is a folder.\nChoose another --out.")
    try:
        store.make_folder(folder)
        with locked(folder):
            _undo(folder, files)
            try:
                _replace(folder, files)
            finally:
                _undo(folder, files)
    except OSError as error:
        raise store.unwritable(folder, error) from None


@contextmanager
def read_together(folder: store.Location) -> Iterator[Callable[[str], str]]:
    """Yield what finds each file of the last whole save, by its name."""
    with locked(folder, shared=True):
        unfinished = _journal(folder)

        def find(name: str) -> str:
            if unfinished.get(name) is False:
                raise InputError(f"{printable(str(folder))}: its first save was interrupted.\nFit again.")
            return _aside(folder, name, "old") if name in unfinished else store.join(folder, name)

        yield find


def _replace(folder: store.Location, files: Mapping[str, bytes | None]) -> None:
    existed = {name: store.is_file(store.join(folder, name)) for name in files}
    for name, content in files.items():
        if content is not None:
            store.write_bytes(_aside(folder, name, "new"), content)
        if existed[name]:
            store.write_bytes(_aside(folder, name, "old"), store.read_bytes(store.join(folder, name)))
    store.write_bytes(_aside(folder, _JOURNAL, "new"), json.dumps(existed).encode())
    store.move(_aside(folder, _JOURNAL, "new"), _aside(folder, _JOURNAL, "json"))
    for name, content in files.items():
        if content is None:
            store.remove(store.join(folder, name))
        else:
            store.move(_aside(folder, name, "new"), store.join(folder, name))
    store.remove(_aside(folder, _JOURNAL, "json"))


def _undo(folder: store.Location, names: Iterable[str]) -> None:
    """Put back what an unfinished save replaced, and clear up. It may itself be interrupted, and done again."""
    unfinished = _journal(folder)
    for name, existed in unfinished.items():
        file = store.join(folder, name)
        if not existed:
            store.remove(file)
            continue
        earlier = store.read_bytes(_aside(folder, name, "old"))
        if not store.is_file(file) or store.read_bytes(file) != earlier:
            store.write_bytes(_aside(folder, name, "new"), earlier)
            store.move(_aside(folder, name, "new"), file)
    store.remove(_aside(folder, _JOURNAL, "json"))
    for name in {*names, *unfinished, _JOURNAL}:
        store.remove(_aside(folder, name, "new"))
        store.remove(_aside(folder, name, "old"))


def _journal(folder: store.Location) -> dict[str, bool]:
    """Return the files of an unfinished save, and whether each was there before it."""
    file = _aside(folder, _JOURNAL, "json")
    listed = store.read_json(file) if store.is_file(file) else {}
    return {os.path.basename(name): bool(existed) for name, existed in listed.items()}


def _aside(folder: store.Location, name: str, kind: str) -> str:
    return store.join(folder, f".rayca-{name}.{kind}")


@contextmanager
def locked(folder: store.Location, shared: bool = False) -> Iterator[None]:
    """Keep other processes out of a folder or a file, where the system can. Elsewhere `load` refuses a mixture."""
    with ExitStack() as stack:
        if sys.platform != "win32" and not store.is_uri(folder):
            import fcntl

            with suppress(OSError):
                stack.callback(os.close, handle := os.open(store.absolute(folder), os.O_RDONLY))
                fcntl.flock(handle, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
