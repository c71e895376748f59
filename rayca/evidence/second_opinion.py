"""What a held-out trial says about a model's promise."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rayca.core.types import Episodes
from rayca.evidence.reproduction import Gap
from rayca.protocols.findings import Check, Value

_DOUBTING = 0.9  # the level at which the trial overrules a promise
_MUCH_UNTRIED, _TOO_MANY_UNTRIED = 0.1, 0.5


def support(share: float) -> tuple[Check, list[str]]:
    """Return the check, and any warning, for the share of a policy's steps whose action the data hardly show."""
    detail = f"In the model, the policy takes {share:.0%} of its steps where the data hardly show its action."
    check = Check(name="support", passed=share <= _TOO_MANY_UNTRIED, detail=detail)
    return check, [detail] * bool(check.passed and share > _MUCH_UNTRIED)


class SecondOpinion(NamedTuple):
    """The policy's value in the refits, and what the held-out trial says that they have wrong."""

    value: float
    error: Gap | None  # None where the trial hardly ever did as the policy would
    untried: float = 1.0  # the share of the policy's steps whose state and action the trial hardly shows

    def missing(self, episodes: Episodes) -> list[Check]:
        """Return a failed check if nothing but the log speaks for the policy."""
        detail = "The trial hardly ever did as the policy would, so it cannot bear the model out."
        return [Check(name="trial", passed=False, detail=detail)] * bool(
            self.error is None and episodes.confounded.any()
        )

    def by_the_trial(self, level: float, sign: int = 1, stricter: float = 1) -> Value | None:
        """The chance that is left beyond the interval's worse end is divided by `stricter`."""
        if self.error is None:
            return None
        down, up = (self.error.margin(1 - (1 - level) / each) for each in (stricter, 1)[::sign])
        estimate = self.value + self.error.size
        return Value(estimate=estimate, low=estimate - down, high=estimate + up)

    def applied(self, promise: Value, level: float, sign: int, confounded: bool, times: float = 2) -> Value:
        """Stretch an interval to the refits' value and, where there is cause, towards the trial's own interval.

        That is usually several times as wide as a right model's, so a cause is needed. Where it is under `times` as
        wide, the model has no claim to know better.
        """
        stretched = promise.stretched(self.value, self.value)
        if self.error is None:
            return stretched
        estimate, margin = self.value + self.error.size, self.error.margin(level)
        worse, better = estimate - sign * margin, estimate + sign * margin
        if abs(estimate - promise.estimate) > self.error.margin(_DOUBTING):
            # A model that is shown wrong weighs steps wrongly.
            worse = estimate - sign * math.hypot(margin, estimate - promise.estimate)
            return stretched.stretched(*sorted((worse, better)))
        if 2 * margin < times * np.ptp(promise.limits or 0):
            return stretched.stretched(estimate - margin, estimate + margin)
        if confounded and self.untried > _MUCH_UNTRIED:  # what only the log shows may be its decision maker's doing
            return stretched.stretched(worse, worse)
        return stretched
