"""An embedded Ray that talks to nothing but this machine, or a connection to the user's own cluster."""

from __future__ import annotations

import logging
import os
import secrets
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import ray

from rayca.core.importing import own_modules
from rayca.core.settings import WAIT_SECONDS
from rayca.distributed import internals
from rayca.errors import InputError, printable

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_FOR_WORKERS = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # a task may be a file or a module in the working folder
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # or a worker that reserved no GPU would see them all
}
# Those that Ray starts beforehand lack our environment, and would never be used.
NO_SPARE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
_HOMES = "HOME", "USERPROFILE"  # Python reads the second on Windows
_JOINING_SECONDS = 20
_SUBMITTED = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # such a job brings its own working folder
_JOIN = "import ray, sys; ray.init(sys.argv[1], logging_level='ERROR', log_to_driver=False)"


@dataclass(frozen=True)
class Cluster:
    wait: float | None  # seconds to wait for a node with room; None for the embedded Ray, which cannot grow
    dashboard: str | None = None
    token_file: str | None = None
    reserved: bool = False  # this process is a task, with resources of its own


_joined = [Cluster(WAIT_SECONDS)]  # a Ray that rayca did not connect to is taken for a cluster


def current_cluster() -> Cluster:
    return _joined[-1]


@contextmanager
def as_current(cluster: Cluster) -> Iterator[Cluster]:
    _joined.append(cluster)
    try:
        yield cluster
    finally:
        _joined.pop()


@contextmanager
def connected(address: str | None, wait: float | None = None, dashboard: bool = True) -> Iterator[Cluster]:
    """Use the Ray that this process already has, or the one at `address`, or else an embedded one."""
    if wait is None or current_cluster().wait is None:
        wait = current_cluster().wait
    address = address or os.environ.get("RAY_ADDRESS")
    if ray.is_initialized():
        with as_current(Cluster(wait, reserved=current_cluster().reserved)) as cluster:
            yield cluster
    elif address and address != "local":
        _check_address(address)
        shipped = {"py_modules": modules} if (modules := own_modules()) and _SUBMITTED not in os.environ else {}
        try:
            runtime = {"env_vars": _FOR_WORKERS, **shipped}
            context = ray.init(address, logging_level=logging.ERROR, log_to_driver=False, runtime_env=runtime)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise _cannot_join(address, str(error).splitlines()[0]) from None
        with context, as_current(Cluster(wait, _url(context.dashboard_url))) as cluster:
            yield cluster
    else:
        with embedded(dashboard) as cluster:
            yield cluster


def _check_address(address: str) -> None:
    """`ray.init` has no time limit, and tries a wrong address for minutes. So a process of its own tries first."""
    if "://" in address:
        raise InputError(
            f"cannot join Ray at {printable(address)}: rayca runs on a node of the cluster, not through Ray Client or "
            "the dashboard.\nGive HOST:6379 there, or send the command with `ray job submit`."
        )
    if _SUBMITTED in os.environ and address in ("auto", os.environ.get("RAY_ADDRESS")):
        return  # a submitted job has its address from Ray itself
    try:
        subprocess.run([sys.executable, "-c", _JOIN, address], capture_output=True, timeout=_JOINING_SECONDS)
    except subprocess.TimeoutExpired:
        raise _cannot_join(address, f"no answer in {_JOINING_SECONDS} s") from None


def _cannot_join(address: str, reason: str) -> InputError:
    return InputError(
        f"cannot join Ray at {printable(address)} ({printable(reason)}).\n"
        "Check --address, which is the head's HOST:6379 or auto, and the cluster's token."
    )


def private_environment(home: Path) -> dict[str, str]:
    """Prepare a private home for Ray's own processes, and return the environment that keeps them local.

    Ray asks cloud metadata addresses which provider it is on, unless its home holds a cluster file.
    """
    (home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    token = home / "auth_token"
    token.touch(mode=0o600)
    token.write_text(os.environ.get("RAY_AUTH_TOKEN") or _token())
    return {
        **dict.fromkeys(_HOMES, str(home)),
        "RAY_AUTH_TOKEN_PATH": os.environ.get("RAY_AUTH_TOKEN_PATH", str(token)),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray probes a public address, and listens on the network
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        # Packages installed with pip --user must still be found.
        "PYTHONUSERBASE": site.getuserbase(),
    }


@cache
def _token() -> str:
    """Ray remembers its token for the life of the process, so a second sweep must use the same one."""
    return secrets.token_hex(32)


@contextmanager
def embedded(dashboard: bool, **resources: int) -> Iterator[Cluster]:
    real_home = os.path.expanduser("~")
    with tempfile.TemporaryDirectory(prefix="rayca-", ignore_cleanup_errors=True) as home:
        private = private_environment(Path(home))
        lasting = {name: value for name, value in private.items() if name not in _HOMES}
        with environment(lasting), internals.loopback_only():
            try:
                # Its workers import from where this process does, so that they find plug-ins.
                with environment(
                    {**private, **_ONE_THREAD, **NO_SPARE_WORKERS, "PYTHONPATH": os.pathsep.join(sys.path)}
                ):
                    context = ray.init(
                        "local",
                        include_dashboard=dashboard,
                        dashboard_host="127.0.0.1",
                        logging_level=logging.ERROR,
                        log_to_driver=False,
                        runtime_env={
                            "env_vars": dict.fromkeys(_HOMES, real_home) | _FOR_WORKERS,
                            "worker_process_setup_hook": "rayca.core.garbage.collect_seldom",
                        },
                        **resources,
                    )
                with as_current(Cluster(None, _url(context.dashboard_url), private["RAY_AUTH_TOKEN_PATH"])) as cluster:
                    yield cluster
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
