"""Refusing at once what would otherwise wait for ever, or lose its results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from uuid import uuid4

import ray
from ray._private.state import state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayca.core import store
from rayca.errors import InputError, printable

Bundle = dict[str, float]


def check_resources(bundles: Sequence[Bundle]) -> None:
    """Each bundle must find room on a node that is there, or that the autoscaler may add."""
    nodes = [dict(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    present = {name: sum(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU")}
    scaling = state.get_cluster_config()
    for group in scaling.node_group_configs if scaling else ():
        running = sum(node["Alive"] and _group(node) == group.name for node in ray.nodes())
        spare = len(bundles) if group.max_count < 0 else min(len(bundles), group.max_count - running)
        nodes += [dict(group.resources) for _ in range(spare)]
    for bundle in sorted(bundles, key=lambda each: -each.get("GPU", 0)):
        room = next((node for node in nodes if all(node.get(name, 0) >= need for name, need in bundle.items())), None)
        if room is None:
            needed = {name: sum(each.get(name, 0) for each in bundles) for name in present}
            raise InputError(
                "a run needs {CPU:g} CPUs and {GPU:g} GPUs, ".format(**needed)
                + "and Ray has {CPU:g} and {GPU:g}, with no way to add enough.\n".format(**present)
                + "Lower gpus or env_runners, or join a larger cluster with --address."
            )
        room.update({name: room.get(name, 0) - need for name, need in bundle.items()})


def _group(node: dict[str, dict[str, str]]) -> str:
    """A cluster without an autoscaler lists each of its nodes as a group of one."""
    return node["Labels"].get("ray.io/node-group") or f"node_{node['NodeID']}"


@contextmanager
def shared_folder(folder: str) -> Iterator[str]:
    """Yield the path of a marker that every node can see in `folder`. A node that joins later looks for it too."""
    marker = store.join(folder, f".probe-{uuid4().hex}")
    store.write_atomically(marker, b"")
    try:
        here = ray.get_runtime_context().get_node_id()
        others = [
            node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] != here
        ]
        look = ray.remote(num_cpus=0)(store.is_file)
        for node, seen in zip(
            others,
            ray.get(
                [
                    look.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)).remote(
                        marker
                    )
                    for node in others
                ]
            ),
            strict=True,
        ):
            if not seen:
                raise unseen(folder, node["NodeManagerAddress"])
        yield marker
    finally:
        store.remove(marker)


def unseen(folder: str, address: str) -> InputError:
    return InputError(
        f"{printable(folder)}: the node at {address} cannot see this folder, so its results would be lost.\n"
        "Give an --out that every node mounts at the same path, or a bucket."
    )
