"""Work that may start actors of its own, as Ray tasks. Unlike an actor, a task lends out its CPU while it waits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import ray

from rayca.core.workers import Result
from rayca.distributed.actors import RETRIES, result_of
from rayca.distributed.capacity import Bundle, wait_for_room
from rayca.distributed.runtime import Cluster, as_current, current_cluster


def as_tasks(calls: Sequence[Callable[[], Result]], needs: Bundle) -> list[Result]:
    wait_for_room([{name: need for name, need in needs.items() if need}])
    task = ray.remote(num_cpus=needs["CPU"], num_gpus=needs.get("GPU", 0), max_retries=RETRIES)(_call)
    return result_of([task.remote(call, replace(current_cluster(), reserved=True)) for call in calls])


def _call(call: Callable[[], Result], cluster: Cluster) -> Result:
    with as_current(cluster):
        return call()
