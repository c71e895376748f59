"""What a confounded log says about a policy's value, whatever was hidden."""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array, Episodes
from rayca.policies.policy import Actor, Policy
from rayca.protocols.findings import Bounds
from rayca.tabular.alphabet import Alphabet


def action_bounds(log: Episodes, alphabet: Alphabet, horizon: int) -> dict[str, Bounds]:
    """Return Theorem 4.2's bounds on the value of always taking each action."""
    taken = alphabet.action_indices(log.actions)
    return {name: _bounds(log, taken == at, alphabet, horizon) for at, name in enumerate(alphabet.action_names)}


def policy_bounds(log: Episodes, policy: Policy, alphabet: Alphabet) -> Bounds:
    """It stops once no episode still follows the policy, so a large log is neither walked nor held whole."""
    actor, agrees = Actor(policy), np.zeros(len(log.actions), dtype=bool)
    taken, reward, following = alphabet.action_indices(log.actions), np.zeros(len(log)), np.ones(len(log), dtype=bool)
    for time in range(min(policy.horizon, log.lengths.max())):
        at = np.minimum(time, log.lengths - 1)
        steps = log.first_steps + at
        same = alphabet.action_indices(actor.act(log.observations[log.first_rows + at], reward)) == taken[steps]
        following &= same & (at == time)
        agrees[steps[following]], reward = True, log.rewards[steps]
        if not following.any():
            break
    return _bounds(log, agrees, alphabet, policy.horizon)


def _bounds(log: Episodes, agrees: Array, alphabet: Alphabet, horizon: int) -> Bounds:
    """An episode shows what a rule earns for as long as it follows the rule. After that, anything is possible."""
    episode = log.episode_of_step
    strayed = np.cumsum(~agrees)
    strayed -= (strayed - ~agrees)[log.first_steps][episode]
    counted = (strayed == 0) & (log.times < horizon)
    followed = np.bincount(episode, counted, len(log))
    unknown = np.where(log.terminated & (followed == log.lengths), 0, horizon - followed)
    further = *log.extremes, *[0.0] * (alphabet.terminates and horizon > 1)
    rewards = np.concatenate([alphabet.reward.values, log.rewards, further])
    known = np.bincount(episode, log.rewards * counted, len(log))
    ends = (0.0, log.follow_up) if log.follow_up else (rewards.min(), rewards.max())
    again = ends
    if horizon > 1 and log.terminated.any():  # what comes only with an episode's end, such as a death, comes once
        repeated = np.setdiff1d(rewards, np.setdiff1d(log.rewards[log.ended], log.rewards[~log.ended]))
        again = repeated.min(initial=0), repeated.max(initial=0)
    low, high = (
        np.average(known + unknown * usual + (unknown > 0) * (end - usual), weights=log.weights)
        for end, usual in zip(ends, again, strict=True)
    )
    return Bounds(low=low, high=high)
