"""From a name to a part that is known to follow its protocol."""

from __future__ import annotations

import inspect
from functools import cache
from typing import Any

from rayca.core.registry import LEARNERS, METHODS, METRICS, Registry
from rayca.core.settings import MethodSettings, Settings
from rayca.errors import InputError, quoted
from rayca.protocols.learner import Learner
from rayca.protocols.method import Method
from rayca.protocols.metric import Metric


@cache
def method(name: str) -> Method:
    return _loaded(METHODS, name, Method, MethodSettings)


@cache
def learner(name: str) -> Learner:
    return _loaded(LEARNERS, name, Learner, Settings)


@cache
def metric(name: str) -> Metric:
    return _loaded(METRICS, name, Metric, None)


def _loaded(registry: Registry, name: str, protocol: type, settings: type[Settings] | None) -> Any:
    """A name may stand for the part, or for a class of it that takes no arguments."""
    part, what = registry.load(name), f"the {registry.kind} {quoted(name)}"
    if inspect.isabstract(part):
        raise InputError(f"{what} has no {min(part.__abstractmethods__)}.\nWrite it; see docs/plugins.md.")
    if inspect.isclass(part) and protocol in part.__mro__:
        part = part()
    if protocol not in type(part).__mro__ or not isinstance(part, protocol):
        raise InputError(
            f"{what} is not a whole {protocol.__name__}.\n"
            f"Subclass rayca.plugins.{protocol.__name__}; see docs/plugins.md."
        )
    declared = getattr(part, "settings", None)
    if settings and not (inspect.isclass(declared) and issubclass(declared, settings)):
        raise InputError(f"{what} has settings of another kind.\nSubclass rayca.plugins.{settings.__name__}.")
    return part
