"""`study.json`: what a report must know beyond the rows, so that it needs no plug-in."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ValidationError

from rayca.core import store
from rayca.errors import InputError, printable
from rayca.protocols.metric import MetricInfo
from rayca.tasks.task import Task


class TaskFacts(BaseModel):
    targets: tuple[str, ...] = ()
    positions: dict[str, tuple[int, int]] = {}
    causes: tuple[str, ...] = ()
    effects: tuple[str, ...] = ()
    edges: tuple[tuple[str, str], ...] | None = None

    @classmethod
    def of(cls, task: Task) -> TaskFacts:
        facts, schema = cls(targets=task.targets, positions=dict(task.positions)), task.simulator.schema
        if task.edges is not None:
            facts.effects, facts.edges = tuple(each.name for each in schema.observations), tuple(sorted(task.edges))
            facts.causes = (*facts.effects, *(each.name for each in schema.actions), *["domain"] * bool(task.domains))
        return facts


class About(BaseModel):
    compare: list[str] = []  # the keys that, with the method, tell the report's variants apart
    reference: str | None = None  # the method that is tested against the others
    settings: dict[str, Any] = {}  # plug-ins' keys, and their defaults
    metrics: dict[str, MetricInfo] = {}  # plug-ins' columns
    tasks: dict[str, TaskFacts] = {}

    def over(self, older: About) -> About:
        """Add what an earlier sweep into the same folder knew."""
        tables = {name: getattr(older, name) | getattr(self, name) for name in ("settings", "metrics", "tasks")}
        return About(compare=self.compare or older.compare, reference=self.reference or older.reference, **tables)


def read_about(folders: Iterable[store.Location]) -> About:
    about = About()
    for file in filter(store.is_file, (store.join(folder, "study.json") for folder in folders)):
        try:
            found = About.model_validate(store.read_json(file), extra="forbid")
        except ValidationError:
            raise InputError(
                f"{printable(file)}: it is damaged, or rayca did not write it.\nRemove it, or choose another --out."
            ) from None
        about = about.over(found).model_copy(update={"compare": list(dict.fromkeys(about.compare + found.compare))})
    return about


def write_about(folder: store.Location, about: About) -> None:
    if content := about.over(read_about([folder])).model_dump(mode="json", exclude_defaults=True):
        store.write_atomically(store.join(folder, "study.json"), json.dumps(content).encode() + b"\n")
