"""The Tune callbacks, searchers and schedulers that a config names."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any, TypeVar

from ray import tune

from rayca.core.importing import import_object
from rayca.errors import InputError, printable, quoted

Made = TypeVar("Made")


def make_callbacks(named: Iterable[tuple[str, dict[str, Any]]]) -> list[tune.Callback]:
    return [_made(name, arguments) for name, arguments in named]


def _made(name: str, arguments: dict[str, Any]) -> tune.Callback:
    if name == "mlflow":
        if find_spec("mlflow") is None:
            raise InputError("the callback mlflow needs MLflow.\nInstall it with: pip install mlflow")
        name = "ray.air.integrations.mlflow:MLflowLoggerCallback"
    if ":" not in name:
        raise InputError(f"there is no callback {quoted(name)}.\nName mlflow, or a Tune callback as module:Class.")
    return made({name: arguments}, "callback", tune.Callback)


def made(named: str | dict[str, dict[str, Any]], what: str, kind: type[Made]) -> Made:
    """`named` is `module:Class`, or maps that to its arguments."""
    name, arguments = (named, {}) if isinstance(named, str) else next(iter(named.items()), ("", {}))
    try:
        found = import_object(name, what)(**arguments)
    except (TypeError, AssertionError) as error:  # Tune asserts that a searcher's library is installed
        raise InputError(
            f"the {what} {quoted(name)} cannot be made: {printable(str(error))}.\nCheck its keys."
        ) from None
    if not isinstance(found, kind):
        raise InputError(f"{quoted(name)} is not a Tune {what}.\nSubclass ray.tune's {kind.__name__}.")
    return found
