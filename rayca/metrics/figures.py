"""Judging the figures that a fit states beside its policy's value."""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array
from rayca.data.translate import Translation
from rayca.metrics.returns import returns_under
from rayca.metrics.scores import interval_score
from rayca.protocols.findings import Value
from rayca.protocols.method import Row
from rayca.protocols.metric import Case, Metric, MetricInfo

_KINDS = {"improvement": "the improvement", "actions": "the fixed actions' values", "effects": "the effects"}


class Figures(Metric):
    """It plays every fixed action in the true task, so a sweep gives it only if `metrics` names it."""

    columns = {
        f"{kind}_{score}": MetricInfo(f"{title} {what}")
        for kind, what in _KINDS.items()
        for score, title in (("covered", "Coverage of"), ("bias", "Mean error of"), ("interval_score", "Score of"))
    }

    def __call__(self, case: Case) -> Row:
        found, level = case.solution.findings, case.solution.findings.level
        if not (case.in_the_sources and level):
            return {}
        truths, pairs = _fixed_returns(case), dict[str, list[tuple[Value, float]]]()
        if found.improvement and "status_quo_return" in case.scores:
            gain = case.sign * (case.scores["return"] - case.scores["status_quo_return"])
            pairs["improvement"] = [(found.improvement, gain)]
        if truths:
            pairs["actions"] = [(value, truths[name]) for name, value in (found.actions or {}).items()]
            pairs["effects"] = [(each, truths[each.action] - truths[each.versus]) for each in found.effects or ()]
        row = {}
        for kind, own in pairs.items():
            if stated := [(value.estimate, *value.limits, truth) for value, truth in own if value.limits]:
                estimate, low, high, truth = np.transpose(stated)
                row[f"{kind}_covered"] = ((low <= truth) & (truth <= high)).mean()
                row[f"{kind}_bias"] = (estimate - truth).mean()
                row[f"{kind}_interval_score"] = interval_score(low, high, truth, level).mean()
        return row


def _fixed_returns(case: Case) -> dict[str, float]:
    """Return the true value of always taking each action that the fit names. All meet the same luck."""
    task, model = case.task, case.solution.model
    if not (task and model and case.solution.findings.actions):
        return {}
    actions = model.world().choices.heads[0]
    in_the_task = Translation(model.schema.actions, task.simulator.schema.actions, "the model")(actions)

    def always(action: Array) -> float:
        return float(returns_under(case, lambda: lambda state, *_: np.tile(action, (len(state), 1))).mean())

    return {model.schema.action_name(ours): always(theirs) for ours, theirs in zip(actions, in_the_task, strict=True)}
