"""Benchmark tasks: true systems with known answers."""

from collections.abc import Callable

from rayca.errors import InputError, choices, quoted
from rayca.tasks.door import door
from rayca.tasks.gridworld import gridworld
from rayca.tasks.task import Task
from rayca.tasks.tiger import tiger

TASKS: dict[str, Callable[[], Task]] = {"door": door, "tiger": tiger, "gridworld": gridworld}


def make_task(name: str) -> Task:
    if name not in TASKS:
        raise InputError(f"there is no task {quoted(name)}.\n{choices(name, TASKS)}")
    return TASKS[name]()
