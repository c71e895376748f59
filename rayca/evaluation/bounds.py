"""What a confounded log says about a policy's value, whatever was hidden."""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array, Episodes
from rayca.policies.policy import Policy, choices_along, memories_along
from rayca.protocols.findings import Bounds
from rayca.tabular.alphabet import Alphabet


def action_bounds(log: Episodes, alphabet: Alphabet, horizon: int) -> dict[str, Bounds]:
    """Return Theorem 4.2's bounds on the value of always taking each action."""
    taken = alphabet.action_indices(log.actions)
    return {name: _bounds(log, taken == at, alphabet, horizon) for at, name in enumerate(alphabet.action_names)}


def policy_bounds(log: Episodes, policy: Policy, alphabet: Alphabet) -> Bounds:
    """The actions after the first that differs count for nothing, so the filter may follow the log throughout."""
    chosen = choices_along(policy, memories_along(policy.filter, log), log.times)
    return _bounds(log, (chosen == log.actions).all(axis=1), alphabet, policy.horizon)


def _bounds(log: Episodes, agrees: Array, alphabet: Alphabet, horizon: int) -> Bounds:
    """An episode shows what a rule earns for as long as it follows the rule. After that, anything is possible."""
    episode = log.episode_of_step
    strayed = np.cumsum(~agrees)
    strayed -= (strayed - ~agrees)[log.first_steps][episode]
    counted = (strayed == 0) & (log.times < horizon)
    followed = np.bincount(episode, counted, len(log))
    unknown = np.where(log.terminated & (followed == log.lengths), 0, horizon - followed).mean()
    rewards = np.concatenate([alphabet.reward.values, log.rewards, [0.0] * (alphabet.terminates and horizon > 1)])
    known = log.rewards[counted].sum() / len(log)
    return Bounds(low=known + unknown * rewards.min(), high=known + unknown * rewards.max())
