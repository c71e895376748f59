"""An embedded Ray that talks to nothing but this machine, or a connection to the user's own cluster."""

from __future__ import annotations

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest.mock import patch

import ray
from ray._private import ray_constants

from rayca.errors import InputError, printable

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_FOR_WORKERS = {"RAY_CHDIR_TO_TRIAL_DIR": "0"}  # a task may be a file or a module in the working folder


@dataclass(frozen=True)
class Cluster:
    dashboard: str | None
    token_file: str | None = None


@contextmanager
def connected(address: str | None, dashboard: bool = True) -> Iterator[Cluster]:
    """Use the Ray that this process already has, or the one at `address`, or else an embedded one."""
    if ray.is_initialized():
        yield Cluster(None)
    elif address := address or os.environ.get("RAY_ADDRESS"):
        try:
            context = ray.init(
                address, logging_level=logging.ERROR, log_to_driver=False, runtime_env={"env_vars": _FOR_WORKERS}
            )
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            reason = printable(str(error).splitlines()[0])
            raise InputError(f"cannot join Ray at {printable(address)} ({reason}).\nCheck --address.") from None
        with context:
            yield Cluster(_url(context.dashboard_url))
    else:
        with embedded(dashboard) as cluster:
            yield cluster


def private_environment(home: Path) -> dict[str, str]:
    """Prepare a private home for Ray's own processes, and return the environment that keeps them local.

    Ray asks cloud metadata addresses which provider it is on, unless its home holds a cluster file.
    """
    (home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    token = home / "auth_token"
    token.touch(mode=0o600)
    token.write_text(os.environ.get("RAY_AUTH_TOKEN") or _token())
    return {
        "HOME": str(home),
        "RAY_AUTH_TOKEN_PATH": os.environ.get("RAY_AUTH_TOKEN_PATH", str(token)),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray probes a public address, and listens on the network
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        # Packages installed with pip --user must still be found.
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local")),
    }


@cache
def _token() -> str:
    """Ray remembers its token for the life of the process, so a second sweep must use the same one."""
    return secrets.token_hex(32)


@contextmanager
def embedded(dashboard: bool, **resources: int) -> Iterator[Cluster]:
    real_home = str(Path.home())
    with tempfile.TemporaryDirectory(prefix="rayca-", ignore_cleanup_errors=True) as home:
        private = private_environment(Path(home))
        lasting = {name: value for name, value in private.items() if name != "HOME"}
        # Ray read the cluster switch when it was imported, perhaps by the user's own program.
        with environment(lasting), patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
            try:
                with environment({**private, **_ONE_THREAD}):
                    context = ray.init(
                        "local",
                        include_dashboard=dashboard,
                        dashboard_host="127.0.0.1",
                        logging_level=logging.ERROR,
                        log_to_driver=False,
                        runtime_env={"env_vars": {"HOME": real_home, **_FOR_WORKERS}},
                        **resources,
                    )
                yield Cluster(_url(context.dashboard_url), private["RAY_AUTH_TOKEN_PATH"])
            finally:
                ray.shutdown()


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and afterwards restore those alone: Ray sets some of its own."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _url(address: str | None) -> str | None:
    return f"http://{address}" if address else None
