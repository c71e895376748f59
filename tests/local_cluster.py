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
    _, alive = psutil.wait_procs(processes, timeout=seconds)
    return [process for process in alive if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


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
        self._start("--head", "--dashboard-host=127.0.0.1", *ports, *head_options)

    def add_node(self, *options, wrapper=()):
        return self._start(
            f"--address={self.address}", f"--dashboard-agent-listen-port={free_port()}", *options, wrapper=wrapper
        )

    def _start(self, *options, wrapper=()):
        log = self.home / f"node-{len(self.nodes)}.log"
        first = 20000 + 1000 * len(self.nodes)
        common = (
            "--block",
            "--disable-usage-stats",
            "--object-store-memory=200000000",
            f"--min-worker-port={first}",
            f"--max-worker-port={first + 999}",
        )
        with log.open("w") as file:
            node = psutil.Popen(
                [*wrapper, BIN / "ray", "start", *common, *options], env=self.environment, stdout=file, stderr=file
            )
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
