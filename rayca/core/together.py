"""Replacing several files of a folder: all of them, or none."""

from __future__ import annotations

import os
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from rayca.core import store
from rayca.errors import InputError, printable


def write_together(folder: store.Location, files: Mapping[str, bytes | None]) -> None:
    """Write everything under hidden names first, so that only renaming is left to fail. None removes a file."""
    (system, path), mark = store.locate(folder), uuid.uuid4().hex
    new, old = ({name: f".{mark}.{at}.{kind}" for at, name in enumerate(files)} for kind in ("part", "old"))
    changed: list[str] = []
    with ExitStack() as stack:
        for name, content in files.items():
            if store.is_folder(store.join(folder, name)):
                raise InputError(f"{printable(store.join(folder, name))}: this is a folder.\nChoose another --out.")
            if content is not None:
                stack.callback(store.remove, store.join(folder, new[name]))
                store.write_atomically(store.join(folder, new[name]), content, name)
        stack.enter_context(locked(folder))
        earlier = [name for name in files if store.is_file(store.join(folder, name))]
        try:
            for name in earlier:
                stack.callback(store.remove, store.join(folder, old[name]))
                system.copy_file(f"{path}/{name}", f"{path}/{old[name]}")
            for name, content in files.items():
                if content is None:
                    store.remove(store.join(folder, name))
                else:
                    system.move(f"{path}/{new[name]}", f"{path}/{name}")
                changed.append(name)
        except BaseException as error:
            for name in changed:
                if name in earlier:
                    system.move(f"{path}/{old[name]}", f"{path}/{name}")
                else:
                    store.remove(store.join(folder, name))
            if isinstance(error, OSError):
                raise store.unwritable(folder, error) from None
            raise


@contextmanager
def locked(folder: store.Location, shared: bool = False) -> Iterator[None]:
    """Keep other processes' saves out, where the system locks folders. Elsewhere `load` still refuses a mixture."""
    with ExitStack() as stack:
        if sys.platform != "win32" and not store.is_uri(folder):
            import fcntl

            with suppress(OSError):
                stack.callback(os.close, handle := os.open(store.absolute(folder), os.O_RDONLY))
                fcntl.flock(handle, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
