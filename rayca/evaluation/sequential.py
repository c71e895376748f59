"""An interval for a roll-out's improvement that holds at every look: a confidence sequence by betting.

Each episode's score is twice its return less a guess, with a minus sign on today's arm. A fair coin chose the arm, so
the score's mean is the improvement, whatever the guess. A gambler who bets that the scores lie above some value cannot
expect to gain if they do not, and so ever multiplies their stake by 20 with a chance of at most 1 in 20 (Ville, 1939;
Waudby-Smith and Ramdas, 2024). That needs no normal approximation, but only limits on the returns.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import optimize, special

from rayca.core.types import Array, Rng
from rayca.protocols.findings import Value

# The stake is divided among bets of many sizes. Each is best for a gain of so many of the scores' standard deviations.
_BETS = np.geomspace(0.001, 1.5, 24)
_STAKES = _BETS / (_BETS + 0.1) / (_BETS / (_BETS + 0.1)).sum()
_BOLDEST = 0.9  # the share of a bet's capital that the worst possible score would lose
_PRIOR_EPISODES = 10


@dataclass(frozen=True, eq=False)
class Scores:
    """Arrays are over the episodes, in the order in which they began. Higher is better."""

    low: Array  # the score, or the least that an unfinished episode's can be
    high: Array
    reach: Array  # how far from zero each could have been, as known before its arm was drawn
    spread: Array  # their standard deviation, as known by then

    @classmethod
    def of(
        cls, returns: Array, on_policy: Array, features: Array, limits: tuple[float, float], spread: float
    ) -> Scores:
        """A return is NaN while its episode runs. The first feature is a model's guess of it."""
        done = ~np.isnan(returns)
        least, most = (
            extreme.accumulate(np.append(limit, returns))
            for extreme, limit in zip((np.fmin, np.fmax), limits, strict=True)
        )
        guesses = _guessed(returns, features).clip(least[:-1], most[:-1])
        ends = np.sort((4 * on_policy - 2) * (np.where(done, returns, [least[1:], most[1:]]) - guesses), axis=0)
        squares = np.cumsum(np.append(_PRIOR_EPISODES * 4 * spread**2, done * ends[0] ** 2))
        scatter = np.sqrt(squares / np.cumsum(np.append(_PRIOR_EPISODES, done)))[:-1]
        reach = 2 * np.maximum(guesses - least[:-1], most[:-1] - guesses)
        return cls(*ends, reach, np.maximum(scatter, 1e-9 * reach + 1e-300))  # type: ignore[call-arg]

    def __len__(self) -> int:
        return len(self.low)

    def first(self, count: int) -> Scores:
        return Scores(self.low[:count], self.high[:count], self.reach[:count], self.spread[:count])

    def settled(self) -> Scores:
        """Leave out the latest episodes, if many still run. Taking just those that ended would favour haste."""
        count = 1 + np.arange(len(self))
        widths = np.cumsum(self.high - self.low) / count + 6 * self.spread[-1] / np.sqrt(count)
        return self.first(int(widths.argmin()) + 1)

    def _log_gains(self, value: float, side: int) -> Array:
        scores, value = (self.low if side > 0 else -self.high), side * value
        bets = np.minimum(_BETS[:, None] / self.spread, _BOLDEST / (self.reach + value).clip(min=1e-300))
        return np.log((1 + bets * (scores - value)).clip(min=1e-300))

    def log_capital(self, value: float, side: int) -> float:
        """Return that of betting that the improvement is above `value` or, for the side -1, below it."""
        return float(np.logaddexp.reduce(self._log_gains(value, side).sum(axis=1) + np.log(_STAKES)))

    def log_capitals(self, value: float, side: int) -> Array:
        """Return it after each episode."""
        return np.logaddexp.reduce(self._log_gains(value, side).cumsum(axis=1) + np.log(_STAKES)[:, None])

    def value(self, level: float) -> Value:
        far, done, ends = float(max(self.reach.max(), np.abs(self.low).max())), self.low == self.high, []
        for side in (1, -1):

            def excess(value: float, side: int = side) -> float:
                return self.log_capital(side * value, side) + np.log((1 - level) / 2)

            ends.append(side * (optimize.brentq(excess, -far, far, xtol=1e-7 * far) if excess(-far) > 0 else -far))
        low, high = sorted(ends)  # they can cross if the improvement drifts
        return Value(estimate=np.clip(self.low[done].mean() if done.any() else 0, low, high), low=low, high=high)

    def episodes_left(self, gain: float, level: float) -> int:
        """Return about how many more would settle it, if the improvement is `gain`, or its standard error if more."""
        side, spread = 1 if gain >= 0 else -1, self.spread[-1]
        size = max(abs(gain), spread / np.sqrt(len(self)))
        bet = min(size / spread**2, _BOLDEST / max(self.reach[-1], 1e-300))
        lacking = -np.log((1 - level) / 2) - self.log_capital(0, side)
        return int(min(np.ceil(max(lacking, 0) / (bet * size - (bet * spread) ** 2 / 2)), 10**9))


def _guessed(returns: Array, features: Array) -> Array:
    """Correct the model's guess by a ridge regression on earlier episodes, and by the level of the latest of those."""
    count, done, guesses = len(returns), ~np.isnan(returns), features[:, 0].copy()
    left = returns - guesses
    cuts = np.unique(np.append(np.ceil(1.15 ** np.arange(np.log(count) / np.log(1.15))).astype(int), count))
    for start, end in pairwise(cuts):
        if not len(past := np.flatnonzero(done[:start])):
            continue
        centre, scale = features[past].mean(axis=0), features[past].std(axis=0).clip(min=1e-12)
        known, ahead = (((features[rows] - centre) / scale).clip(-4, 4) for rows in (past, slice(start, end)))
        penalty = np.diag(np.append(2, np.full(known.shape[1] - 1, 3 * known.shape[1])))
        slopes = np.linalg.solve(known.T @ known + penalty, known.T @ (left[past] - left[past].mean()))
        latest = (left[past] - known @ slopes)[-max(50, len(past) // 3) :]
        guesses[start:end] += ahead @ slopes + latest.sum() / (len(latest) + 1)
    return guesses


def is_a_fair_coin(flips: Array, chance: float) -> bool:
    """A fair coin fails this at any of its looks with at most so much chance (Robbins, 1970)."""
    heads = flips.sum()
    return bool(
        special.betaln(heads + 10, len(flips) - heads + 10) - special.betaln(10, 10) + len(flips) * np.log(2)
        < -np.log(chance)
    )


def chance_to_settle(gains: Array, spread: float, reach: float, level: float, sizes: Array, rng: Rng) -> Array:
    """Return it for roll-outs of rising sizes, by normal scores about each of some possible improvements."""
    steps, bets = np.diff(sizes, prepend=0), np.minimum(_BETS / spread, _BOLDEST / reach)[:, None, None]
    totals = np.cumsum(
        gains[:, None] * steps + spread * np.sqrt(steps) * rng.normal(size=(len(gains), len(sizes))), axis=1
    )
    logs = bets * np.abs(totals) - bets**2 * (spread**2 + gains[:, None] ** 2) * sizes / 2
    capital = special.logsumexp(logs, axis=0, b=_STAKES[:, None, None])
    return (np.maximum.accumulate(capital, axis=1) > -np.log((1 - level) / 2)).mean(axis=0)
