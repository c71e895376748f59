"""Causal model-based reinforcement learning from logged data, scaled on Ray."""

from rayca.api import augment, collect, compare, discover, evaluate, fit, load, read, sweep, write_report
from rayca.errors import InputError

__all__ = [
    "InputError",
    "augment",
    "collect",
    "compare",
    "discover",
    "evaluate",
    "fit",
    "load",
    "read",
    "sweep",
    "write_report",
]
