"""Benchmark tasks: true systems with known answers."""

from collections.abc import Callable
from functools import partial

from rayca.errors import InputError, choices, quoted
from rayca.tasks.cartpole import cartpole
from rayca.tasks.door import door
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
    if name not in TASKS:
        raise InputError(f"there is no task {quoted(name)}.\n{choices(name, TASKS)}")
    return TASKS[name]()
