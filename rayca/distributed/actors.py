"""Workers that are Ray actors: for blocks of data, parts of a log, members of an ensemble, and ranks of a training."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from ipaddress import ip_address
from typing import Any
from uuid import uuid4

import ray

from rayca.core.workers import Item, Result, Workers, using
from rayca.distributed.checks import check_resources
from rayca.distributed.runtime import connected
from rayca.errors import InputError

RETRIES = 3
MAX_RANKS = 8  # more would leave each with only a few rows of a batch


class Worker:
    """Its only state is a cache, so a restarted one serves as well."""

    def __init__(self) -> None:
        self._kept: tuple[ray.ObjectRef | None, Any] = None, None

    def call(self, function: Callable[..., Result], shared: list[ray.ObjectRef], item: Any) -> Result:
        if self._kept[0] != shared[0]:
            self._kept = shared[0], ray.get(shared[0])
        return function(self._kept[1], item)

    def listen(self) -> tuple[str, int]:
        """Open the port at which ranks meet. Left to itself, torch would listen on every interface."""
        self._socket = socket.create_server((ray.util.get_node_ip_address(), 0))
        return self._socket.getsockname()

    def train(
        self,
        function: Callable[[Item], Result],
        part: Item,
        rank: int,
        ranks: int,
        meeting: tuple[str, int],
        device: str,
    ) -> Result:
        from torch import cuda, distributed

        if ip_address(meeting[0]).is_loopback:
            os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
        listening = self._socket.detach() if rank == 0 else None
        patience = timedelta(minutes=5)
        meeting_place = distributed.TCPStore(  # type: ignore[attr-defined]
            *meeting, ranks, rank == 0, patience, master_listen_fd=listening
        )
        backend = "nccl" if device != "cpu" and cuda.is_available() else "gloo"
        distributed.init_process_group(backend, store=meeting_place, rank=rank, world_size=ranks, timeout=patience)
        try:
            return function(part)
        finally:
            distributed.destroy_process_group()


class Actors(Workers):
    def __init__(self, count: int, cpus: float, gpus: float, name: str) -> None:
        self.count, self.ranks = count, min(count, MAX_RANKS)
        remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_restarts=RETRIES, max_task_retries=RETRIES)(Worker)
        tag = uuid4().hex[:4]
        self.actors = [remote.options(name=f"{name}-{tag}-worker-{number}").remote() for number in range(count)]
        self._shared: tuple[Any, ray.ObjectRef] | None = None

    def map(self, function: Callable[..., Result], shared: Any, items: Sequence[Any], compiled: bool) -> list[Result]:
        if self._shared is None or self._shared[0] is not shared:
            self._shared = shared, ray.put(shared)
        sent = [self._shared[1]]  # in a list, so that Ray does not fetch it for each call
        return _results(
            [self.actors[at % self.count].call.remote(function, sent, item) for at, item in enumerate(items)]
        )

    def together(self, function: Callable[[Item], Result], parts: Sequence[Item], device: str) -> Result:
        if len(parts) == 1:
            return function(parts[0])
        meeting = ray.get(self.actors[0].listen.remote())
        calls = [
            actor.train.options(max_task_retries=0).remote(function, part, rank, len(parts), meeting, device)
            for rank, (actor, part) in enumerate(zip(self.actors, parts, strict=False))
        ]
        return _results(calls)[0]


def _cpus() -> float:
    return float(ray.cluster_resources().get("CPU", 0))


def _results(calls: list[ray.ObjectRef]) -> list[Any]:
    try:
        return ray.get(calls)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise


@contextmanager
def actors(count: int, cpus: float, gpus: float, name: str) -> Iterator[None]:
    """Send the work inside the block to new actors of a running Ray."""
    team = Actors(count, cpus, gpus, name)
    try:
        with using(team):
            yield
    finally:
        for actor in team.actors:
            ray.kill(actor)


@contextmanager
def on_ray(
    count: int | None, address: str | None, name: str, gpus: bool = False, beside_rllib: bool = False
) -> Iterator[None]:
    """Do the same on the cluster at `address`, or on an embedded Ray.

    Each actor takes a GPU if `gpus` and there are enough. Beside RLlib's runners they reserve no CPU.
    """
    with connected(address, dashboard=False):
        check_resources([{"CPU": 1}])
        count = count or min(int(_cpus()), 16) or 1
        # A small machine takes more workers than it has cores: the answer is the same.
        cpus = 0 if beside_rllib else min(1, _cpus() * 1000 // count / 1000)
        with actors(count, cpus, int(gpus and ray.cluster_resources().get("GPU", 0) >= count), name):
            yield
