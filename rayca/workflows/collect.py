"""Generating logs and trials from a task."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rayca.core import store
from rayca.core.settings import MAX_STEPS
from rayca.core.types import ARMS, Column, Episodes, Schema, concatenate, cut_off, stream, unused_name
from rayca.core.workers import parallel_map
from rayca.data.writer import columns_for, to_frame
from rayca.errors import InputError
from rayca.metrics.returns import played_with_chances
from rayca.policies.policy import Policy
from rayca.policies.roll_out import RollOut
from rayca.simulation.rollout import rollout
from rayca.tasks import make_task
from rayca.tasks.task import Task


def collect(
    task: Task,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    expert: str | None = None,
    horizon: int | None = None,
    domain: str | Sequence[str] | None = None,
    seed: int = 0,
    policy: Policy | None = None,
) -> Episodes:
    """Return a trial, of any `policy`, or with an expert a log, split evenly over the domains.

    Within each domain, a smaller dataset is a prefix of a larger one.
    """
    schema, shares = allot(task, episodes, steps, expert, horizon, domain)
    parts = []
    for position, (name, share) in enumerate(shares.items()):
        source = Source(task.name, name, expert, horizon, seed, policy)
        part = _in_steps(source, share) if steps else _in_episodes(source, share)
        parts.append(replace(part, schema=schema, domains=np.full(len(part), position)))
    return concatenate(parts).marked(confounded=expert is not None)


def rolled_out(task: Task, episodes: int | None, plan: RollOut, wanted: Mapping[str, Any]) -> pd.DataFrame:
    """Return the file of a roll-out. Today's practice is the expert or, with none, chance."""
    if not episodes:
        raise InputError("a roll-out is one file of whole episodes.\nGive --episodes, and name a file with --out.")
    rng = stream(wanted["seed"], "arms" + plan.salt)
    seed, arms = int(rng.integers(2**32)), rng.integers(2, size=episodes)  # no episode repeats one of the fit's
    ways: list[dict[str, Any]] = [{**wanted, other: None, "seed": seed} for other in ("policy", "expert")]
    parts = [collect(task, **way) for way in ways]
    frame = to_frame(concatenate(parts).select(arms * episodes + stream(seed, "order").permutation(episodes)))
    names = columns_for(parts[1])
    frame.insert(2, unused_name("arm", {*frame}), np.array(ARMS)[arms[frame[names.episode]]])
    return frame


def allot(
    task: Task,
    episodes: int | None,
    steps: int | None,
    expert: str | None,
    horizon: int | None,
    domain: str | Sequence[str] | None,
) -> tuple[Schema, dict[str, int]]:
    """Return the data's schema, and how many episodes or steps each domain gives."""
    if expert:
        task.expert(expert)
    most = steps or (episodes or 0) * (horizon or task.simulator.horizon)
    if most > MAX_STEPS:
        raise InputError(f"this would take up to {most:,} steps, and the limit is {MAX_STEPS:,}.\nAsk for fewer.")
    names = list(task.in_domains(domain))[: steps or episodes]
    schema = replace(task.simulator.schema, domain=Column("domain", tuple(names)) if task.domains else None)
    return schema, {name: len(range(at, steps or episodes or 0, len(names))) for at, name in enumerate(names)}


@dataclass(frozen=True)
class Source:
    """An endless run of one domain's episodes. It names its task, so that any process can make any block."""

    task: str
    domain: str
    expert: str | None
    horizon: int | None
    seed: int
    policy: Policy | None = None

    def block(self, number: int) -> Episodes:
        task = make_task(self.task)
        if self.policy:  # each policy has luck of its own, so that no trial repeats the cases that chose it
            system, stage = task.domains.get(self.domain, task.simulator), f"{zlib.crc32(store.pack(self.policy, {}))}"
            rng, name = stream(self.seed, stage + self.domain, number), f"the task {task.name}"
            return played_with_chances(
                system, name, self.policy, task.block, rng, self.horizon or system.horizon, self.policy.stride
            )
        behaviour = task.expert(self.expert) if self.expert else task.random
        rng = stream(self.seed, ("log" if self.expert else "trial") + self.domain, number)
        return rollout(task.domains.get(self.domain, task.simulator), behaviour, task.block, rng, self.horizon)


def _in_episodes(source: Source, count: int) -> Episodes:
    size = make_task(source.task).block
    *whole, last = parallel_map(Source.block, source, range(-(-count // size)))
    return concatenate([*whole, last.select(slice(count - size * len(whole)))])


def _in_steps(source: Source, steps: int) -> Episodes:
    blocks = [source.block(0)]
    while (missing := steps - sum(len(each.actions) for each in blocks)) > 0:
        more = -(-missing // len(blocks[0].actions))
        blocks += parallel_map(Source.block, source, range(len(blocks), len(blocks) + more))
    return _first_steps(concatenate(blocks), steps)


def _first_steps(episodes: Episodes, steps: int) -> Episodes:
    """Keep exactly `steps` decisions, cutting the last episode off."""
    kept = episodes.select(episodes.first_steps < steps)
    return cut_off(kept, steps - kept.first_steps)
