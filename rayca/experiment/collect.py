"""Generating logs and trials from a task."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rayca.core import Column, Episodes, concatenate, stream
from rayca.errors import InputError
from rayca.experiment.config import MAX_STEPS
from rayca.rollout import rollout
from rayca.tasks.task import Task

_BLOCK_EPISODES = 1024


def collect(
    task: Task,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    expert: str | None = None,
    horizon: int | None = None,
    domain: str | Sequence[str] | None = None,
    seed: int = 0,
) -> Episodes:
    """Return a trial or, with an expert, a log, split evenly over the domains.

    Within each domain, a smaller dataset is a prefix of a larger one.
    """
    behaviour = task.expert(expert) if expert else task.random
    most = steps or (episodes or 0) * (horizon or task.simulator.horizon)
    if most > MAX_STEPS:
        raise InputError(f"this would take up to {most:,} steps, and the limit is {MAX_STEPS:,}.\nAsk for fewer.")
    simulators = dict(list(task.in_domains(domain).items())[: steps or episodes])
    schema = replace(task.simulator.schema, domain=Column("domain", tuple(simulators)) if task.domains else None)
    parts = []
    for position, (name, simulator) in enumerate(simulators.items()):
        share = len(range(position, steps or episodes or 0, len(simulators)))
        blocks: list[Episodes] = []
        while sum(len(each.actions) if steps else len(each) for each in blocks) < share:
            rng = stream(seed, ("log" if expert else "trial") + name, len(blocks))
            blocks.append(rollout(simulator, behaviour, _BLOCK_EPISODES, rng, horizon))
        part = _first_steps(concatenate(blocks), share) if steps else concatenate(blocks).select(slice(share))
        parts.append(replace(part, schema=schema, domains=np.full(len(part), position)))
    return concatenate(parts).marked(confounded=expert is not None)


def _first_steps(episodes: Episodes, steps: int) -> Episodes:
    """Keep exactly `steps` decisions, cutting the last episode off."""
    kept = episodes.select(episodes.first_steps < steps)
    lengths = np.minimum(kept.lengths, steps - kept.first_steps)
    return Episodes(
        kept.schema,
        lengths,
        kept.observations[: steps + len(kept)],
        kept.actions[:steps],
        kept.rewards[:steps],
        kept.terminated & (lengths == kept.lengths),
        kept.confounded,
        kept.domains,
    )
