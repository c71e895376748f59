"""The Tune callbacks that a config names."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

from ray import tune

from rayca.core.importing import import_object
from rayca.errors import InputError, printable, quoted


def make_callbacks(named: Iterable[tuple[str, dict[str, Any]]]) -> list[tune.Callback]:
    return [_made(name, arguments) for name, arguments in named]


def _made(name: str, arguments: dict[str, Any]) -> tune.Callback:
    if name == "mlflow":
        if find_spec("mlflow") is None:
            raise InputError("the callback mlflow needs MLflow.\nInstall it with: pip install mlflow")
        name = "ray.air.integrations.mlflow:MLflowLoggerCallback"
    if ":" not in name:
        raise InputError(f"there is no callback {quoted(name)}.\nName mlflow, or a Tune callback as module:Class.")
    try:
        callback = import_object(name, "callback")(**arguments)
    except TypeError as error:
        raise InputError(
            f"the callback {quoted(name)} cannot be made: {printable(str(error))}.\nCheck its keys."
        ) from None
    if not isinstance(callback, tune.Callback):
        raise InputError(f"{quoted(name)} is not a Tune callback.\nSubclass ray.tune.Callback.")
    return callback
