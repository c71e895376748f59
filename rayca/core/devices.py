"""Which device a run may use, and which it did. `neural.backend.torch_device` is the one way to a device."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_used: ContextVar[set[str]] = ContextVar("devices")


def reserved_gpus(device: str, gpus: float) -> float:
    """A run that names a GPU as its device reserves one."""
    return gpus or float(device.startswith("cuda"))


def device_of_run(device: str, gpus: float) -> str:
    """In a sweep, `auto` follows what the run reserved, and never what its node happens to have."""
    return device if device != "auto" else "cuda" if gpus else "cpu"


@contextmanager
def recording() -> Iterator[set[str]]:
    """Yield the names of the devices that torch is put on inside the block."""
    token = _used.set(used := set[str]())
    try:
        yield used
    finally:
        _used.reset(token)


def note_use(name: str) -> None:
    _used.get(set()).add(name)
