import ipaddress
import ntpath
import os
import posixpath
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml

import rayca
from rayca.experiment.sweep import Observer  # where the first release had it
from tests.local_cluster import survivors
from tests.test_sweep import DOOR, rows

pytestmark = pytest.mark.ray


class Inspector(Observer):
    """Looks at Ray's processes while the sweep is running."""

    processes = None

    def advanced(self, runs):
        if self.processes is None:
            self.processes = psutil.Process().children(recursive=True)
            self.addresses, self.environments = set(), {}
            for process in self.processes:
                try:
                    sockets = process.net_connections()
                    self.environments[" ".join(process.cmdline())] = process.environ()
                except psutil.NoSuchProcess:
                    continue
                self.addresses |= {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
            self.server = next(env for command, env in self.environments.items() if "dashboard.py" in command)
            self.provider = yaml.safe_load(Path(self.server["HOME"], "ray_bootstrap_config.yaml").read_text())


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder, inspector = tmp_path_factory.mktemp("ray"), Inspector()
    return folder, inspector, rayca.sweep(DOOR, folder, observer=inspector, seeds=2)


def test_a_sweep_on_ray_equals_the_serial_one(swept, tmp_path):
    folder, _, result = swept
    rayca.sweep(DOOR, tmp_path, serial=True, seeds=2)
    assert (result["done"], result["failed"]) == (6, 0)
    pd.testing.assert_frame_equal(rows(folder), rows(tmp_path))


def test_the_embedded_ray_keeps_to_loopback(swept):
    _, inspector, result = swept
    assert result["dashboard"].startswith("http://127.0.0.1:")
    assert inspector.addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in inspector.addresses)
    assert inspector.server["HOME"] != os.environ["HOME"]
    assert inspector.provider == {"provider": {"type": "local"}}


def test_the_embedded_ray_leaves_no_process_and_removes_its_private_home(swept):
    _, inspector, _ = swept
    assert survivors(inspector.processes) == []
    assert not Path(inspector.server["HOME"]).exists()


def test_the_protections_are_the_products_own(tmp_path):
    from rayca.distributed.runtime import private_environment

    environment = private_environment(tmp_path)
    assert environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == environment["RAY_USAGE_STATS_ENABLED"] == "0"
    assert environment["RAY_USAGE_STATS_REPORT_URL"].startswith("http://127.0.0.1:")
    assert (tmp_path / "auth_token").stat().st_mode & 0o077 == 0


def test_the_private_home_is_the_home_on_windows_too(tmp_path, monkeypatch):
    from rayca.distributed.runtime import private_environment

    for name, value in private_environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    assert ntpath.expanduser("~") == posixpath.expanduser("~") == str(tmp_path)
