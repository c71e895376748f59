"""Causal model-based reinforcement learning from logged data, scaled on Ray."""

from rayca.api import (
    augment,
    check,
    collect,
    compact,
    compare,
    discover,
    evaluate,
    export,
    fit,
    load,
    make_env,
    predict,
    read,
    register_rllib_env,
    solve,
    sweep,
    transfer,
    write_report,
)
from rayca.core.observer import Observer
from rayca.errors import InputError

__all__ = [
    "InputError",
    "Observer",
    "augment",
    "check",
    "collect",
    "compact",
    "compare",
    "discover",
    "evaluate",
    "export",
    "fit",
    "load",
    "make_env",
    "predict",
    "read",
    "register_rllib_env",
    "solve",
    "sweep",
    "transfer",
    "write_report",
]
