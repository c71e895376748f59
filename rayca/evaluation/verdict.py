"""What a fit states of its policy and of each fixed action, and whether the policy beats them all."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from rayca.core.types import Array, Episodes, stream
from rayca.evaluation.estimate import Estimate, covariance
from rayca.protocols.findings import Bounds, Compared, Effect, Estimates, Value

_NEGLIGIBLE = 0.05  # of the standard deviation of an episode's return
_DRAWS = 4000


def estimates(
    policy: Estimate, actions: Mapping[str, Estimate], level: float, possible: tuple[float, float] = (-np.inf, np.inf)
) -> Estimates:
    return Estimates(
        policy=policy.among(possible, level),
        actions={name: each.among(possible, level) for name, each in actions.items()},
        effects=tuple(
            Effect(action=action, versus=versus, **dict((actions[action] - actions[versus]).value(level)))
            for action, versus in combinations(actions, 2)
        ),
    )


def over_bounds(found: Estimates, policy: Bounds, actions: Mapping[str, Bounds]) -> Estimates:
    """With no trial, only a prior could choose within the log's bounds. So each interval holds them."""
    assert found.policy

    def between(effect: Effect) -> Value:
        one, other = actions[effect.action], actions[effect.versus]
        return effect.stretched(one.low - other.high, one.high - other.low)

    return found.but(
        policy=found.policy.stretched(policy.low, policy.high),
        actions={
            name: it.stretched(actions[name].low, actions[name].high) for name, it in (found.actions or {}).items()
        },
        effects=[between(each) for each in found.effects or ()],
    )


def drawn_together(gains: Sequence[Estimate], seed: int) -> Array:
    """Draw what some estimates leave possible, shape (estimates, draws). Each keeps the lower end of its interval."""
    if not gains:
        return np.zeros((0, _DRAWS))
    rng, normal = stream(seed, "verdict"), Estimate.allowance(1).margins(0.9)[0]
    noise = rng.multivariate_normal(np.zeros(len(gains)), covariance(gains), _DRAWS, "ignore", method="eigh").T
    reach = [each.margins(0.9)[0] / (normal * each.error or 1) for each in gains]
    return np.array([each.mean + times * own for each, times, own in zip(gains, reach, noise, strict=True)])


def verdict(gains: Array, episodes: Episodes, actions: int) -> Compared:
    """Recommend a policy that beats every fixed action in 95% of the draws, or is next to equal with the best.

    `gains` has a row of draws for each fixed action that is open.
    """
    rounding, trial = 1e-13 * np.abs(episodes.returns).max(), int((~episodes.confounded).sum())
    gains = gains[np.abs(gains).max(axis=1) > rounding]  # any other action is the policy itself
    if not len(gains):
        return Compared(verdict="undecided", chance_best=1.0)
    gain, negligible = gains.min(axis=0), _NEGLIGIBLE * float(episodes.returns.std())
    (low, middle, high), chance = np.quantile(gain, [0.05, 0.5, 0.95]), float((gain >= 0).mean())
    if trial and (low >= 0 or max(-low, high) <= negligible):
        return Compared(verdict="recommend", chance_best=chance)
    # The spread shrinks with the root of the trial's size, to which the prior adds about two episodes an action.
    worth = trial + 2 * actions
    more = max(worth / 4, worth * (((middle - low) / max(abs(middle), negligible, 1e-12)) ** 2 - 1))
    unit = 10 ** max(0, int(math.log10(more)) - 1)
    return Compared(
        verdict="undecided", chance_best=chance, more_trial_episodes=int(min(math.ceil(more / unit) * unit, 10**9))
    )
