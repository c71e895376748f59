"""Benchmark tasks: true systems with known answers."""

import ast
import inspect
import os
import re
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from rayca.core.importing import import_module
from rayca.core.registry import TASKS
from rayca.errors import InputError, printable, quoted
from rayca.tasks.from_file import file_task
from rayca.tasks.task import Task


def make_task(name: str, seed: int = 0) -> Task:
    """Return a `.pomdp` file, or a built-in task, Gymnasium id or `module:function` with any `(key=value, ...)`.

    An argument whose value is the word `SEED` gets `seed`.
    """
    name = re.sub(r"=\s*SEED(?=\s*[,)])", f"={seed}", name)
    from_file = name.lower().endswith(".pomdp") and os.path.isfile(name)
    return _made(name, (os.path.abspath(name), os.stat(name).st_mtime_ns) if from_file else None)


@lru_cache(maxsize=32)
def _made(name: str, version: object) -> Task:
    if name.lower().endswith(".pomdp"):
        return file_task(name)
    bare, arguments = _parsed(name)
    if bare in TASKS.built_in:
        return replace(_called(bare, arguments)(), name=name)
    from rayca.tasks.external import gymnasium_task, is_registered, registered_task  # loads Gymnasium

    if ":" in bare:
        import_module(bare, "task")  # it may register an id, as in Gymnasium's own `module:Id-v0`
    last = bare.rpartition(":")[2]
    if bare not in TASKS.installed and (is_registered(last) or re.fullmatch(r".+-v\d+", last)):
        return replace(
            registered_task(last, arguments), name=name, fingerprint=TASKS.source(bare) if ":" in bare else None
        )
    make = _called(bare, arguments)
    made = make()
    return replace(made if isinstance(made, Task) else gymnasium_task(make), name=name, fingerprint=TASKS.source(bare))


def _parsed(name: str) -> tuple[str, dict[str, Any]]:
    """The arguments are read as literals, and never run."""
    bare, bracket, rest = name.partition("(")
    if not bracket:
        return name, {}
    try:
        call = ast.parse(f"task({rest}", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
            words = {key.arg: key.value for key in call.keywords if key.arg}
            if len(words) == len(call.keywords):
                return bare.strip(), {key: ast.literal_eval(value) for key, value in words.items()}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise InputError(
        f"the task {quoted(name)}: its arguments cannot be read.\n"
        "Name each, as in mine:plant(leak=0.1, kind='round'). In YAML and in a shell, put the whole task in quotes."
    )


def _called(name: str, arguments: dict[str, Any]) -> partial[Any]:
    if not callable(make := TASKS.load(name)):
        raise InputError(f"the task {quoted(name)} is no function.\nWrite one that returns a gymnasium.Env.")
    try:
        inspect.signature(make).bind(**arguments)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the task {quoted(name)} cannot be called: {printable(str(error))}.\n"
            f"Give its arguments as in {printable(name)}(key=value)."
        ) from None
    return partial(make, **arguments)
