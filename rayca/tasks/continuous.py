"""What the tasks with continuous states share: domains that differ in one hidden number, and a true graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from rayca.core.types import Column, Simulator
from rayca.tasks.task import Task, simulator_task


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
    targets = tuple(domain for domain in ("near", "far", "remote") if domain in domains)
    systems = domains if len(domains) > 1 else first
    return simulator_task(systems, name=name, targets=targets, edges=edges, steps=steps, success=success)
