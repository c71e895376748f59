"""Commands on a cluster that has no workers yet, under Ray's real autoscaler."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import pandas as pd
import pytest
import yaml

import rayca
from tests.gate import Gate
from tests.local_cluster import ColdCluster, LocalBucket, end, family, wait_until
from tests.test_buckets import stored_rows
from tests.test_sweep import DOOR

pytestmark = pytest.mark.ray

GRID = DOOR | {"seeds": 6, "metrics": [Gate.METRIC]}


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return Gate(tmp_path_factory.mktemp("gate"))


@pytest.fixture(scope="module")
def running(tmp_path_factory, gate):
    cluster = ColdCluster(tmp_path_factory.mktemp("cold"), **LocalBucket.ENVIRONMENT, **gate.environment)
    with closing(cluster), cluster.joined():
        yield cluster


@pytest.fixture
def cold(running):
    wait_until(lambda: not running.workers())  # so each test also shows that the last one let the cluster shrink
    return running


@pytest.fixture
def watch(cold, cli):
    def run(*arguments, meanwhile=lambda: None):
        """Run a command. Return its JSON, and the seconds at which the cluster's CPUs changed, with their number."""
        history, started, ended = [(0, 0)], time.monotonic(), Event()

        def follow():
            while not ended.wait(0.2):
                if (cpus := sum(node["CPU"] for node in cold.workers())) != history[-1][1]:
                    history.append((round(time.monotonic() - started), cpus))
                meanwhile()

        with ThreadPoolExecutor(1) as thread:
            following = thread.submit(follow)
            try:
                outcome = cli(*arguments, "--address", cold.address, "--json")
            finally:
                ended.set()
            following.result()
        return outcome.json, history

    return run


def config_file(folder, config):
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder / "config.yaml"


def test_a_sweep_fills_a_cold_cluster_outlives_a_node_and_leaves_the_serial_rows_in_a_bucket(
    cold, watch, gate, bucket, tmp_path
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
        result, history = watch("sweep", config_file(tmp_path, GRID), "--out", out, meanwhile=lose_a_node)
    assert (result["done"], result["failed"], bool(lost)) == (18, 0, True)
    assert max(cpus for _, cpus in history) >= 2
    rayca.sweep(GRID, tmp_path, serial=True)
    pd.testing.assert_frame_equal(stored_rows(out), stored_rows(tmp_path))


def test_a_run_on_two_gpus_brings_up_a_gpu_node_and_one_on_three_ends_after_the_wait(cold, watch, cli, tmp_path):
    settings = {"method": "d-mlp", "learner": "none", "steps": 400, "updates": 10, "gpus": 2, "device": "cpu"}
    sweep = "sweep", config_file(tmp_path, {"task": "var", "settings": settings}), "--out", tmp_path / "out"
    refused = cli(*sweep, "--set", "gpus=3", "--address", cold.address, "--wait", 3)
    assert (refused.status, "needs 3 CPUs and 3 GPUs" in refused.err) == (2, True)
    gpus = set()  # seen while it runs, since an idle node soon goes

    def look():
        gpus.add(tuple(node["GPU"] for node in cold.workers() if "GPU" in node))

    assert watch(*sweep, meanwhile=look)[0]["done"] == 1
    assert gpus - {()} == {(2,)}


def test_collect_fit_and_a_search_each_bring_up_nodes(cold, watch, bucket, tmp_path):
    trial = tmp_path / "trial.parquet"
    _, history = watch("collect", "tiger", "--episodes", 2100, "--horizon", 4, "--out", trial, "--workers", 1)
    assert history[1:]
    assert rayca.read(trial).fingerprint() == rayca.read(rayca.collect("tiger", episodes=2100, horizon=4)).fingerprint()

    wait_until(lambda: not cold.workers())
    keys = "--set", "states=2", "--set", "updates=10"
    summary, history = watch("fit", "--trial", trial, *keys, "--out", tmp_path / "fit")
    assert max(cpus for _, cpus in history) >= 2
    assert summary == rayca.fit(trial=trial, states=2, updates=10).summary

    wait_until(lambda: not cold.workers())
    rayca.collect("var", steps=900, out=trial)
    search = {"space": {"learning_rate": {"choice": [0.01, 0.001]}}, "trials": 4}
    config = {
        "data": {"trial": str(trial)},
        "settings": {"method": "p-mlp", "learner": "none", "updates": 16},
        "search": search,
        "seeds": [9],
    }
    result, history = watch("sweep", config_file(tmp_path, config), "--out", bucket.uri("search"))
    assert (result["search"]["trials"], result["search"]["failed"], result["done"]) == (
        4,
        0,
        2,
    )  # checkpoints were written
    assert max(cpus for _, cpus in history) >= 2
