"""What the data's outcomes say of every stated figure: how far it may reach, and what those that are missing add."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy import special

from rayca.core.settings import MethodSettings
from rayca.core.types import Dropout, Episodes, label_key
from rayca.data.incomplete import by_side
from rayca.data.translate import Translation
from rayca.evaluation.status_quo import possible_returns
from rayca.policies.policy import Actor, Policy, Scoring
from rayca.protocols.findings import Bounds, Checked, Effect, Estimates, Findings, Value

Stated = TypeVar("Stated", bound=Value)
Figures = TypeVar("Figures", bound=Estimates)
_SIDES_APART = (
    "The trial and today's practice are not known to have lost the same share of their outcomes, so the intervals "
    "that compare them span what the missing ones could be."
)


@dataclass(frozen=True)
class Limits:
    """The least and the greatest return, and the shares of the episodes whose return was lost, and may be either."""

    least: float
    most: float
    sign: int
    lost_by_arm: Mapping[str, float]
    lost_by_policy: float
    lost_today: float
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        possible: tuple[float, float],
        sign: int,
        level: float,
        dropouts: Sequence[Dropout],
        uses: Mapping[str, float],
    ) -> Limits:
        """`uses` is the share of the cases that the policy gives each action, where there is one decision."""

        def share(lost: int, size: int) -> float:
            """It is itself an estimate, so its interval's upper end is taken."""
            return float(special.betaincinv(lost + 0.5, size - lost + 0.5, (1 + level) / 2)) if lost else 0.0

        by_arm: dict[str, float] = {}
        for name, lost, size in (arm for each in dropouts if not each.confounded for arm in each.arms):
            by_arm[name] = max(by_arm.get(name, 0.0), share(lost, size))
        most = max(by_arm.values(), default=0.0)
        by_policy = sum(min(used, by_arm.get(label_key(name), most)) for name, used in uses.items()) if uses else most
        today = max((share(each.lost, each.size) for each in dropouts if each.today and each.arms), default=0.0)
        apart = {name: share(lost, size) for name, lost, size in by_side(dropouts)}
        by_policy, today = max(by_policy, apart.get("trial", 0.0)), max(today, apart.get("today", 0.0))
        return cls(*possible, sign, by_arm if uses else {"": most}, by_policy, today, (_SIDES_APART,) * bool(apart))

    def lost_by(self, action: str) -> float:
        return self.lost_by_arm.get(label_key(action), max(self.lost_by_arm.values(), default=0.0))

    def value(self, value: Stated, lost: float) -> Stated:
        return _reaching(value, *self._reach(value, lost)).within(self.least, self.most)

    def difference(self, value: Stated, one: tuple[float, float], other: tuple[float, float]) -> Stated:
        span = self.most - self.least
        return _reaching(value, one[0] + other[1], one[1] + other[0]).within(-span, span)

    def improvement(self, gain: Stated, policy: Value, other: Value, arm: str | None = None) -> Stated:
        """`other` is the value of today's practice, or of an `arm`."""
        lost = self.lost_today if arm is None else self.lost_by(arm)
        reaches = self._reach(policy, self.lost_by_policy), self._reach(other, lost)
        return self.difference(gain, *reaches[:: self.sign])

    def _reach(self, value: Value | None, lost: float) -> tuple[float, float]:
        """Return how much further down and up the missing returns could take a value."""
        if value is None:
            return lost * (self.most - self.least), lost * (self.most - self.least)
        return lost * max(value.estimate - self.least, 0), lost * max(self.most - value.estimate, 0)

    def _effect(self, effect: Effect, actions: Mapping[str, Value], share: float = 1.0) -> Effect:
        """All of an arm's losses may lie in one group, which has this share of the cases."""
        names = effect.action, effect.versus
        return self.difference(
            effect, *(self._reach(actions.get(it), min(1, self.lost_by(it) / share)) for it in names)
        )

    def estimates(self, found: Figures) -> Figures:
        actions = found.actions or {}
        return found.but(
            policy=found.policy and self.value(found.policy, self.lost_by_policy),
            actions=found.actions and {name: self.value(it, self.lost_by(name)) for name, it in actions.items()},
            effects=_each(found.effects, lambda effect: self._effect(effect, actions)),
        )

    def findings(self, found: Findings) -> Findings:
        policy, today, gain, rule = found.policy, found.status_quo, found.improvement, found.overruling
        parts, lead = len(found.by_benefit or "1"), found.over_reference
        if lead and policy and found.actions and not lead.is_exactly_zero:  # one arm shares its losses with itself
            lead = self.improvement(lead, policy, found.actions[lead.versus], lead.versus)
        found = self.estimates(found).but(
            possible=Bounds(low=self.least, high=self.most),
            status_quo=today and self.value(today, self.lost_today),
            improvement=self.improvement(gain, policy, today) if gain and policy and today else gain,
            over_reference=lead,
            trial_value=found.trial_value and self.value(found.trial_value, self.lost_by_policy),
            baselines=found.baselines and {name: self.estimates(each) for name, each in found.baselines.items()},
            subgroups=_each(found.subgroups, lambda it: it.but(effect=self._effect(it.effect, {}, it.share))),
            by_benefit=_each(found.by_benefit, lambda it: it.but(observed=self._effect(it.observed, {}, 1 / parts))),
            overruling=rule and rule.but(value=self.value(rule.value, 0)),
        )
        if not (self.lost_by_policy or self.lost_today or any(self.lost_by_arm.values())):
            return found
        in_doubt = any(np.prod(each.limits or 0) <= 0 for each in found.effects or ())
        verdicts = [key for key in ("verdict", "verdict_of_trial") if in_doubt and getattr(found, key) == "recommend"]
        # More episodes would lose as many, and the rule to overrule by takes those who stayed for everyone.
        found = found.but(overruling=None, more_trial_episodes=None, **dict.fromkeys(verdicts, "undecided"))
        return Findings.of(found, Checked(warnings=self.warnings))


def limits_of(episodes: Episodes, policy: Policy | None, settings: MethodSettings, horizon: int) -> Limits:
    """A rule that charges for its actions states values net of those charges."""
    least, most = possible_returns(episodes, horizon)
    charges, uses = np.zeros(1), dict[str, float]()
    if policy and isinstance(policy.rule, Scoring) and (terms := getattr(policy.rule, "terms", None)):
        charges = terms.charges
    if policy and horizon == 1 and any(each.arms for each in episodes.dropouts):
        seen = Translation(episodes.schema.observations, policy.schema.observations, "the data")
        chosen = Actor(policy).act(seen(episodes.observations[episodes.first_rows]), np.full(len(episodes), np.nan))
        for action, count in zip(*np.unique(chosen, axis=0, return_counts=True), strict=True):
            uses[policy.schema.action_name(action)] = count / len(chosen)
    return Limits.of(
        (least + charges.min(), most + charges.max()), settings.sign, settings.level, episodes.dropouts, uses
    )


def _reaching(value: Stated, down: float, up: float) -> Stated:
    return value.but(low=value.limits[0] - down, high=value.limits[1] + up) if value.limits else value


def _each(items: Sequence[object] | None, change: Callable[..., object]) -> list[object] | None:
    return None if items is None else [change(item) for item in items]
