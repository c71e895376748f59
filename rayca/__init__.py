"""Causal model-based reinforcement learning from logged data, scaled on Ray."""

from rayca.api import collect, compare, evaluate, fit, load, read, sweep, write_report
from rayca.errors import InputError

__all__ = ["InputError", "collect", "compare", "evaluate", "fit", "load", "read", "sweep", "write_report"]
