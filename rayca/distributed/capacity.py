"""Whether Ray has room for some work, and how long to wait for a node that has."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

import ray

from rayca.distributed.runtime import current_cluster
from rayca.errors import InputError

Bundle = dict[str, float]
_RESOURCES = "CPU", "GPU"


def present(resource: str) -> float:
    return float(ray.cluster_resources().get(resource, 0))


def slots(needs: Sequence[Bundle]) -> int:
    """Return how many such requests fit at once on the nodes that are there, and at least 1."""
    wanted = {name: sum(bundle.get(name, 0) for bundle in needs) for name in _RESOURCES}
    return max(1, min(int(present(name) / need) for name, need in wanted.items() if need))


def has_room(needs: Sequence[Bundle]) -> bool:
    """Whether the nodes that are there could hold the bundles, were they idle."""
    nodes = [dict(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    for bundle in sorted(needs, key=lambda each: -each.get("GPU", 0)):
        room = next((node for node in nodes if all(node.get(name, 0) >= need for name, need in bundle.items())), None)
        if room is None:
            return False
        room.update({name: room.get(name, 0) - need for name, need in bundle.items()})
    return True


@dataclass
class Patience:
    """Ray does not tell what an autoscaler may add. So work is simply asked for, and given up if no node comes."""

    needs: Sequence[Bundle]
    since: float | None = None  # when a lack of room was first seen
    looked: float = -1.0

    def check(self) -> None:
        """Raise InputError once there has been no room for the whole wait. It is cheap enough to call in a loop."""
        now, wait = time.monotonic(), current_cluster().wait
        if now - self.looked < 1:
            return
        self.looked = now
        if has_room(self.needs):
            self.since = None
            return
        wanted = [sum(bundle.get(name, 0) for bundle in self.needs) for name in _RESOURCES]
        lack = "the work needs {:g} CPUs and {:g} GPUs, and Ray has {:g} and {:g}".format(
            *wanted, *map(present, _RESOURCES)
        )
        if wait is None:
            raise InputError(f"{lack}.\nLower gpus or env_runners, or join a larger cluster with --address.")
        if self.since is None:
            self.since = now
            logging.getLogger("rayca").warning("Waiting up to %g s (--wait) for a node: %s.", wait, lack)
        if now - self.since >= wait:
            raise InputError(
                f"{lack}. No node with room came in {wait:g} s.\n"
                "Lower gpus or env_runners, see what `ray status` says of the autoscaler, or raise --wait."
            )


def wait_for_room(needs: Sequence[Bundle]) -> None:
    """Bring up nodes for actors that another library will start, and would wait for without end."""
    if not has_room(needs):
        patience, group = Patience(needs), ray.util.placement_group(list(needs))
        try:
            while not group.wait(1):
                patience.check()
        finally:
            ray.util.remove_placement_group(group)
