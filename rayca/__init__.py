"""Causal model-based reinforcement learning from logged data, scaled on Ray."""

from rayca.api import (
    augment,
    check,
    collect,
    compare,
    discover,
    evaluate,
    fit,
    load,
    make_env,
    read,
    register_rllib_env,
    sweep,
    transfer,
    write_report,
)
from rayca.errors import InputError

__all__ = [
    "InputError",
    "augment",
    "check",
    "collect",
    "compare",
    "discover",
    "evaluate",
    "fit",
    "load",
    "make_env",
    "read",
    "register_rllib_env",
    "sweep",
    "transfer",
    "write_report",
]
