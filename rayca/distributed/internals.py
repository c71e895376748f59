"""The three places where rayca reaches into Ray, which offers no argument or variable for any.

All are checked against Ray 2.61, the version that pyproject.toml allows, and fail loudly if the name is gone.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager


def loopback_only() -> AbstractContextManager[None]:
    """Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER once, on import, which the user's own program may have done."""
    return _replaced("ray._private.ray_constants", "ENABLE_RAY_CLUSTER", False)


def rllib_logs_in(folder: str) -> AbstractContextManager[None]:
    """An algorithm that is built outside Tune always makes a folder in ~/ray_results."""
    return _replaced("ray.tune.trainable.trainable", "DEFAULT_STORAGE_PATH", folder)


@contextmanager
def tune_retrying(*lost: type[Exception]) -> Iterator[None]:
    """Tune takes only RayActorError for a lost worker. The error of Ray's memory monitor would end all the trials."""
    with (
        _replaced("ray.air.execution._internal.actor_manager", "RayActorError", lost),
        _replaced("ray.tune.execution.tune_controller", "RayActorError", lost),
    ):
        yield


@contextmanager
def _replaced(module: str, name: str, value: object) -> Iterator[None]:
    owner = importlib.import_module(module)
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
