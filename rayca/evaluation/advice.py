"""Whether to adopt a policy: the same rule for every method."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy import special

from rayca.core.settings import MethodSettings
from rayca.core.types import Episodes
from rayca.errors import quoted
from rayca.evaluation.estimate import Estimate, average
from rayca.evaluation.limits import limits_of
from rayca.evaluation.status_quo import completed_returns, possible_returns
from rayca.policies.policy import Policy
from rayca.protocols.findings import (
    Advice,
    Advised,
    Bounds,
    Check,
    Checked,
    Compared,
    Effect,
    Estimates,
    Findings,
    Value,
)

# An interval misses on its low side once in twenty, and a wrong `adopt` must be rarer than that.
_TIMES_SURER = 5
# Where no action matters, every policy ties with today's, and the folds can all fall for one pattern of luck. That can
# double the variance unseen. So until such a tie is refuted, a gain needs a margin that errs once in fifty even then.
_AGAINST_A_TIE = 25
_ANY_ACTION = (
    "Every fixed action is said to beat today's practice. Either today's choices are worse than chance, or the trial "
    "had better care, other cases or another measure than the log. If that may be so, use plan --roll-out."
)


def advised(
    findings: Findings,
    episodes: Episodes,
    today: Callable[[int], tuple[Value, Check | None]],
    settings: MethodSettings,
    policy: Policy | None = None,
) -> Findings:
    """Add the status quo, which `today` gives for a horizon, the checks that every method has, and what follows."""
    if episodes.schema.reward is None or not len(episodes):
        return findings
    horizon = findings.horizon or settings.horizon or int(episodes.lengths.max())
    limits = limits_of(episodes, policy, settings, horizon)
    current, too_short = today(horizon)
    value, checks = findings.policy, [*(findings.checks or ()), *filter(None, [too_short]), reward_varied(episodes)]
    gain = None
    if value and value.limits and not findings.checks:
        checks.append(Check(name="model", passed=False, detail="The method did not check its model against the data."))
    if findings.status_quo and findings.improvement and not findings.advice:  # the method compared the two case by case
        current, gain = findings.status_quo, findings.improvement
    elif value:
        stretched, promise = possible(value, *possible_returns(episodes, horizon))
        paired = None if findings.advice else findings.improvement
        value = value if paired else stretched  # or it would contradict the gain's own interval
        gain, checks = paired or improvement(value, current, settings.sign), [*checks, promise]
    sound = all(each.passed or (findings.mismatches and each.name == "log") for each in checks)
    if findings.trial_value and gain and gain.limits and gain.limits[0] > 0:
        checks += _beyond_luck(gain, settings.level, _AGAINST_A_TIE if findings.may_be_a_tie else _TIMES_SURER)
    # A mismatch has a verdict and warnings of its own.
    failed = [it.detail for it in checks if not it.passed and not (findings.mismatches and it.name == "log")]
    recommended = [key for key in ("verdict", "verdict_of_trial") if getattr(findings, key) == "recommend"]
    found = Findings.of(
        findings,
        Estimates(policy=value),
        Advised(status_quo=current, improvement=gain),
        Checked(checks=checks, warnings=failed),
        Compared.model_validate(dict.fromkeys(() if sound else recommended, "undecided")),
    )
    returns = completed_returns(episodes, horizon)[0] if horizon > 1 else np.array([limits.least, limits.most])
    found = Findings.of(limits.findings(found), Advised(returns_seen=Bounds(low=returns.min(), high=returns.max())))
    if behind := short_of_reference(found.improvement, found.over_reference, settings.level):
        found = Findings.of(found, Checked(checks=behind, warnings=[behind[0].detail]))
    advice = advice_on(found.improvement, [*checks, *behind])
    unearned = advice == "adopt" and episodes.confounded.any() and _any_action_would_do(found, settings.sign)
    return Findings.of(found, Advised(advice=advice), Checked(warnings=[_ANY_ACTION]) if unearned else None)


def over_reference(policy: Value, reference: str, actions: Mapping[str, Value], sign: int) -> Effect:
    return Effect(action="the policy", versus=reference, **dict(improvement(policy, actions[reference], sign)))


def short_of_reference(gain: Value | None, lead: Effect | None, level: float) -> list[Check]:
    """Return a failed check for a gain that may be none on the control arm: to drop a harmful arm beats any mix."""
    if advice_on(gain, []) != "adopt" or lead is None or lead.limits is None or lead.is_exactly_zero:
        return []
    if not _beyond_luck(lead, level, _TIMES_SURER):
        return []
    detail = (
        f"The policy beats the trial's mix of arms, but is not shown to beat always taking {quoted(lead.versus)}: "
        f"it gains {lead.estimate:,.3g} [{lead.low:,.3g}, {lead.high:,.3g}] on that."
    )
    return [Check(name="reference", passed=False, detail=detail)]


def _any_action_would_do(found: Findings, sign: int) -> bool:
    """Whether the worst fixed action has half of the gain. No data can tell bad choices from a kinder trial."""
    assert found.status_quo
    assert found.improvement
    gains = [sign * (each.estimate - found.status_quo.estimate) for each in (found.actions or {}).values()]
    return min(gains, default=0) > found.improvement.estimate / 2


def may_be_a_tie(policy: Estimate, fixed: Sequence[Estimate], settings: MethodSettings) -> bool:
    """Whether luck could explain both the policy's lead over the fixed actions, and how those differ."""
    if not fixed:
        return True
    chance, usual = (1 - settings.level) / 2 / _AGAINST_A_TIE, average(fixed)
    leads = ((policy - usual) * settings.sign).clearly_positive(chance)
    return not (leads or any((each - usual).clearly_not_zero(chance / len(fixed)) for each in fixed))


