"""A Ray head, and further nodes, as processes of our own on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from rayca.distributed.runtime import private_environment

BIN = Path(sys.executable).parent
# `ray start` joins a cluster only with networking switched on, so a node is made as ray.cluster_utils makes one.
_NODE = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
node = Node(RayParams(gcs_address=sys.argv[1], num_cpus=1, object_store_memory=200_000_000, **ports), head=False)
print("Ray runtime started", flush=True)
signal.pause()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


def family(process):
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def survivors(processes, seconds=20):
    deadline = time.monotonic() + seconds
    while (alive := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return alive


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def busy_workers(processes):
    """Only a worker that has begun a run has loaded numba."""
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if (
                process.cmdline()[:1]
                and process.cmdline()[0].startswith("ray::")
                and any("llvmlite" in each.path for each in process.memory_maps())
            ):
                found.append(process)
    return found


def end(processes):
    """End these processes alone: `ray stop` would end every Ray on the machine."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


class LocalCluster:
    def __init__(self, home, *head_options):
        self.address, self.dashboard, self.metrics = (f"127.0.0.1:{free_port()}" for _ in range(3))
        self.environment = os.environ | private_environment(home) | {"RAY_AUTH_MODE": "token"}
        self.environment["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        self.token, self.home, self.nodes = (home / "auth_token").read_text(), home, []
        port, dashboard_port, metrics_port = (
            each.split(":")[1] for each in (self.address, self.dashboard, self.metrics)
        )
        ports = f"--port={port}", f"--dashboard-port={dashboard_port}", f"--metrics-export-port={metrics_port}"
        options = "--block", "--dashboard-host=127.0.0.1", "--disable-usage-stats", "--object-store-memory=200000000"
        self._start(BIN / "ray", "start", "--head", *options, *ports, *head_options)

    def add_node(self, wrapper=()):
        return self._start(*wrapper, sys.executable, "-c", _NODE, self.address)

    def _start(self, *command):
        log = self.home / f"node-{len(self.nodes)}.log"
        with log.open("w") as file:
            node = psutil.Popen(command, env=self.environment, stdout=file, stderr=file)
        self.nodes.append(node)
        wait_until(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node

    def run(self, *command, **options):
        return subprocess.run(
            [BIN / command[0], *map(str, command[1:])],
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=400,
            **options,
        )

    def close(self):
        end([process for node in self.nodes for process in family(node)])
