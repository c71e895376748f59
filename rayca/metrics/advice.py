"""Judging a fit's advice by the true task."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from rayca.core.types import Array, stream
from rayca.metrics.returns import acting_in, returns_under
from rayca.metrics.scores import advice_regret
from rayca.policies.imitation import Imitation
from rayca.policies.point_based import plan
from rayca.protocols.method import Row
from rayca.protocols.metric import Case, Metric, MetricInfo
from rayca.tabular.pomdp import Pomdp

_IMITATED = 2000  # episodes: each of their steps is a search among the log's


class AdviceWasRight(Metric):
    columns = {
        "status_quo_return": MetricInfo("Return of the log's decision maker, in the true task"),
        "wrongly_adopted": MetricInfo(
            "Wrongly adopted", "the advice was adopt, and the policy is truly no better", False
        ),
        "gain_adopted": MetricInfo("Real gains adopted", "among the policies that are truly better", True),
        "advice_regret": MetricInfo("What following the advice loses, against knowing the policy's true gain"),
    }

    def __call__(self, case: Case) -> Row:
        """A gain counts as real if it is over two standard errors of its measurement."""
        task, findings = case.task, case.solution.findings
        if not (task and findings.improvement and "return" in case.scores and case.in_the_sources):
            return {}
        if findings.improvement.limits is None:  # never adopted, so the status quo need not be played
            return {"wrongly_adopted": 0.0}
        today = returns_under(case, lambda: task.expert(case.expert) if case.expert else task.random)
        error = math.hypot(case.scores["return_se"], today.std(ddof=1) / np.sqrt(len(today)))
        gain, adopted = case.sign * (case.scores["return"] - today.mean()), findings.advice == "adopt"
        real = gain > 2 * error
        return {
            "status_quo_return": today.mean(),
            "wrongly_adopted": adopted and not real,
            "gain_adopted": adopted if real else None,
            "advice_regret": advice_regret(gain, adopted),
        }


class Yardsticks(Metric):
    """What else could have been had. It takes time, so a sweep gives it only if `metrics` names it."""

    columns = {
        "imitation_return": MetricInfo("Return of imitating the log from its recorded columns"),
        "best_return": MetricInfo("Return of the best known policy on the recorded columns"),
    }

    def __call__(self, case: Case) -> Row:
        task, data, found = case.task, case.today, dict[str, Array]()
        if task is None:
            return {}
        if data:
            imitation = Imitation(data, stream(case.seed, "imitate"))
            found["imitation_return"] = returns_under(
                replace(case, episodes=min(case.episodes, _IMITATED)), lambda: imitation
            )
        if isinstance(truth := task.simulator, Pomdp):
            horizon = case.horizon or truth.horizon
            planned = plan(replace(truth, horizon=horizon), stream(case.seed, "plan"), sign=case.sign)
            found["best_return"] = returns_under(case, lambda: acting_in(task, planned, horizon))
        elif (best := task.best) and case.sign > 0:
            found["best_return"] = returns_under(case, lambda: best)
        return {key: returns.mean() for key, returns in found.items()}
