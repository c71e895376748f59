"""What the tasks with continuous states share: domains that differ in one hidden number, and a true graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from rayca.core.types import Array, Column, Rng, Schema, Simulator
from rayca.tasks.task import Task


def numbered(prefix: str, count: int, labels: tuple[int, ...] | None = None) -> tuple[Column, ...]:
    return tuple(Column(f"{prefix}_{number}", labels) for number in range(count))


def continuous_task(
    name: str,
    system: Callable[[float], Simulator],
    parameters: Mapping[str, float],
    graph: str,
    steps: int,
    success: float | None = None,
) -> Task:
    """`graph` has a row of digits for each next state: its parents among states, actions and the domain."""
    domains = {domain: system(parameter) for domain, parameter in parameters.items()}
    first = next(iter(domains.values()))
    schema = first.schema
    causes = [column.name for column in schema.observations + schema.actions] + ["domain"] * (len(domains) > 1)
    edges = frozenset(
        (cause, effect.name)
        for effect, row in zip(schema.observations, graph.split(), strict=True)
        for cause, digit in zip(causes, row, strict=False)
        if digit == "1"
    )
    task = Task(
        name, first, lambda state, _, __, rng: random_actions(schema, len(state), rng), edges=edges, success=success
    )
    limits = np.repeat([[-1.0], [1.0]], len(schema.actions), axis=1)
    return replace(task, steps=steps, action_range=limits, domains=domains if len(domains) > 1 else {})


def random_actions(schema: Schema, count: int, rng: Rng) -> Array:
    """Continuous actions run from -1 to 1."""
    return np.column_stack(
        [
            rng.integers(len(column.labels), size=count) if column.labels else rng.uniform(-1, 1, count)
            for column in schema.actions
        ]
    ).astype(float)
