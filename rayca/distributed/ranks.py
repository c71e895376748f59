"""One network trained on several GPUs. The run's own process is the first rank, and an actor is each other one."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import psutil
import ray

from rayca.core.workers import Item, Result, Workers, using
from rayca.distributed.actors import result_of
from rayca.distributed.runtime import environment

_PATIENCE = timedelta(minutes=5)
_VISIBLE = "CUDA_VISIBLE_DEVICES"
Place = tuple[str, str]
"""A rank's node, and its own GPU."""


class Rank:
    def place(self) -> Place:
        return ray.get_runtime_context().get_node_id(), os.environ.get(_VISIBLE, "")

    def see(self, gpus: str) -> None:
        os.environ[_VISIBLE] = gpus

    def check(self, device: str) -> None:
        """Fail before the ranks meet, where the others would wait for this one."""
        from rayca.core.torch_backend import torch_device

        torch_device(device)

    def train(
        self,
        function: Callable[[Item], Result],
        part: Item,
        place: tuple[int, int],
        meeting: tuple[str, int],
        backend: str,
        listening: int | None = None,
    ) -> Result:
        from torch import distributed

        rank, ranks = place
        store = distributed.TCPStore(*meeting, ranks, rank == 0, _PATIENCE, master_listen_fd=listening)  # type: ignore[attr-defined]
        with environment(_interface()):
            distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=_PATIENCE)
            try:
                return function(part)
            finally:
                distributed.destroy_process_group()


def _interface() -> dict[str, str]:
    """Name the interface that Ray uses. Left alone, gloo resolves the host's name, which often gives 127.0.1.1."""
    address = ray.util.get_node_ip_address()
    names = [name for name, held in psutil.net_if_addrs().items() if address in (each.address for each in held)]
    unset = [key for key in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") if key not in os.environ]
    return dict.fromkeys(unset, names[0]) if names else {}


class Ranks(Workers):
    def __init__(self, count: int) -> None:
        super().__init__(1)
        self.ranks, kind = count, ray.remote(num_cpus=1, num_gpus=1)(Rank)
        self.others = [kind.remote() for _ in range(count - 1)]

    def together(self, function: Callable[[Item], Result], parts: Sequence[Item], device: str) -> Result:
        result_of([each.check.remote(device) for each in self.others])
        backend = "nccl" if device.startswith("cuda") else "gloo"  # decided once, for all of them
        # Left to itself, torch would listen on every interface.
        listening = socket.create_server((ray.util.get_node_ip_address(), 0))
        meeting = listening.getsockname()
        calls = [
            actor.train.remote(function, parts[rank], (rank, self.ranks), meeting, backend)
            for rank, actor in enumerate(self.others, 1)
        ]
        try:
            return Rank().train(function, parts[0], (0, self.ranks), meeting, backend, listening.detach())
        except RuntimeError:
            result_of(ray.wait(calls, timeout=10)[0])  # if another rank failed first, that is the cause
            raise


def _visible(places: Sequence[Place]) -> list[str]:
    """NCCL's peer transport needs each rank to see the GPUs of the others on its node. Its own is the first."""
    return [",".join([own, *(gpu for at, gpu in places if at == node and gpu != own)]) for node, own in places]


@contextmanager
def on_ranks(gpus: float) -> Iterator[None]:
    """Enter before anything uses CUDA, which reads what it may see only once."""
    if gpus <= 1:
        yield
        return
    team = Ranks(int(gpus))
    try:
        first, *others = _visible([Rank().place(), *result_of([each.place.remote() for each in team.others])])
        result_of([each.see.remote(seen) for each, seen in zip(team.others, others, strict=True)])
        with environment({_VISIBLE: first}), using(team):
            yield
    finally:
        for actor in team.others:
            ray.kill(actor)
