"""What the draws from a latent model's posterior leave out, and how far the data support its policy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rayca.core.types import Array, Episodes, Rng, stream
from rayca.evidence.reproduction import Gap, replays
from rayca.evidence.second_opinion import SecondOpinion, support
from rayca.evidence.status_quo import possible_returns
from rayca.evidence.verdict import Values, estimates
from rayca.methods.latent.folds import Fold, folds
from rayca.methods.latent.model.posterior import Member
from rayca.methods.latent.policy_selection import Choice
from rayca.methods.latent.settings import LatentSettings
from rayca.methods.latent.unexplained import return_errors
from rayca.policies.policy import Actor, Policy
from rayca.protocols.findings import Findings
from rayca.simulation.rollout import rollout
from rayca.tabular.pomdp import Pomdp

_COUNTED_STEPS = 50_000
_REPEATS = 20  # of each draw, with other errors
_FEW_VISITS = 5
# The trial helped to choose the policy, and surprises leave part of a wrong model's error in. Both flatter the policy.
_STRICTER = 50


def judged(
    member: Member, choice: Choice, episodes: Episodes, settings: LatentSettings, seed: int
) -> tuple[Values, Findings]:
    """Return the draws with their errors, and the values and checks that follow from them."""
    model, policy, level, column = member.model, choice.chosen.policy, settings.level, choice.column
    held_out = folds(member, episodes, policy, settings.sign, seed)
    seen, departures = replays([each.replayed for each in held_out]), _departures(model, choice.contender, seed)
    arrivals, actions = np.einsum("paz,azy->pay", departures, model.transition), len(model.alphabet.actions)
    # A gap under the data's own behaviour counts against fixed actions. The policy gets a second opinion.
    shown = max((each.gap.shown for each in seen), default=0) * model.horizon / episodes.lengths.max()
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
        second_opinion(held_out, departures[column]),
    )
    assert stated.policy
    supported, notes = support(departures[column][member.visits < _FEW_VISITS].sum() / departures[column].sum())
    # With no trial at all, the interval is stretched over the log's bounds.
    untried = [] if episodes.confounded.all() else second.missing(episodes)
    return values, Findings(**dict(stated)).but(
        policy=second.applied(stated.policy, level, settings.sign, bool(episodes.confounded.any())).within(*possible),
        trial_value=second.by_the_trial(level, settings.sign, _STRICTER),
        checks=[*(check for each in seen for check in each.checks()), supported, *untried],
        reproduction=[panel for each in seen for panel in each.drawn()],
        warnings=notes,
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


def second_opinion(held_out: Sequence[Fold], departures: Array) -> SecondOpinion:
    """Weigh the trial's steps so that they take each action in each state as often as the policy does."""
    value, rows = (
        float(np.mean([each.value for each in held_out])),
        np.vstack([each.surprises for each in held_out]),
    )
    if len(rows) < _FEW_VISITS:
        return SecondOpinion(value, None)
    surprises, taken, beliefs = rows[:, 0], rows[:, 1].astype(int), rows[:, 2:]
    seen = np.eye(len(departures))[taken].T @ beliefs
    weights = (beliefs * (departures / np.maximum(seen, 1))[taken]).sum(axis=1)
    untried = float(departures[seen < _FEW_VISITS].sum() / departures.sum())
    # Each surprise is new, given the steps before it. One that happens to be small is still no surer than most.
    error = np.sqrt(max(weights**2 @ surprises**2, (weights @ weights) * surprises.var()))
    return SecondOpinion(value, Gap(weights @ surprises, error, len(rows) - 1), untried)
