"""What the draws from a latent model's posterior leave out, and how far the data support its policy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Episodes, Rng, stream
from rayca.evidence.reproduction import Gap
from rayca.evidence.status_quo import possible_returns
from rayca.evidence.verdict import Values, estimates
from rayca.methods.latent.folds import Fold, folds, replays
from rayca.methods.latent.policy_selection import Choice
from rayca.methods.latent.settings import LatentSettings
from rayca.methods.latent.unexplained import return_errors
from rayca.models.latent.posterior import Member
from rayca.policies.policy import Actor, Policy
from rayca.protocols.findings import Check, Findings, Value
from rayca.simulation.rollout import rollout
from rayca.tabular.pomdp import Pomdp

_COUNTED_STEPS = 50_000
_DOUBTING = 0.9  # the level at which the trial overrules a promise
_REPEATS = 20  # of each draw, with other errors
_FEW_VISITS, _WORTH_A_WARNING, _TOO_MANY = 5, 0.1, 0.5


def judged(
    member: Member, choice: Choice, episodes: Episodes, settings: LatentSettings, seed: int
) -> tuple[Values, Findings]:
    """Return the draws with their errors, and the values and checks that follow from them."""
    model, policy, level, column = member.model, choice.chosen.policy, settings.level, choice.column
    held_out = folds(member, episodes, policy, settings.sign, seed)
    seen, departures = replays(held_out), _departures(model, choice.contender, seed)
    arrivals, actions = np.einsum("paz,azy->pay", departures, model.transition), len(model.alphabet.actions)
    # A gap under the data's own behaviour counts against fixed actions. The policy gets a second opinion.
    shown = max(each.gap.shown for each in seen) * model.horizon / episodes.lengths.max()
    draws, rng, possible = (
        np.tile(choice.returns, (_REPEATS, 1)),
        stream(seed, "errors"),
        possible_returns(episodes, model.horizon),
    )
    draws[:, :actions] += shown * rng.standard_normal((len(draws), 1))
    draws = (draws + return_errors(model, episodes, arrivals, len(draws), rng)).clip(*possible)
    values = Values(draws[:, column], draws[:, :actions], np.delete(draws, column, axis=1), few=True)
    stated, second = (
        estimates(values, model.alphabet.action_names, level),
        SecondOpinion.of(held_out, departures[column]),
    )
    assert stated.policy
    share = departures[column][member.visits < _FEW_VISITS].sum() / departures[column].sum()
    detail = f"In the model, the policy takes {share:.0%} of its steps where the data hardly show its action."
    return values, Findings(**dict(stated)).but(
        policy=second.applied(stated.policy, level, settings.sign, bool(episodes.confounded.any())).within(*possible),
        trial_value=second.by_the_trial(level),
        checks=[
            *(check for each in seen for check in each.checks()),
            Check(name="support", passed=share <= _TOO_MANY, detail=detail),
        ],
        reproduction=[panel for each in seen for panel in each.drawn()],
        warnings=[detail] * bool(_WORTH_A_WARNING < share <= _TOO_MANY),
    )


def _departures(model: Pomdp, policy: Policy | None, seed: int) -> Array:
    """Return how often an episode takes each action in each state: under each fixed action, and then any policy."""
    actions = len(model.alphabet.actions)
    running, fixed = np.tile(model.initial, (actions, 1)), np.zeros(model.reward.shape)
    for _ in range(model.horizon):
        fixed, running = fixed + running, np.einsum("az,azy->ay", running, model.transition) * model.survival
    found = np.eye(actions)[:, :, None] * fixed
    if policy is None:
        return found
    actor, cells = Actor(policy), []

    def watched(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        action = actor.act(observation, reward)
        cells.append(model.alphabet.action_indices(action) * len(model.initial) + state)
        return action

    played = rollout(model, watched, max(20, _COUNTED_STEPS // model.horizon), stream(seed, "support"))
    counts = np.bincount(np.transpose(cells)[np.arange(len(cells)) < played.lengths[:, None]], minlength=fixed.size)
    return np.vstack([found, counts.reshape(1, *fixed.shape) / len(played)])


class SecondOpinion(NamedTuple):
    """The policy's value in the refits, and what the held-out trial says that they have wrong."""

    value: float
    error: Gap | None  # None where the trial hardly ever did as the policy would
    untried: float = 1.0  # the share of the policy's steps whose state and action the trial hardly shows

    @classmethod
    def of(cls, held_out: Sequence[Fold], departures: Array) -> SecondOpinion:
        """Weigh the trial's steps so that they take each action in each state as often as the policy does."""
        value, rows = (
            float(np.mean([each.value for each in held_out])),
            np.vstack([each.surprises for each in held_out]),
        )
        if len(rows) < _FEW_VISITS:
            return cls(value, None)
        surprises, taken, beliefs = rows[:, 0], rows[:, 1].astype(int), rows[:, 2:]
        seen = np.eye(len(departures))[taken].T @ beliefs
        weights = (beliefs * (departures / np.maximum(seen, 1))[taken]).sum(axis=1)
        untried = float(departures[seen < _FEW_VISITS].sum() / departures.sum())
        # Each surprise is new, given the steps before it. One that happens to be small is still no surer than most.
        error = np.sqrt(max(weights**2 @ surprises**2, (weights @ weights) * surprises.var()))
        return cls(value, Gap(weights @ surprises, error, len(rows) - 1), untried)

    def by_the_trial(self, level: float) -> Value | None:
        if self.error is None:
            return None
        estimate, margin = self.value + self.error.size, self.error.margin(level)
        return Value(estimate=estimate, low=estimate - margin, high=estimate + margin)

    def applied(self, promise: Value, level: float, sign: int, confounded: bool) -> Value:
        """Stretch an interval to the refits' value and, where there is cause, towards the trial's own interval.

        That is usually several times as wide as a right model's, so a cause is needed. Where it is not, the model has
        no claim to know better.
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
        if margin < np.ptp(promise.limits or 0):  # under twice as wide
            return stretched.stretched(estimate - margin, estimate + margin)
        if confounded and self.untried > _WORTH_A_WARNING:  # what only the log shows may be its decision maker's doing
            return stretched.stretched(worse, worse)
        return stretched
