"""Judging a stated effect by a known one."""

from rayca.metrics.returns import COVERED
from rayca.protocols.method import Row
from rayca.protocols.metric import Case, Metric, MetricInfo


class EffectError(Metric):
    columns = {
        "effect_error": MetricInfo("Error of the effect", "against the whole randomised study", False),
        "effect_width": MetricInfo("Width of the effect's interval", "as the fit states it", False),
        "covered": COVERED,
    }

    def __call__(self, case: Case) -> Row:
        effects, truth = case.solution.findings.effects, case.true_effect
        if truth is None or not effects:
            return {}
        if next(iter(case.solution.findings.actions or ())) != effects[0].action:  # a reference turned it round
            truth = -truth
        found = {"effect_error": abs(effects[0].estimate - truth)}
        if limits := effects[0].limits:
            found |= {"effect_width": limits[1] - limits[0], "covered": float(limits[0] <= truth <= limits[1])}
        return found