def advice_on(gain: Value | None, checks: Sequence[Check]) -> Advice:
    """A figure from a model that failed a check shows no loss either."""
    low, high = gain.limits if gain and gain.limits and all(check.passed for check in checks) else (0, 0)
    return "keep" if high < 0 else "adopt" if low > 0 else "test"


def advice_by(gain: Estimate, level: float) -> Advice:
    """Return what a trial's estimate leads to where every check passes."""
    tail = (1 - level) / 2
    return (
        "adopt"
        if gain.clearly_positive(tail / _TIMES_SURER)
        else "keep"
        if (gain * -1).clearly_positive(tail)
        else "test"
    )


def improvement(policy: Value, current: Value, sign: int) -> Value:
    """The two are taken as independent. Both rest on the log, so the interval is if anything too wide."""
    gain = policy.estimate - current.estimate
    if not (policy.limits and current.limits):
        return Value(estimate=sign * gain)
    low = gain - math.hypot(policy.estimate - policy.limits[0], current.limits[1] - current.estimate)
    high = gain + math.hypot(policy.limits[1] - policy.estimate, current.estimate - current.limits[0])
    low, high = sorted([sign * low, sign * high])
    return Value(estimate=sign * gain, low=low, high=high)


def _beyond_luck(gain: Value, level: float, times: int) -> list[Check]:
    """Return a failed check unless the gain's interval would clear zero with so many times less left to chance."""
    assert gain.limits
    chance = (1 - level) / 2 / times
    margin = gain.estimate - gain.limits[0]
    if gain.estimate > margin * special.ndtri(chance) / special.ndtri(chance * times):
        return []
    detail = (
        f"The policy was chosen as the best of several, so its gain of {gain.estimate:,.3g} needs more proof: "
        f"luck could show as much more often than once in {1 / chance:,.0f}."
    )
    return [Check(name="trial", passed=False, detail=detail)]


def reward_varied(episodes: Episodes) -> Check:
    rewards = episodes.rewards
    if np.ptp(rewards) or (rewards[0] and episodes.terminated.any() and np.ptp(episodes.lengths)):
        return Check(name="reward", passed=True, detail="The returns in the data vary.")
    detail = f"The reward never varied: it is always {rewards[0]:.4g}. The data cannot show what is better."
    return Check(name="reward", passed=False, detail=detail)


def possible(value: Value, low: float, high: float) -> tuple[Value, Check]:
    """A promise that the rewards do not allow leaves nothing known but what they do allow."""
    slack = 1e-9 * max(abs(low), abs(high))
    allowed = f"the {low:,.6g} to {high:,.6g} that the rewards in the data allow"
    if low - slack <= value.estimate <= high + slack or low == high:
        return value, Check(name="promise", passed=True, detail=f"The policy's value lies within {allowed}.")
    detail = f"The policy's stated value, {value.estimate:,.6g}, lies outside {allowed}."
    return value.stretched(low, high) if value.limits else value, Check(name="promise", passed=False, detail=detail)
