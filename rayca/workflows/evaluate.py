"""Scoring a solution by every metric that applies."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

from rayca.core.importing import import_object
from rayca.core.registry import ALWAYS
from rayca.errors import InputError, quoted
from rayca.policies.function import from_function
from rayca.protocols import parts
from rayca.protocols.method import Solution
from rayca.protocols.metric import Case
from rayca.tasks.task import Task
from rayca.workflows.fitted import model_and_policy


def evaluate(
    source: Any, task: Task, domain: str | None, episodes: int, horizon: int | None, seed: int
) -> dict[str, float]:
    """`source` is a fit, a model, a policy, the path of one, or a plain function."""
    if isinstance(source, str) and re.fullmatch(r"[\w.]+:\w+", source) and not os.path.exists(source):
        source = import_object(source, "function")
    if callable(source):
        solution = Solution(None, from_function(source, task.simulator.schema, horizon or task.simulator.horizon))
    else:
        solution = Solution(*model_and_policy(source))
    task.in_domains(domain)
    scores = score(Case(solution, seed, task, domain, episodes, horizon))
    return {key: value for key, value in scores.items() if not isinstance(value, str)}


def score(case: Case, further: Iterable[str] = ()) -> dict[str, Any]:
    """Return the values of the metrics in `ALWAYS`, and of those named."""
    if case.episodes < 2:
        raise InputError("--episodes: one episode gives no standard error.\nAsk for 2 or more.")
    for name in (*ALWAYS, *further):
        case = replace(case, scores={**case.scores, **measure(name, case)})
    return dict(case.scores)


def measure(name: str, case: Case) -> dict[str, Any]:
    metric, found = parts.metric(name), dict[str, Any]()
    for key, value in metric(case).items():
        if key not in metric.columns:
            raise InputError(
                f"the metric {quoted(name)} gave {quoted(key)}, which it does not declare.\nAdd it to columns."
            )
        if value is not None and not isinstance(value, str if metric.columns[key].text else Real):
            raise InputError(f"the metric {quoted(name)} gave {quoted(value)} for {quoted(key)}.\nReturn a float.")
        if isinstance(value, str) or (value is not None and not math.isnan(value)):
            found[key] = value if isinstance(value, str | int) and not isinstance(value, bool) else float(value)
    return found
