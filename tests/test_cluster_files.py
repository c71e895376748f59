"""Offline checks. No cloud is asked anything, so an instance type or an image may still be wrong."""

import json
import re
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

CLUSTER = Path(__file__).parents[1] / "cluster"


@pytest.mark.parametrize(("name", "provider"), [("aws", "aws"), ("gcp", "gcp"), ("on_premises", "local")])
def test_a_launcher_file_is_valid_pinned_and_private_once_ray_has_added_its_defaults(name, provider):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((CLUSTER / f"{name}.yaml").read_text()))
    validate_config(config)
    assert config["provider"]["type"] == provider
    assert f":{version('ray')}-" in config["docker"]["image"]
    commands = " ".join(command for key, value in config.items() if key.endswith("commands") for command in value)
    assert "--dashboard-host=127.0.0.1" in commands
    assert not re.search("0.0.0.0|nightly|ray-wheels", commands)
    assert all("--constraint" in command for command in config["worker_setup_commands"] + config["head_setup_commands"])
    if provider != "local":
        assert any(kind["resources"].get("GPU") for kind in config["available_node_types"].values())


def test_the_kuberay_job_is_pinned_private_and_writes_where_every_pod_can():
    job, claim = yaml.safe_load_all((CLUSTER / "kuberay_job.yaml").read_text())
    cluster, entrypoint = job["spec"]["rayClusterSpec"], job["spec"]["entrypoint"].split()
    assert cluster["rayVersion"] == version("ray")
    assert f"ray:{version('ray')}-" in (CLUSTER / "Dockerfile").read_text()
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert (CLUSTER.parent / entrypoint[2].removeprefix("/home/ray/rayca/")).exists()
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        assert entrypoint[-1].startswith(pod["containers"][0]["volumeMounts"][0]["mountPath"])
        assert pod["volumes"][0]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]


def test_the_grafana_panels_show_the_counters_that_a_sweep_keeps():
    from rayca.distributed.tune import COUNTERS

    panels = json.loads((CLUSTER / "grafana.json").read_text())["panels"]
    assert [re.search(r"ray_(\w+)_total", panel["targets"][0]["expr"])[1] for panel in panels] == list(COUNTERS)
