"""Generating more episodes than one process should hold, as a folder of Parquet files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from rayca.core import store
from rayca.core.outputs import new_folder
from rayca.core.types import Schema, concatenate
from rayca.core.workers import parallel_map
from rayca.data.writer import to_frame
from rayca.policies.policy import Policy
from rayca.tasks import make_task
from rayca.tasks.task import Task
from rayca.workflows.collect import Source, allot

_FILE_STEPS = 500_000


def collect_files(
    task: Task,
    folder: store.Location,
    *,
    episodes: int,
    expert: str | None,
    horizon: int | None,
    domain: str | Sequence[str] | None,
    seed: int,
    policy: Policy | None,
) -> pd.DataFrame:
    """Write the episodes that `collect` gives, each file by the worker that made it, and return the files' list."""
    schema, shares = allot(task, episodes, None, expert, horizon, domain)
    size = task.block * max(1, _FILE_STEPS // (task.block * (horizon or task.simulator.horizon)))
    parts, before = [], 0
    for name, share in shares.items():
        source = Source(task.name, name, expert, horizon, seed, policy)
        parts += [(source, range(first, min(first + size, share)), before) for first in range(0, share, size)]
        before += share
    with new_folder(folder) as marker:
        return pd.DataFrame(parallel_map(_write_part, (schema, marker), parts))


def _write_part(shared: tuple[Schema, str], part: tuple[Source, range, int]) -> dict[str, Any]:
    (schema, marker), (source, wanted, before) = shared, part
    store.check_shared(marker)
    size = make_task(source.task).block
    blocks = [source.block(first // size) for first in wanted[::size]]
    position = int(schema.domain.encode(source.domain)) if schema.domain else 0
    episodes = concatenate(blocks).select(slice(len(wanted)))
    frame = to_frame(replace(episodes, schema=schema, domains=episodes.domains + position))
    frame["episode"] += before + wanted.start
    file = store.renamed(marker, f"part-{before + wanted.start:08d}.parquet")
    store.write_atomically(file, frame.to_parquet(index=False))
    return {"file": file, "rows": len(frame), "episodes": len(episodes)}
