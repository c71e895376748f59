"""The columns of a sweep's results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import pyarrow as pa

from rayca.core.registry import METRICS
from rayca.errors import InputError, quoted
from rayca.protocols import parts
from rayca.protocols.metric import MetricInfo
from rayca.workflows.config import Key

OF_A_SOLUTION = {
    "samples": MetricInfo("Real steps", "taken in the true task, or read from its files", False),
    "episodes": MetricInfo("Episodes that were fitted"),
    "target_samples": MetricInfo("Real steps of a transfer"),
    "scratch_samples": MetricInfo("Real steps of training from scratch"),
    "training_samples_to_goal": MetricInfo("Real steps of training alone, to a good checkpoint"),
    "scratch_training_samples_to_goal": MetricInfo("The same, from scratch"),
    "mismatch": MetricInfo("Whether log and trial cannot come from one system"),
    "imagined_return": MetricInfo("The return that the fit promises"),
    "imagined_low": MetricInfo("The low end of its interval"),
    "imagined_high": MetricInfo("The high end of its interval"),
    "advice": MetricInfo("adopt, keep or test", text=True),
    "failed_checks": MetricInfo("The names of the checks that failed", text=True),
    "edges": MetricInfo("The recovered graph, as JSON", text=True),
    "curves": MetricInfo("Training curves, as JSON", text=True),
    "cpu_seconds": MetricInfo("CPU seconds"),
}
_ARROW_TYPES = {"integer": pa.int64(), "number": pa.float64(), "string": pa.string(), "boolean": pa.bool_()}
_PROVENANCE = {"data": pa.string(), "algorithm_version": pa.int64(), "code": pa.string(), "device_used": pa.string()}


def measured_columns(further: Iterable[str] = ()) -> dict[str, MetricInfo]:
    """Return the columns of the built-in metrics and of a solution, and then those of the named metrics."""
    columns = {key: info for name in METRICS.built_in for key, info in parts.metric(name).columns.items()}
    columns |= OF_A_SOLUTION
    for name in (name for name in further if name not in METRICS.built_in):
        for key, info in parts.metric(name).columns.items():
            if not isinstance(info, MetricInfo) or not key.isidentifier():
                raise InputError(
                    f"the metric {quoted(name)}, column {quoted(key)}: it is not declared well.\n"
                    "Give it a name of letters, digits and underscores, and a MetricInfo."
                )
            if key in columns:
                raise InputError(f"the metric {quoted(name)}: there is a column {quoted(key)} already.\nRename it.")
            columns[key] = info
    return columns


def schema_of(keys: Mapping[str, Key], measured: Mapping[str, MetricInfo]) -> pa.Schema:
    """Every key has a column, swept or not, so that a widened grid keeps the folder's schema."""
    names = ["run_id", *_PROVENANCE, *keys, *measured]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{quoted(twice[0])} would name two columns of the results.\nRename the plug-in's.")
    types = {name: _ARROW_TYPES[key.type] for name, key in keys.items()}
    leading = {"run_id": pa.string(), **{name: types[name] for name in ("task", "method", "seed")}}
    scores = {name: pa.string() if info.text else pa.float64() for name, info in measured.items()}
    return pa.schema(leading | types | _PROVENANCE | scores)
