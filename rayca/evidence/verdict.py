"""From draws of the values to intervals and a verdict."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy import special

from rayca.core.types import Array, Episodes
from rayca.protocols.findings import Bounds, Effect, Estimates, Findings, Value

_RESOLVED = 0.9  # the widest interval that about a hundred draws can give by their quantiles alone
_NEGLIGIBLE = 0.05  # of the standard deviation of an episode's return


@dataclass(frozen=True, eq=False)
class Values:
    """What the policy and its alternatives earn in each draw from the posterior. One draw gives no intervals."""

    policy: Array  # (draws,)
    actions: Array  # (draws, actions)
    rivals: Array  # (draws, any number): what the policy must be shown to beat
    few: bool = False  # the draws are too few to show their far tails


def interval(draws: Array, level: float, few: bool = False) -> Value:
    if len(draws) == 1:
        return Value(estimate=draws[0])
    mean, (low, high) = draws.mean(), np.quantile(draws, [(1 - level) / 2, (1 + level) / 2])
    margin = special.ndtri((1 + level) / 2) * draws.std() * (few and level > _RESOLVED)
    return Value(estimate=mean, low=min(low, mean - margin), high=max(high, mean + margin))


def estimates(values: Values, names: list[str], level: float) -> Estimates:
    stated = partial(interval, level=level, few=values.few)
    actions = dict(zip(names, values.actions.T, strict=True))
    return Estimates(
        policy=stated(values.policy),
        actions={name: stated(draws) for name, draws in actions.items()},
        effects=tuple(
            Effect(action=action, versus=versus, **dict(stated(actions[action] - actions[versus])))
            for action, versus in combinations(actions, 2)
        ),
    )


def widened(found: Findings, policy: Bounds, actions: dict[str, Bounds]) -> Findings:
    """Stretch the intervals over the bounds. With no trial, only a prior could choose within them."""
    assert found.policy
    return found.but(
        policy=found.policy.stretched(policy.low, policy.high),
        actions={
            name: it.stretched(actions[name].low, actions[name].high) for name, it in (found.actions or {}).items()
        },
        effects=[
            it.stretched(
                actions[it.action].low - actions[it.versus].high, actions[it.action].high - actions[it.versus].low
            )
            for it in found.effects or ()
        ],
    )


def verdict(values: Values, episodes: Episodes, sign: int) -> dict[str, Any]:
    """Recommend a policy that beats its best rival in 95% of the draws, or differs from it by next to nothing.

    The result is fields of `Findings`.
    """
    # A rival that differs by round-off alone is the policy itself.
    rounding, trial = 1e-13 * np.abs(values.policy).max(), int((~episodes.confounded).sum())
    rivals = [rival for rival in values.rivals.T if np.abs(rival - values.policy).max() > rounding]
    if not rivals:  # there is one action, or the rewards never differ: nothing was compared
        return {"verdict": "undecided", "chance_best": 1.0}
    gain = (sign * (values.policy - np.array(rivals))).min(axis=0)
    negligible = _NEGLIGIBLE * float(episodes.returns.std())
    (low, middle, high), chance = np.quantile(gain, [0.05, 0.5, 0.95]), {"chance_best": float((gain >= 0).mean())}
    if trial and (low >= 0 or max(-low, high) <= negligible):
        return {"verdict": "recommend", **chance}
    # The spread shrinks with the root of the trial's size, to which the prior adds about two episodes an action.
    worth = trial + 2 * values.actions.shape[1]
    more = max(worth / 4, worth * (((middle - low) / max(abs(middle), negligible, 1e-12)) ** 2 - 1))
    unit = 10 ** max(0, int(math.log10(more)) - 1)
    return {"verdict": "undecided", **chance, "more_trial_episodes": int(min(math.ceil(more / unit) * unit, 10**9))}
