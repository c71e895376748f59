"""What today's practice earns. It needs no model."""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array, Episodes, in_stretches
from rayca.evaluation.estimate import Estimate, unseen_chance
from rayca.evaluation.splits import units_of
from rayca.protocols.findings import Check, Value

_FEW_EPISODES, _STRETCHES = 5, 20
_MOST_EXTRAPOLATED = 0.05  # of the steps


def status_quo(episodes: Episodes, horizon: int, level: float) -> tuple[Value, Check | None]:
    """Return the mean return over the horizon and, if the episodes stop short of it, a failed check."""
    returns, seen, guessed = completed_returns(episodes, horizon)
    mean, count, weights = float(np.average(returns, weights=episodes.weights)), len(returns), episodes.weights
    if (
        count < _FEW_EPISODES and episodes.lengths.min() >= 5 * _STRETCHES
    ):  # a few long series show their scatter in parts
        parts = in_stretches(episodes, np.full(count, _STRETCHES))
        returns, count, weights = horizon * parts.returns / parts.lengths, len(parts), parts.weights
    check = too_short(guessed, horizon)
    if count < 2:  # one episode says nothing of the next, so only the rewards' range is left
        low, high = possible_returns(episodes, horizon)
        return Value(estimate=mean, low=min(low, mean), high=max(high, mean)), check
    units = units_of(episodes) if count == len(episodes) else np.arange(count)
    # Clusters that happen to agree do not make a mean surer than its episodes would.
    ways = [Estimate.mean_of(returns, "today", each, weights=weights) for each in (None, units)[: 1 + int(units.any())]]
    widest = max(ways, key=lambda each: each.margins(level))
    value = ((widest - widest.mean) * seen**-0.5 + mean).value(level)
    if horizon == 1 and not np.ptp(returns):
        unseen, (low, high) = unseen_chance(units.max() + 1, level), possible_returns(episodes, horizon)
        value = value.stretched(mean + unseen * (low - mean), mean + unseen * (high - mean))
    return value, check


def too_short(guessed: float, horizon: int) -> Check | None:
    detail = f"The data stop short of the horizon of {horizon:,}, so {guessed:.0%} of today's steps are extrapolated."
    return Check(name="horizon", passed=False, detail=detail) if guessed > _MOST_EXTRAPOLATED else None


def completed_returns(episodes: Episodes, horizon: int) -> tuple[Array, float, float]:
    """Return each episode's return over the horizon, the share of those steps that were seen, and the share guessed.

    An episode that was cut off is completed with the mean of those that went on, as Kaplan and Meier do. Where
    none went on, rewards are guessed to continue at their mean.
    """
    time = episodes.times
    inside, longest = time < horizon, min(horizon, int(episodes.lengths.max()))
    running = np.bincount(time[inside], minlength=longest)
    ending = np.bincount(episodes.lengths[episodes.terminated] - 1, minlength=longest)[:longest] / running
    rewards = np.bincount(time[inside], episodes.rewards[inside]) / running
    ahead = np.zeros((longest + 1, 3))  # the reward, the steps and the guessed steps that are still to come
    ahead[longest] = (horizon - longest) * np.array([episodes.rewards.mean(), 1, 1])
    for step in reversed(range(longest)):
        ahead[step] = (rewards[step], 1, 0) + (1 - ending[step]) * ahead[step + 1]
    rest = ahead[np.minimum(episodes.lengths, longest)] * ~episodes.terminated[:, None]
    returns = np.bincount(episodes.episode_of_step, episodes.rewards * inside, len(episodes)) + rest[:, 0]
    steps = inside.sum() + rest[:, 1].sum()
    return returns, float(inside.sum() / steps), float(rest[:, 2].sum() / steps)


def possible_returns(episodes: Episodes, horizon: int) -> tuple[float, float]:
    """Return the least and the greatest total of rewards like those in the data."""
    if episodes.follow_up:
        return 0.0, episodes.follow_up
    ends = episodes.rewards.min(), episodes.rewards.max(), *episodes.extremes
    low, high = float(min(ends)), float(max(ends))
    if low == high and low in (0, 1) and not episodes.terminated.any():
        low, high = 0.0, 1.0  # nothing but successes does not show that failure is impossible
    if horizon == 1 or not episodes.terminated.any():
        return horizon * low, horizon * high
    # What comes only with an episode's end, such as a death, comes once.
    going_on = episodes.rewards[~episodes.ended]
    least, most = (going_on.min(), going_on.max()) if len(going_on) else (low, high)
    return float(low + (horizon - 1) * min(least, 0)), float(high + (horizon - 1) * max(most, 0))
