"""Valuing any policy for the problem of a fit: in the fit's models, or by a trial."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rayca.core.types import Array, Episodes, Schema, Simulator, concatenate, cut_off, stream
from rayca.data.translate import Translation
from rayca.errors import InputError
from rayca.evaluation.off_policy import Measurement, measured
from rayca.evaluation.status_quo import completed_returns
from rayca.metrics.returns import played_with_chances
from rayca.policies.policy import Policy, Scoring, choices_along, memories_along
from rayca.policies.terms import Terms
from rayca.policies.trial import SAME_AMOUNT, spans
from rayca.protocols.findings import Check, Findings
from rayca.protocols.method import Limiting
from rayca.protocols.terms import TermsSettings
from rayca.simulation.world import Choices, Observed
from rayca.workflows.config import Config
from rayca.workflows.fitted import Fit

_IMAGINED_STEPS, _FEWEST_IMAGINED, _MOST_IMAGINED = 120_000, 20, 1000


@dataclass(frozen=True, eq=False)
class Valuer:
    fit: Fit
    config: Config
    seed: int
    saw_the_trial: bool = False  # then the fit's guesses have part of that trial's noise in them

    def __post_init__(self) -> None:
        if self.fit.policy is None:
            raise InputError("this fit has no policy.\nFit again with a --reward, and a learner.")

    @cached_property
    def own(self) -> Policy:
        assert self.fit.policy
        return self.fit.policy.plain

    @cached_property
    def found(self) -> Findings:
        return self.fit.findings

    @property
    def schema(self) -> Schema:
        return self.own.schema

    @property
    def horizon(self) -> int:
        return self.own.horizon

    @property
    def possible(self) -> tuple[float, float] | None:
        """The least and the greatest return, which a fit from an earlier release does not state."""
        return (bounds.low, bounds.high) if (bounds := self.found.possible) else None

    @property
    def ensemble(self) -> tuple[Simulator, ...]:
        return self.fit.ensemble or ((self.fit.model,) if self.fit.model else ())

    @cached_property
    def choices(self) -> Choices:
        if self.fit.model is None:
            amounts = getattr(self.own.rule, "doses", np.zeros(1))[[0, -1], None]
            return Choices.on_grid(self.schema, amounts.repeat(len(self.schema.actions), axis=1))
        return self.fit.model.world().choices

    @cached_property
    def terms(self) -> Terms | None:
        """The costs and restrictions, if the fit had any."""
        settings = self.config.settings
        return (
            getattr(self.own.rule, "terms", None)
            if isinstance(settings, TermsSettings) and (settings.cost or settings.allow)
            else None
        )

    def about(self, rests_on: str, warnings: list[str]) -> dict[str, Any]:
        """Return the keys that every assessment has."""
        settings, follow_up = self.config.settings, self.found.follow_up
        found = {"rests_on": rests_on, "horizon": self.horizon, "minimise": settings.minimise, "level": settings.level}
        return (
            found
            | {"warnings": warnings, "reward": self.schema.reward}
            | ({"follow_up": follow_up} if follow_up else {})
        )

    def limits(self, ours: Episodes, today: Episodes | None) -> list[Check]:
        """Check any limits of the fit on a policy's episodes. With no episodes of today's, the fit's share stands."""
        method, settings = self.config.method, self.config.settings
        if not (isinstance(method, Limiting) and len(ours)) or (broke := method.breaking(ours, settings)) is None:
            return []
        usual = method.breaking(today, settings) if today else None
        share = (self.found.violations_today or 0.0) if usual is None else float(usual.mean())
        detail = f"{broke.mean():.0%} of the policy's episodes break a limit, and {share:.0%} of today's do."
        return [Check(name="limits", passed=bool(broke.mean() <= share), detail=detail)]

    def net(self, episodes: Episodes) -> Episodes:
        if self.terms is None:
            return episodes
        return replace(
            episodes, rewards=episodes.rewards + self.terms.charges[self.choices.nearest(episodes.actions)[:, 0]]
        )

    def imagined(self, policy: Policy) -> list[Episodes]:
        """Return the policy's episodes in each model, before costs. All policies meet the same luck."""
        if not self.ensemble:
            raise InputError("this fit has no model to value a policy in.\nGive a new --trial to rayca assess.")
        count = int(np.clip(_IMAGINED_STEPS / self.horizon / len(self.ensemble), _FEWEST_IMAGINED, _MOST_IMAGINED))
        return [
            played_with_chances(model, "the fit", policy, count, stream(self.seed, "judge", at), self.horizon)
            for at, model in enumerate(self.ensemble)
        ]

    @cached_property
    def own_returns(self) -> Array:
        """Those of the fit's policy, with a row for each model."""
        return np.array([self.net(each).returns for each in self.imagined(self.own)])

    def by_trial(self, policy: Policy, trial: Episodes) -> Measurement:
        """The trial has its chances and the fit's own actions. It may have further observations."""
        trial = cut_off(trial, np.full(len(trial), self.horizon))
        net = self.net(trial)
        rewards = net.rewards.copy()
        rewards[trial.last_steps] += completed_returns(net, self.horizon)[0] - net.returns
        agrees, features = self.retraced(policy, trial)
        features = (
            Observed(trial.schema).features(trial.observations[trial.row_of_step]) if self.saw_the_trial else features
        )
        returns = self.own_returns.ravel() if self.ensemble else net.returns
        assert trial.propensities is not None
        return measured(replace(net, rewards=rewards), trial.propensities, agrees, features, returns)

    def retraced(self, policy: Policy, episodes: Episodes) -> tuple[Array, Array]:
        """Return whether the policy would have taken each action, and what the fit makes of each situation."""
        chosen, features = _along(policy, episodes, self.horizon)
        if policy is not self.own:
            features = _along(self.own, episodes, self.horizon)[1]
        if isinstance(rule := self.own.rule, Scoring):
            picks = Choices(((scores := rule.score(features)).actions,)).nearest(chosen)
            features = np.take_along_axis(scores.values, picks, axis=1)
        near = np.abs(chosen - episodes.actions) <= SAME_AMOUNT * spans(self.own, self.choices) + 1e-9
        return near.all(axis=1), features

    def agreement(self, played: list[Episodes]) -> float:
        """Return the share of some episodes' steps that are what the fit's own policy would have done."""
        return float(self.retraced(self.own, concatenate([each.select(slice(200)) for each in played]))[0].mean())


def _along(policy: Policy, episodes: Episodes, horizon: int) -> tuple[Array, Array]:
    """Return the policy's action and features at each step, after the steps that were really taken."""
    ours, theirs = policy.schema, episodes.schema
    seen = Translation(theirs.observations, ours.observations, "the data")(episodes.observations)
    taken = Translation(theirs.actions, ours.actions, "the data")(episodes.actions)
    memory = memories_along(policy.filter, replace(episodes, observations=seen, actions=taken))
    chosen = choices_along(policy, memory, episodes.times + policy.horizon - horizon)
    return Translation(ours.actions, theirs.actions, "the policy")(chosen), policy.filter.features(memory)
