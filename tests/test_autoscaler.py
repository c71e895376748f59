"""Commands on a cluster that has no workers yet, under Ray's real autoscaler."""

import json
import subprocess
import time
from contextlib import closing

import pandas as pd
import psutil
import pytest
import yaml

import rayca
from tests.gate import Gate
from tests.local_cluster import BIN, ColdCluster, LocalBucket, end, family, wait_until
from tests.test_buckets import stored_rows
from tests.test_sweep import DOOR

pytestmark = pytest.mark.ray

GRID = DOOR | {"seeds": 6, "metrics": [Gate.METRIC]}


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return Gate(tmp_path_factory.mktemp("gate"))


@pytest.fixture(scope="module")
def running(tmp_path_factory, gate):
    with closing(
        ColdCluster(tmp_path_factory.mktemp("cold"), **LocalBucket.ENVIRONMENT, **gate.environment)
    ) as cluster:
        yield cluster


@pytest.fixture
def cold(running):
    wait_until(lambda: not running.workers())  # so each test also shows that the last one let the cluster shrink
    return running


def watch(cluster, *arguments, meanwhile=lambda: None):
    """Run a command. Return its JSON, and the seconds at which the cluster's CPUs changed, with their number."""
    command = BIN / "rayca", *map(str, arguments), "--address", cluster.address, "--json"
    process, started = psutil.Popen(command, env=cluster.environment, stdout=subprocess.PIPE), time.monotonic()
    history = [(0, 0)]
    while process.poll() is None:
        assert time.monotonic() - started < 400
        if (cpus := sum(node["CPU"] for node in cluster.workers())) != history[-1][1]:
            history.append((round(time.monotonic() - started), cpus))
        meanwhile()
        time.sleep(0.5)
    print("seconds, CPUs:", history)
    assert process.returncode == 0
    return json.load(process.stdout), history


def config_file(folder, config):
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder / "config.yaml"


def test_a_sweep_fills_a_cold_cluster_outlives_a_node_and_leaves_the_serial_rows_in_a_bucket(
    cold, gate, bucket, tmp_path
):
    lost = []

    def lose_a_node():
        busy = gate.holding(family(cold.nodes[0]))
        if not lost and len({worker.ppid() for worker in busy}) > 1:
            lost.extend(family(busy[0].parent()))
            end(lost)
            gate.open()

    out = bucket.uri("cold")
    with gate:
        gate.admit(6)
        result, history = watch(cold, "sweep", config_file(tmp_path, GRID), "--out", out, meanwhile=lose_a_node)
    assert (result["done"], result["failed"], bool(lost)) == (18, 0, True)
    assert max(cpus for _, cpus in history) >= 2
    rayca.sweep(GRID, tmp_path, serial=True)
    pd.testing.assert_frame_equal(stored_rows(out), stored_rows(tmp_path))


def test_a_run_on_two_gpus_brings_up_a_gpu_node_and_one_on_three_ends_after_the_wait(cold, tmp_path):
    settings = {"method": "d-mlp", "learner": "none", "steps": 400, "updates": 10, "gpus": 2, "device": "cpu"}
    sweep = "sweep", config_file(tmp_path, {"task": "var", "settings": settings}), "--out", tmp_path / "out"
    refused = cold.run("rayca", *sweep, "--set", "gpus=3", "--address", cold.address, "--wait", 5)
    assert (refused.returncode, "needs 3 CPUs and 3 GPUs" in refused.stderr) == (2, True)
    gpus = set()  # seen while it runs, since an idle node soon goes

    def look():
        gpus.add(tuple(node["GPU"] for node in cold.workers() if "GPU" in node))

    assert watch(cold, *sweep, meanwhile=look)[0]["done"] == 1
    assert gpus - {()} == {(2,)}


def test_collect_fit_and_a_search_each_bring_up_nodes(cold, tmp_path):
    trial = tmp_path / "trial.parquet"
    _, history = watch(cold, "collect", "tiger", "--episodes", 2100, "--horizon", 4, "--out", trial, "--workers", 1)
    assert history[1:]
    assert rayca.read(trial).fingerprint() == rayca.read(rayca.collect("tiger", episodes=2100, horizon=4)).fingerprint()

    wait_until(lambda: not cold.workers())
    keys = "--set", "states=4", "--set", "updates=20"
    summary, history = watch(cold, "fit", "--trial", trial, *keys, "--out", tmp_path / "fit")
    assert max(cpus for _, cpus in history) >= 2
    assert summary == rayca.fit(trial=trial, states=4, updates=20).summary

    wait_until(lambda: not cold.workers())
    search = {"space": {"states": {"choice": [1, 6]}}, "trials": 4}
    config = {
        "data": {"trial": str(trial)},
        "settings": {"preset": "single", "updates": 40},
        "search": search,
        "seeds": [9],
    }
    result, history = watch(cold, "sweep", config_file(tmp_path, config), "--out", tmp_path / "search")
    assert (result["search"]["trials"], result["done"]) == (4, 2)
    assert max(cpus for _, cpus in history) >= 2
