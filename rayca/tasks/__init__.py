"""Benchmark tasks: true systems with known answers."""

import os
import re
from collections.abc import Callable
from functools import lru_cache, partial

from rayca.errors import InputError, choices, quoted
from rayca.tasks.cartpole import cartpole
from rayca.tasks.door import door
from rayca.tasks.from_file import file_task
from rayca.tasks.gridworld import gridworld
from rayca.tasks.inventory import inventory
from rayca.tasks.task import Task
from rayca.tasks.tiger import tiger
from rayca.tasks.var import var

TASKS: dict[str, Callable[[], Task]] = {
    "door": door,
    "tiger": tiger,
    "gridworld": gridworld,
    "var": partial(var, scaled=False),
    "var-scaled": partial(var, scaled=True),
    "cartpole-noisy-sd": partial(cartpole, windy=False, heterogeneous=False),
    "cartpole-windy-sd": partial(cartpole, windy=True, heterogeneous=False),
    "cartpole-noisy-hd": partial(cartpole, windy=False, heterogeneous=True),
    "cartpole-windy-hd": partial(cartpole, windy=True, heterogeneous=True),
    "inventory": inventory,
}


def make_task(name: str) -> Task:
    """Return a built-in task, a `.pomdp` file, a Gymnasium id or a `module:function`."""
    from_file = name.lower().endswith(".pomdp") and os.path.isfile(name)
    return _made(name, (os.path.abspath(name), os.stat(name).st_mtime_ns) if from_file else None)


@lru_cache(maxsize=32)
def _made(name: str, version: object) -> Task:
    if name in TASKS:
        return TASKS[name]()
    if name.lower().endswith(".pomdp"):
        return file_task(name)
    from rayca.tasks.external import external_task, is_registered  # loads Gymnasium

    if ":" in name or is_registered(name) or re.fullmatch(r".+-v\d+", name):
        return external_task(name)
    raise InputError(
        f"there is no task {quoted(name)}.\n{choices(name, TASKS)} "
        "A task can also be a .pomdp file, a Gymnasium id such as CartPole-v1, or module:function."
    )
