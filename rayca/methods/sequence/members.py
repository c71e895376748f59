"""The fits that propose policies, and the other fits that judge them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rayca.core import progress
from rayca.core.types import Array, Episodes, Rng, stream
from rayca.core.workers import current, parallel_map
from rayca.methods.sequence.model.fitting import Fitter
from rayca.methods.sequence.model.model import SequenceModel

_STATE_COUNTS = (2, 4, 8)
_RICHER, _FEWEST_JUDGES, _KEPT_BACK = (4, 2, 2, 1), 3, 5
_SCORED_STEPS = 20_000  # of each regime


class Member(NamedTuple):
    model: SequenceModel
    held_out: Episodes
    likelihoods: Array  # of those

    def lead(self, others: Array, *, on_the_trial: bool = False) -> tuple[float, float]:
        """Return by how much it predicts better, and the standard error. Each regime counts by the root of its size."""
        gains, confounded = self.likelihoods - others, self.held_out.confounded
        regimes = [gains[confounded == flag] for flag in np.unique(confounded)[: 1 if on_the_trial else 2]]
        total = sum(each.sum() / np.sqrt(len(each)) for each in regimes)
        return float(total), float(np.sqrt(sum(each.var() for each in regimes)))


def folds(episodes: Episodes, count: int, rng: Rng) -> Array:
    """Return each episode's fold. Every fold has its share of the log and of the trial."""
    order, fold = np.lexsort((rng.random(len(episodes)), episodes.confounded)), np.empty(len(episodes), dtype=int)
    fold[order] = np.arange(len(episodes)) % count
    return fold


def proposers(fitter: Fitter, states: int | None, seed: int) -> tuple[Member, Member]:
    """Return the pooled fit, and the one with the number of hidden values that predicts held-out episodes best.

    A log is confounded by assumption, so with one the second fit has two values even where they show no gain.
    """
    held_out = folds(fitter.episodes, _KEPT_BACK, stream(seed, "kept back")) == 0
    jobs = [(count, held_out, stream(seed, "fit", count)) for count in ((1, states) if states else (1, *_STATE_COUNTS))]
    pooled, hidden = parallel_map(_member, fitter, jobs[:2])
    if not (states or fitter.episodes.confounded.any() or _gains(hidden, pooled)):
        return pooled, pooled
    simpler = pooled
    for done, job in enumerate(jobs[2:], 2):
        if not _gains(hidden, simpler):
            break
        progress.reached(f"Trying {job[0]} hidden values", done / 12)
        simpler, [hidden] = hidden, parallel_map(_member, fitter, [job])
    return pooled, hidden if simpler is pooled or _gains(hidden, simpler) else simpler


def _gains(richer: Member, simpler: Member) -> bool:
    lead, error = richer.lead(simpler.likelihoods)
    return lead > error


def counts_of_judges(chosen: int, given: int | None, confounded: bool) -> list[int]:
    """Too few hidden values leave confounding in, and a likelihood hardly shows it. So most judges get more."""
    return [given or (min(chosen * times, _STATE_COUNTS[-1]) if confounded else chosen) for times in _RICHER]


def judges(fitter: Fitter, pooled: SequenceModel, counts: Sequence[int], seed: int) -> list[Member]:
    """Each starts afresh, without its own quarter of the data. One that clearly lags on the trial is dropped."""
    fold, found = folds(fitter.episodes, len(counts), stream(seed, "folds")), list[Member]()
    jobs = [(states, fold == at, stream(seed, "judge", at)) for at, states in enumerate(counts)]
    while jobs[len(found) :]:
        progress.reached("Fitting the models that judge the policies", (6 + len(found)) / 12)
        found += parallel_map(_member, fitter, jobs[len(found) :][: current().count])
    leads, errors = np.transpose([each.lead(pooled.log_likelihood(each.held_out), on_the_trial=True) for each in found])
    plausible = leads.max() - leads <= 2 * np.hypot(errors, errors[leads.argmax()])
    return [found[at] for rank, at in enumerate(np.argsort(-leads)) if rank < _FEWEST_JUDGES or plausible[at]]


def _member(fitter: Fitter, job: tuple[int, Array, Rng]) -> Member:
    (states, held_out, rng), episodes = job, fitter.episodes
    model, some = fitter(states, ~held_out, rng), partial(_within_reach, episodes)
    scored = episodes.select(some(held_out & episodes.confounded) | some(held_out & ~episodes.confounded))
    return Member(model, scored, model.log_likelihood(scored))


def _within_reach(episodes: Episodes, which: Array) -> Array:
    every = 1 + episodes.lengths[which].sum() // _SCORED_STEPS
    return which & ((np.cumsum(which) - 1) % every == 0)
