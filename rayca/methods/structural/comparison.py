"""Some policies beside today's controller, from the log's own starts and under its own disturbances.

Each model works out the noise of every recorded step, and plays the episodes again with that noise. Today's controller
then retraces the log, so most of a return's variance, and much of a model's error, cancels in the gain.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Episodes, Rng, stream
from rayca.core.workers import parallel_calls
from rayca.evaluation.estimate import Estimate
from rayca.evaluation.model_based import in_ensemble
from rayca.methods.structural.imitating import Practice
from rayca.methods.structural.limits import Limits, broken
from rayca.methods.structural.model.model import StructuralModel
from rayca.methods.structural.model.transitions import Transitions
from rayca.methods.structural.retracing import Retraced
from rayca.policies.policy import Actor, Policy
from rayca.simulation.rollout import rollout

_MOST_STEPS, _MOST_STARTS, _FEWEST_STARTS = 30_000, 1000, 20
_SHOWN_EPISODES, _REWARD_ROWS = 20, 100_000
_TAILS, _FEWEST_IN_A_TAIL = np.array([0.1, 0.01, 0.001, 0.0003]), 25
TODAY = 0
"""The position of today's controller, which the policies follow."""


class _Totals(NamedTuple):
    """Each array has the shape (controllers, units). A unit is an episode or, where those are few, a part of one."""

    returns: Array
    broken_steps: Array
    broke: Array  # whether its episode broke a limit
    missed: Array  # (units,): the recorded return, less the model's for the same steps
    misfit: Array  # (controllers, 2, bins): what the learned reward misses over the steps in a bin, and its error
    shown: list[Episodes]


@dataclass(frozen=True, eq=False)
class Comparison:
    """The first model is that of all the data, in which the policies were trained. The others are of random halves."""

    totals: Sequence[_Totals]

    @classmethod
    def of(
        cls,
        models: Sequence[StructuralModel],
        policies: Sequence[Policy],
        log: Episodes,
        today: Practice,
        limits: Limits | None,
        seed: int,
    ) -> Comparison:
        return cls(parallel_calls([partial(_totals, each, policies, log, today, limits, seed) for each in models]))

    def value(self, at: int, today: float) -> Estimate:
        """`today` is the mean return of the whole log, which shows how lucky the episodes that were played are."""
        ours, theirs = ([each.returns[it] + each.missed for each in self.totals] for it in (at, TODAY))
        (variance, shared), _ = np.cov(np.mean(theirs, axis=0), np.mean(ours, axis=0), bias=True)
        luck = np.clip(shared / (variance or np.inf), 0, 1) * (today - np.mean(theirs))
        return _estimate(ours) + self._misfit(at, TODAY) + luck

    def gain(self, at: int, than: int = TODAY) -> Estimate:
        return self.more("returns", at, than) + self._misfit(at, than)

    def _misfit(self, at: int, than: int) -> Estimate:
        """Correct the learned reward, and allow for as much again: a policy may go further up a peak than the log."""
        size, errors = self.totals[0].misfit[at] - self.totals[0].misfit[than]
        return Estimate.allowance(float(np.linalg.norm([size.sum(), *errors]))) + size.sum()

    def more(self, what: str, at: int, than: int = TODAY) -> Estimate:
        """Return how much more one controller has than another, of `returns`, `broken_steps` or `broke`."""
        return _estimate([getattr(each, what)[at] - getattr(each, what)[than] for each in self.totals])

    def broke(self, at: int) -> Estimate:
        return _estimate([each.broke[at] for each in self.totals])


def _estimate(by_model: list[Array]) -> Estimate:
    """The model that trained a policy flatters it, and a flaw in another can ruin it, so the median is taken."""
    whole, *halves = (each.mean() for each in by_model)
    luck = Estimate.mean_of(np.mean(by_model, axis=0), "the episodes")
    if not halves:
        return luck
    scatter = in_ensemble(halves)
    middle = float(np.median([whole, *halves]))
    return luck - luck.mean + scatter - scatter.mean + middle + Estimate.allowance(whole - middle)


