"""A pool of Ray actors that takes whole pieces of work: blocks of data, starts, folds and members."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any
from uuid import uuid4

import ray

from rayca.core.parts import Parts
from rayca.core.workers import Result, Workers, using
from rayca.distributed.capacity import Bundle, Patience, present
from rayca.distributed.runtime import connected, current_cluster
from rayca.errors import InputError

RETRIES = 3
LOST = ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError  # Ray's memory monitor raises the second
_FEWEST, _MOST = 8, 16  # actors on a cluster, where the user names no number
_KEPT = 4  # shared objects


class Worker:
    """Its only state is a cache, so a new one serves as well."""

    def __init__(self) -> None:
        self._kept: dict[ray.ObjectRef, Any] = {}

    def ready(self) -> None: ...

    def call(self, function: Callable[..., Result], shared: list[ray.ObjectRef], item: Any) -> Result:
        """`shared` is in a list, so that Ray does not fetch it for each call."""
        (key,) = shared
        self._kept[key] = self._kept.pop(key) if key in self._kept else ray.get(key)
        if len(self._kept) > _KEPT:
            del self._kept[next(iter(self._kept))]
        return function(self._kept[key], item)


class Actors(Workers):
    """Every actor is asked for at once, so that an autoscaler sees the demand. Work goes to those that have come."""

    def __init__(self, count: int, needs: Bundle, name: str, beside_rllib: bool = False) -> None:
        self.count, self.needs, self.name, self.beside_rllib = count, needs, name, beside_rllib
        self._kind = ray.remote(num_cpus=needs["CPU"], num_gpus=needs.get("GPU", 0))(Worker)
        self._patience, self._changed = Patience([needs]), threading.Condition()
        self._actors: dict[int, Any] = {}
        self._starting: dict[ray.ObjectRef, int] = {}
        self._idle: set[int] = set()
        self._shared: list[tuple[Any, ray.ObjectRef]] = []
        self._closed = False

    def map(self, function: Callable[..., Result], shared: Any, items: Sequence[Any], compiled: bool) -> list[Result]:
        with self._changed:
            sent = next((ref for kept, ref in self._shared if kept is shared), None) or ray.put(shared)
            self._shared = [*(pair for pair in self._shared if pair[1] != sent), (shared, sent)][-_KEPT:]
        threads = ThreadPoolExecutor(self.count)
        try:
            calls = [partial(self._call, at % self.count, function, [sent], item) for at, item in enumerate(items)]
            return [each.result() for each in [threads.submit(copy_context().run, call) for call in calls]]
        except KeyboardInterrupt:
            self.close()  # or the threads would wait for their actors
            raise
        finally:
            threads.shutdown(cancel_futures=True)

    def calls(self, calls: Sequence[Callable[[], Result]]) -> list[Result]:
        """RLlib starts actors of its own, so work that may hold its training goes to tasks, which make room."""
        if not self.beside_rllib:
            return super().calls(calls)
        from rayca.distributed.tasks import as_tasks

        self.release()
        return as_tasks(calls, self.needs)

    def parts(self, loads: Sequence[Callable[[], Any]]) -> Parts:
        from rayca.distributed.data import DataParts

        return DataParts.of(loads, self)

    def _call(self, preferred: int, *arguments: Any) -> Any:
        for _ in range(1 + RETRIES):
            number, actor = self._take(preferred)
            lost = False
            try:
                return result_of(actor.call.remote(*arguments))
            except LOST:
                lost = True
                ray.kill(actor)  # it may only be out of reach
            finally:
                with self._changed:
                    if lost:
                        self._actors.pop(number, None)
                    else:
                        self._idle.add(number)
                    self._changed.notify()
        raise InputError(
            f"a piece of work lost its worker {1 + RETRIES} times.\nCheck the nodes' memory, and Ray's logs."
        )

    def _take(self, preferred: int) -> tuple[int, Any]:
        """Wait for an idle actor. The preferred one holds what the same position was given last time."""
        with self._changed:
            while not self._closed:
                for number in set(range(self.count)) - self._actors.keys():
                    self._actors[number] = self._kind.options(
                        name=f"{self.name}-{uuid4().hex[:6]}-worker-{number}"
                    ).remote()
                    self._starting[self._actors[number].ready.remote()] = number
                if self._starting:
                    come = ray.wait(list(self._starting), num_returns=len(self._starting), timeout=0)[0]
                    self._idle |= {self._starting.pop(each) for each in come}
                if self._idle:
                    self._idle.remove(number := preferred if preferred in self._idle else min(self._idle))
                    return number, self._actors[number]
                self._patience.check()
                self._changed.wait(0.1)
        raise KeyboardInterrupt

    def release(self) -> None:
        with self._changed:
            for actor in self._actors.values():
                ray.kill(actor)
            self._actors, self._starting, self._idle = {}, {}, set()

    def close(self) -> None:
        self._closed = True
        self.release()


def result_of(call: Any) -> Any:
    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise


@contextmanager
def on_ray(
    count: int | None,
    address: str | None,
    wait: float | None,
    name: str,
    device: str = "cpu",
    beside_rllib: bool = False,
) -> Iterator[str]:
    """Send the work inside the block to actors, on the cluster at `address` or on an embedded Ray.

    Yield the device that they have reserved: with `auto`, a GPU each if the nodes that are there have enough.
    """
    with connected(address, wait, dashboard=False):
        fixed = current_cluster().wait is None
        room, fewest = ("GPU", 1) if device.startswith("cuda") else ("CPU", 1 if fixed else _FEWEST)
        count = count or min(max(int(present(room)), fewest), _MOST)
        device = device if device != "auto" else "cuda" if present("GPU") >= count else "cpu"
        needs = {"CPU": 1.0, "GPU": float(device.startswith("cuda"))}
        if fixed:  # a small machine takes more workers than it has cores or GPUs: the answer is the same
            needs = {
                key: need and min(need, 1 / -(-count // (present(key) or 1))) * 1000 // 1 / 1000
                for key, need in needs.items()
            }
        with closing(Actors(count, needs, name, beside_rllib)) as pool, using(pool):
            yield device
