"""Clocks and gauges that the benchmarks share."""

import os
import resource
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

Figures = dict[str, Any]
SEEDS = range(1000, 1010)


def timed(work: Callable[[], Any], clock: Callable[[], float] = time.process_time) -> tuple[float, Any]:
    started = clock()
    result = work()
    return clock() - started, result


def fastest(
    work: Callable[[], Any], repeats: int = 5, clock: Callable[[], float] = time.process_time
) -> tuple[float, Any]:
    """The first call compiles, and is not counted."""
    result = work()
    return min(timed(work, clock)[0] for _ in range(repeats)), result


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def allocated_megabytes(work: Callable[[], Any]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def keep_to_one_core() -> None:
    """JAX and scipy's trees obey no thread setting."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
