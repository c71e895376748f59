"""Importing what a user names as `module:object`."""

from __future__ import annotations

import hashlib
import importlib
import os
import site
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from rayca.errors import InputError, choices, printable, quoted

_named: set[str] = set()


def look_in(folders: Iterable[str]) -> None:
    """Let modules be found in these folders too. They come last, so that they hide no installed package."""
    sys.path += [folder for folder in dict.fromkeys(folders) if folder not in sys.path]


def import_module(name: str, kind: str) -> ModuleType:
    """Return the module of `module:object`. It may lie in the working folder."""
    look_in([os.getcwd()])
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(name.partition(":")[0].removesuffix(".py"))
    except (ImportError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"the {kind} {quoted(name)} cannot be imported: {printable(str(error))}.\n"
            "Run from the folder that holds the module, or install it."
        ) from None
    _named.add(module.__name__.partition(".")[0])
    return module


def own_modules() -> list[str]:
    """Return the files and packages that a user has named and not installed, and the modules beside them in use."""
    installed = (sys.prefix, sys.base_prefix, site.getuserbase(), str(Path(__file__).parents[1]))
    places = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None)
        if file and "." not in name and name != "__main__" and not file.startswith(installed):
            places[name] = Path(file).parent if Path(file).name == "__init__.py" else Path(file)
    folders = {places[name].parent for name in _named & places.keys()}
    return sorted(str(place) for place in places.values() if place.parent in folders)


def import_object(name: str, kind: str) -> Any:
    module, wanted = import_module(name, kind), name.partition(":")[2]
    if not hasattr(module, wanted):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise InputError(f"{quoted(module.__name__)} has no {kind} {quoted(wanted)}.\n{choices(wanted, own)}")
    return getattr(module, wanted)


@cache
def source_hash(module: ModuleType) -> str | None:
    """Return a hash of a module's own file, as it was when first asked. What the module imports is not seen."""
    file = getattr(module, "__file__", None)
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16] if file else None
