"""Generating logs and trials from a task."""

from itertools import count

import numpy as np

from rayca.core import Episodes, concatenate, stream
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
    seed: int = 0,
) -> Episodes:
    """Return a trial or, with an expert, a log. A smaller dataset is a prefix of a larger one."""
    behaviour = task.expert(expert) if expert else task.random
    most = steps or (episodes or 0) * (horizon or task.simulator.horizon)
    if most > MAX_STEPS:
        raise InputError(f"this would take up to {most:,} steps, and the limit is {MAX_STEPS:,}.\nAsk for fewer.")
    blocks: list[Episodes] = []
    for block in count():
        rng = stream(seed, "log" if expert else "trial", block)
        blocks.append(rollout(task.simulator, behaviour, _BLOCK_EPISODES, rng, horizon))
        if sum(len(each.actions) if steps else len(each) for each in blocks) >= (steps or episodes or 0):
            break
    everything = concatenate(blocks).marked(confounded=expert is not None)
    return _first_steps(everything, steps) if steps else everything.select(slice(episodes))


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
