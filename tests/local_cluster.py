"""A Ray head, and further nodes, as processes of our own on loopback."""

import itertools
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import ray
import yaml

from rayca.distributed.runtime import NO_SPARE_WORKERS, connected, environment, private_environment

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

ONE_CPU = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}  # for an embedded Ray, whose every worker takes seconds to start
# Ray would take a quarter of a minute to miss a dead node, and ten seconds to publish a counter.
_PROMPT = {"RAY_health_check_period_ms": "300", "RAY_metrics_report_interval_ms": "2000"}

# Above Ray's workers' ports, and below those that the kernel hands out, which any process could take before we do.
_PORTS = itertools.count(22_000 + 500 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 20))


def free_port():
    while True:
        port = next(_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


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


def end(processes):
    """End these processes alone: `ray stop` would end every Ray on the machine."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


class LocalCluster:
    address = None

    def __init__(self, home, *head_options, **environment):
        self.address = self.address or f"127.0.0.1:{free_port()}"
        self.dashboard, self.metrics = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.environment = os.environ | private_environment(home) | {"RAY_AUTH_MODE": "token"} | environment
        self.environment |= _PROMPT | NO_SPARE_WORKERS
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

    @contextmanager
    def joined(self):
        """Commands in this process then use the cluster, and each is spared the seconds that joining takes."""
        with environment(self.environment), connected(self.address):
            yield self

    def close(self):
        end([process for node in self.nodes for process in family(node)])


class ColdCluster(LocalCluster):
    """A head with no CPUs under Ray's real autoscaler, whose provider starts each node as a local process."""

    KINDS = {"cpu": ({"CPU": 1}, 2), "gpu": ({"CPU": 2, "GPU": 2}, 1)}

    def __init__(self, home, **environment):
        from ray.autoscaler._private.fake_multi_node import node_provider

        head, self.address = node_provider.FAKE_HEAD_NODE_ID, f"127.0.0.1:{free_port()}"
        flags = "use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple"
        provider = {"type": "external", "module": f"{node_provider.__name__}.FakeMultiNodeProvider"}
        kinds = {
            name: {"resources": resources | {"object_store_memory": 10**8}, "node_config": {}, "max_workers": most}
            for name, (resources, most) in self.KINDS.items()
        }
        commands = "initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"
        config = {
            "cluster_name": "cold",
            "max_workers": 2,
            "cluster_synced_files": [],
            "idle_timeout_minutes": 0.05,
            "provider": provider | {"head_node_id": head, "gcs_address": self.address} | dict.fromkeys(flags, True),
            "head_node_type": "ray.head.default",
            "available_node_types": kinds
            | {"ray.head.default": {"resources": {}, "node_config": {}, "max_workers": 0}},
            **{f"{name}_commands": [] for name in commands},
            **{name: {} for name in ("auth", "docker", "file_mounts")},
        }
        (home / "cold.yaml").write_text(yaml.safe_dump(config))
        environment |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], head)
        environment |= dict.fromkeys(
            ["RAY_enable_autoscaler_v2", "RAY_FAKE_CLUSTER", "AUTOSCALER_UPDATE_INTERVAL_S"], "1"
        )
        options = "--num-cpus=0", "--include-dashboard=false", f"--autoscaling-config={home / 'cold.yaml'}"
        super().__init__(home, *options, PYTHONPATH=str(Path(__file__).parents[1]), **environment)

    def workers(self):
        """Return the resources of each node that is up, but the head. This process must have joined."""
        return [node["Resources"] for node in ray.nodes() if node["Alive"] and "CPU" in node["Resources"]]


class LocalBucket:
    """SeaweedFS's S3 server, with made-up keys and one bucket."""

    ENVIRONMENT = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ACCESS_KEY_ID": "made", "AWS_SECRET_ACCESS_KEY": "up"}

    def __init__(self, program, folder):
        from pyarrow import fs

        rights = {"made": ["Read", "Write", "List"], "admin": ["Admin"]}  # rayca's keys cannot make a bucket
        users = {
            "identities": [
                {"name": key, "credentials": [{"accessKey": key, "secretKey": "up"}], "actions": rights[key]}
                for key in rights
            ]
        }
        (folder / "users.json").write_text(json.dumps(users))
        self.endpoint = f"127.0.0.1:{free_port()}"
        ports = [
            f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        ports += [f"-s3.port={self.endpoint.split(':')[1]}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
        options = "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"
        command = program, "server", f"-dir={folder}", "-s3", f"-s3.config={folder}/users.json", *options, *ports
        with (folder / "log").open("w") as log:
            self.server = psutil.Popen(command, cwd=folder, stdout=log, stderr=log)
        client = fs.S3FileSystem(
            access_key="admin",
            secret_key="up",
            region="us-east-1",
            endpoint_override=self.endpoint,
            scheme="http",
            allow_bucket_creation=True,
        )

        def made():
            assert self.server.poll() is None, (folder / "log").read_text()
            with suppress(OSError):
                client.create_dir("bucket")
                return True

        wait_until(made, 90)

    def uri(self, path, bucket="bucket"):
        return f"s3://{bucket}/{path}?endpoint_override={self.endpoint}&scheme=http&region=us-east-1"

    def close(self):
        end(family(self.server))
