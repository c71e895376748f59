"""From draws of the values to intervals and a verdict."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from rayca.core.types import Array, Episodes

_NEGLIGIBLE = 0.05  # of the standard deviation of an episode's return


@dataclass(frozen=True, eq=False)
class Values:
    """What the policy and its alternatives earn in each draw from the posterior. One draw gives no intervals."""

    policy: Array  # (draws,)
    actions: Array  # (draws, actions)
    rivals: Array  # (draws, any number): what the policy must be shown to beat


def interval(draws: Array) -> dict[str, float]:
    if len(draws) == 1:
        return {"estimate": float(draws[0])}
    mean, (low, high) = float(draws.mean()), np.quantile(draws, [0.05, 0.95])
    return {"estimate": mean, "low": min(float(low), mean), "high": max(float(high), mean)}


def estimates(values: Values, names: list[str]) -> dict[str, Any]:
    actions = dict(zip(names, values.actions.T, strict=True))
    return {
        "policy": interval(values.policy),
        "actions": {name: interval(draws) for name, draws in actions.items()},
        "effects": [
            {"action": action, "versus": versus, **interval(actions[action] - actions[versus])}
            for action, versus in combinations(actions, 2)
        ],
    }


def widened(found: dict[str, Any], policy: tuple[float, float], actions: dict[str, tuple[float, float]]) -> None:
    """Stretch the intervals over the bounds. With no trial, only a prior could choose within them."""
    pairs = [(found["policy"], policy), *((found["actions"][name], bounds) for name, bounds in actions.items())]
    for effect in found["effects"]:
        ours, theirs = actions[effect["action"]], actions[effect["versus"]]
        pairs.append((effect, (ours[0] - theirs[1], ours[1] - theirs[0])))
    for value, (low, high) in pairs:
        value.update(low=min(value["low"], low), high=max(value["high"], high))


def verdict(values: Values, episodes: Episodes) -> dict[str, Any]:
    """Recommend a policy that beats its best rival in 95% of the draws, or differs from it by next to nothing."""
    rivals = [rival for rival in values.rivals.T if not np.allclose(rival, values.policy, rtol=1e-9, atol=0)]
    if not rivals:
        return {"verdict": "recommend", "chance_best": 1.0}
    gain, trial = values.policy - np.max(rivals, axis=0), int((~episodes.confounded).sum())
    negligible = _NEGLIGIBLE * float(episodes.returns.std())
    (low, middle, high), chance = np.quantile(gain, [0.05, 0.5, 0.95]), {"chance_best": float((gain >= 0).mean())}
    if trial and (low >= 0 or max(-low, high) <= negligible):
        return {"verdict": "recommend", **chance}
    # The spread shrinks with the root of the trial's size, to which the prior adds about two episodes an action.
    worth = trial + 2 * values.actions.shape[1]
    more = max(worth / 4, worth * (((middle - low) / max(abs(middle), negligible, 1e-12)) ** 2 - 1))
    unit = 10 ** max(0, int(math.log10(more)) - 1)
    return {"verdict": "undecided", **chance, "more_trial_episodes": int(min(math.ceil(more / unit) * unit, 10**9))}
