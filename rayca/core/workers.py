"""Spreading independent pieces of work. Who does them never changes a result."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from rayca.core.parts import Parts

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers:
    """The threads of this process. `rayca.distributed` has the same on Ray actors."""

    ranks = 1  # how many processes train one network together

    def __init__(self, threads: int | None = None) -> None:
        cap = os.environ.get("OMP_NUM_THREADS", "")
        self.count = threads or (int(cap) if cap.isdigit() and int(cap) else min(os.cpu_count() or 1, 8))

    def map(self, function: Callable[..., Result], shared: Any, items: Sequence[Any], compiled: bool) -> list[Result]:
        if self.count == 1 or not compiled:
            return [function(shared, item) for item in items]
        with ThreadPoolExecutor(self.count) as threads:
            return list(threads.map(partial(function, shared), items))

    def calls(self, calls: Sequence[Callable[[], Result]]) -> list[Result]:
        return self.map(_call, None, calls, False)

    def parts(self, loads: Sequence[Callable[[], Any]]) -> Parts:
        return Parts(loads)

    def release(self) -> None:
        """Give up what the workers reserve, until there is work again."""

    def together(self, function: Callable[[Item], Result], parts: Sequence[Item], device: str) -> Result:
        """Call `function` on every rank at once, each with its own part, and return the first rank's result."""
        return function(parts[0])


def _call(shared: None, call: Callable[[], Result]) -> Result:
    return call()


_current: ContextVar[Workers] = ContextVar("workers")


def current() -> Workers:
    return _current.get(None) or Workers(1)


@contextmanager
def using(workers: Workers) -> Iterator[None]:
    token = _current.set(workers)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def on_threads() -> Iterator[None]:
    """Our matrices are small, so BLAS's own threads would only spin beside these."""
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # torch's spinning threads stall each other on a busy machine
    with using(Workers()), threadpool_limits(1, "blas"):
        yield


def parallel_map(
    function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item], *, compiled: bool = False
) -> list[Result]:
    """Return `function(shared, item)` for each item. Threads are used only for `compiled` work, which frees the GIL.

    A worker gets `shared` once and keeps it, and the item at one position goes to the same worker if that is free.
    """
    return current().map(function, shared, items, compiled)


def parallel_calls(calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """Make each call on a worker, in order of the list: put the longest first. Any use of a device belongs in one."""
    return current().calls(calls)