def _totals(
    model: StructuralModel, policies: Sequence[Policy], log: Episodes, today: Practice, limits: Limits | None, seed: int
) -> _Totals:
    rows, horizon, rng = model.transitions(log), model.horizon, stream(seed, "compare")
    owner = log.episode_of_step[rows.step]
    place = np.arange(len(rows)) - np.searchsorted(owner, owner)
    left = np.searchsorted(owner, owner, "right") - np.arange(len(rows))
    # A few long series begin anew after each horizon.
    firsts = np.flatnonzero((place == 0) | ((len(log) < _FEWEST_STARTS) & (place % horizon == 0) & (left >= horizon)))
    firsts = rng.permutation(firsts)[: np.clip(_MOST_STEPS // horizon, 2 * _FEWEST_STARTS, _MOST_STARTS)]
    count, actors = len(firsts), [Actor(each) for each in policies]
    world = Retraced(model, rows, np.tile(firsts, 1 + len(actors)), rng)

    def act(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        seen = (np.split(each, 1 + len(actors)) for each in (state, observation, reward))
        return np.vstack(
            [one(*own, rng) for one, *own in zip([partial(world.acting, today), *actors], *seen, strict=True)]
        )

    played, parts = rollout(world, act, len(world.firsts), rng, horizon), min(horizon, -(-_FEWEST_STARTS // count))

    def by_time(of_steps: Array) -> Array:
        table = np.zeros((len(played), horizon))
        table[played.episode_of_step, played.times] = of_steps
        return table.reshape(-1, count, horizon)

    def by_unit(table: Array) -> Array:
        return parts * np.add.reduceat(table, np.arange(parts) * horizon // parts, axis=-1).reshape(
            *table.shape[:-2], -1
        )

    rewards, outside = by_time(played.rewards), by_time(broken(limits.ends, played) if limits else 0 * played.rewards)
    # After a gap in the record, today's controller no longer retraces it.
    stretch = np.cumsum((np.diff(rows.step, prepend=-2) != 1) | (place == 0))
    unbroken = np.searchsorted(stretch, stretch[firsts], "right") - firsts
    inside, ended = np.arange(horizon) < unbroken[:, None], rows.terminated[firsts + unbroken - 1]
    recorded = rows.reward[(firsts[:, None] + np.arange(horizon)) % len(rows)] * inside
    missed = recorded - rewards[TODAY] * (inside | ended[:, None])
    edges, errors = _reward_errors(model, rows)
    by_bin = np.zeros((len(rewards), len(edges) + 1))
    np.add.at(by_bin, (played.episode_of_step // count, np.searchsorted(edges, played.rewards)), 1 / count)
    misfit = by_bin[:, None] * errors
    shown = [played.select(at * count + np.arange(min(count, _SHOWN_EPISODES))) for at in range(len(rewards))]
    return _Totals(by_unit(rewards), by_unit(outside), outside.max(axis=2), by_unit(missed), misfit, shown)


def _reward_errors(model: StructuralModel, rows: Transitions) -> tuple[Array, Array]:
    """Return bins of the learned reward, which are finer in its tails, and its mean error and standard error in each.

    Every network blunts a sharp peak alike, so the refits do not show it, and a policy that stays there adds it up.
    """
    rows = rows.complete()
    rows = rows.select(np.flatnonzero(~rows.terminated)[:_REWARD_ROWS])
    if model.outcomes.reward is None or not len(rows):
        return np.zeros(0), np.zeros((2, 1))
    learned = model.consequences(rows.state, rows.action, rows.following)[0]
    tails = _TAILS[_TAILS * len(rows) >= _FEWEST_IN_A_TAIL]
    edges, left = np.quantile(learned, [*tails[::-1], *(1 - tails)]), rows.reward - learned
    bins = np.searchsorted(edges, learned)
    counts = np.bincount(bins, minlength=len(edges) + 1).clip(min=1)
    mean, square = (np.bincount(bins, each, len(counts)) / counts for each in (left, left**2))
    return edges, np.array([mean, np.sqrt(square / counts)])
