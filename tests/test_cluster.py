"""Sweeps on a local cluster, and sweeps that are disturbed."""

import json
import os
import signal
import subprocess
import urllib.request

import pandas as pd
import psutil
import pytest
import ray
import yaml

import rayca
from tests.gate import Gate
from tests.local_cluster import BIN, ONE_CPU, LocalCluster, end, family, free_port, survivors, wait_until
from tests.test_sweep import DOOR, rows

pytestmark = pytest.mark.ray

GRID = DOOR | {
    "grid": {"method": ["augmented", "naive"], "trial_episodes": [16, 64]},
    "seeds": {"first": 0, "count": 15},
    "metrics": [Gate.METRIC],
}
RUNS = 60


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serial")
    (folder / "grid.yaml").write_text(yaml.safe_dump(GRID))
    rayca.sweep(GRID, folder, serial=True)
    return folder


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return Gate(tmp_path_factory.mktemp("gate"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, gate):
    started = LocalCluster(tmp_path_factory.mktemp("home"), "--num-cpus=1", **gate.environment)
    yield started
    started.close()


@pytest.fixture(scope="module")
def wrong_addresses(cluster, tmp_path_factory):
    """Nothing listens at the first, and the second is a server of another kind."""
    out = tmp_path_factory.mktemp("wrong") / "trial.csv"
    collect = BIN / "rayca", "collect", "door", "--episodes", "4", "--out", out, "--address"
    tries = [
        psutil.Popen([*collect, address], env=cluster.environment, stderr=subprocess.PIPE, text=True)
        for address in (f"127.0.0.1:{free_port()}", cluster.dashboard, f"ray://{cluster.address}")
    ]
    yield tries
    end([process for each in tries for process in family(each)])


def count(folder):
    return len(list(folder.glob("results/[!.]*.parquet")))


def start(undisturbed, out, *options, env=None):
    command = BIN / "rayca", "sweep", undisturbed / "grid.yaml", "--out", out, "--json", *options
    # Tests run in a shell's background ignore Ctrl-C, and a child would inherit that. It inherits no handler.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return psutil.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
    finally:
        signal.signal(signal.SIGINT, before)


def advance(sweep, out, gate, runs=8):
    goal = count(out) + runs
    gate.admit(runs)
    wait_until(lambda: count(out) >= goal or sweep.poll() is not None)
    assert count(out) < RUNS, "the sweep ended before it could be disturbed"
    return family(sweep)


def test_a_sweep_survives_ctrl_c_a_killed_driver_and_a_killed_worker(undisturbed, gate, tmp_path):
    environment = os.environ | ONE_CPU | gate.environment
    with gate:
        sweep = start(undisturbed, tmp_path, env=environment)
        processes = advance(sweep, tmp_path, gate)
        os.killpg(sweep.pid, signal.SIGINT)
        assert sweep.wait(60) == 130
        assert survivors(processes) == []

        sweep = start(undisturbed, tmp_path, env=environment)
        processes = advance(sweep, tmp_path, gate)
        sweep.kill()
        end(survivors(processes, seconds=2))  # Ray's agents outlive a killed driver

        sweep = start(undisturbed, tmp_path, env=environment)
        processes = advance(sweep, tmp_path, gate)
        wait_until(lambda: gate.holding(family(sweep)))[0].kill()
    result = json.loads(sweep.communicate(timeout=300)[0])
    assert (sweep.returncode, result["done"], result["failed"]) == (0, RUNS, 0)
    assert result["reused"] >= 16
    assert survivors(processes) == []
    pd.testing.assert_frame_equal(rows(tmp_path), rows(undisturbed))


def test_two_sweeps_into_one_folder_corrupt_nothing(undisturbed, gate, tmp_path):
    with gate:  # so that they set off together
        sweeps = [start(undisturbed, tmp_path, "--serial", env=os.environ | gate.environment) for _ in range(2)]
        wait_until(lambda: gate.holding(sweeps) == sweeps)
    assert [json.loads(each.communicate(timeout=300)[0])["done"] for each in sweeps] == [RUNS, RUNS]
    pd.testing.assert_frame_equal(rows(tmp_path), rows(undisturbed))


@pytest.mark.usefixtures("wrong_addresses")  # they wait out their time limit beside the next tests
def test_a_request_that_nothing_meets_ends_after_the_wait(cluster, undisturbed, tmp_path):
    outcome = cluster.run(
        "rayca",
        "sweep",
        undisturbed / "grid.yaml",
        "--out",
        tmp_path / "out",
        "--address",
        cluster.address,
        "--set",
        "gpus=1",
        "--wait",
        3,
    )
    assert outcome.returncode == 2
    assert "Waiting up to 3 s" in outcome.stderr
    assert "needs 1 CPUs and 1 GPUs, and Ray has 1 and 0. No node with room came in 3 s" in outcome.stderr
    assert not (tmp_path / "out").exists()


def test_a_submitted_job_runs_a_users_own_task_and_shows_in_the_dashboard(cluster, tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    (work / "lake.py").write_text("import gymnasium\n\ndef make():\n    return gymnasium.make('FrozenLake-v1')\n")
    (work / "lake.yaml").write_text(
        "task: lake:make\nsettings: {trial_episodes: 50, test_episodes: 20, preset: single, updates: 20}\nseeds: 2\n"
    )
    submit = "ray", "job", "submit", "--address", f"http://{cluster.dashboard}", "--working-dir", work, "--"
    outcome = cluster.run(*submit, "rayca", "sweep", "lake.yaml", "--out", tmp_path / "out")
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert rows(tmp_path / "out")["task"].tolist() == ["lake:make"] * 2

    def fetch(address):
        request = urllib.request.Request(f"http://{address}", headers={"Authorization": f"Bearer {cluster.token}"})
        return urllib.request.urlopen(request, timeout=20).read().decode()

    assert "lake-make-augmented-seed" in fetch(f"{cluster.dashboard}/api/v0/actors?detail=1")
    wait_until(lambda: "ray_rayca_runs_done_total" in fetch(f"{cluster.metrics}/metrics"), 30)


def test_a_users_own_task_reaches_workers_that_cannot_import_it(cluster, tmp_path):
    (tmp_path / "pond.py").write_text("import gymnasium\n\ndef make():\n    return gymnasium.make('FrozenLake-v1')\n")
    command = "collect", "pond:make", "--episodes", 40, "--workers", 1, "--out", tmp_path / "trial.csv"
    outcome = cluster.run("rayca", *command, "--address", cluster.address, cwd=tmp_path)
    assert outcome.returncode == 0, outcome.stderr
    assert len(rayca.read(tmp_path / "trial.csv")) == 40


def test_a_wrong_address_is_refused_and_not_tried_for_ever(wrong_addresses):
    assert ["cannot join Ray" in each.communicate(timeout=120)[1] for each in wrong_addresses] == [True] * 3
    assert [each.returncode for each in wrong_addresses] == [2] * 3


def test_a_sweep_survives_the_loss_of_a_node(cluster, undisturbed, gate, tmp_path):
    node = cluster.add_node()
    with gate:
        sweep = start(undisturbed, tmp_path, "--address", cluster.address, env=cluster.environment)
        wait_until(lambda: gate.holding(family(node)))
        gate.admit(8)
        wait_until(lambda: count(tmp_path) >= 8 and gate.holding(family(node)))
        assert count(tmp_path) < RUNS, "the sweep ended before it could be disturbed"
        end(family(node))
    assert json.loads(sweep.communicate(timeout=400)[0])["failed"] == 0
    pd.testing.assert_frame_equal(rows(tmp_path), rows(undisturbed))


def test_a_folder_that_a_node_cannot_see_is_refused(cluster, undisturbed, cli, tmp_path):
    hiding = "unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {tmp_path} && exec "$@"', "sh"
    if subprocess.run([*hiding, "true"], capture_output=True).returncode:
        pytest.skip("giving a node a disk of its own needs the right to mount")
    cluster.add_node(wrapper=hiding)
    with cluster.joined():
        outcome = cli("sweep", undisturbed / "grid.yaml", "--out", tmp_path, "--address", cluster.address)
        assert (outcome.status, count(tmp_path)) == (2, 0)
        assert "cannot see this folder" in outcome.err
        assert ray.util.placement_group([{"CPU": 1, "node:__internal_head__": 1}]).wait(60)  # leaves only that node
        outcome = cli("collect", "tiger", "--episodes", 60, "--out", f"{tmp_path}/log/", "--address", cluster.address)
        assert (outcome.status, "cannot see this folder" in outcome.err) == (2, True)
