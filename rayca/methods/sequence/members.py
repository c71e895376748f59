"""The fits that propose policies, and those of the folds, in which the policies are valued."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rayca.core import progress
from rayca.core.reporting import Report
from rayca.core.types import Array, Episodes, Rng, stream
from rayca.core.workers import current, parallel_map
from rayca.evaluation.splits import folds
from rayca.methods.sequence.model.fitting import Fitter
from rayca.methods.sequence.model.model import SequenceModel

STATE_COUNTS = (2, 4, 8)
_RICHER, _KEPT_BACK = (4, 2, 2, 1), 5
_SCORED_STEPS = 20_000  # of each regime


class Member(NamedTuple):
    model: SequenceModel
    held_out: Episodes
    likelihoods: Array  # of those


def proposers(fitter: Fitter, states: int | None, seed: int, report: Report | None = None) -> tuple[Member, Member]:
    """Return the pooled fit, and the one with the number of hidden values that predicts held-out episodes best.

    A log is confounded by assumption, so with one the second fit has two values even where they show no gain.
    `report` hears of the first fit that has hidden values.
    """
    held_out = folds(fitter.episodes, _KEPT_BACK, stream(seed, "kept back")) == 0
    counts = (1, states) if states else (1, *STATE_COUNTS)
    jobs = [
        (count, held_out, stream(seed, "fit", count), report if at == 1 else None) for at, count in enumerate(counts)
    ]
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
    """Whether it predicts better by a standard error. Each regime counts by the root of its size."""
    gains, confounded = richer.likelihoods - simpler.likelihoods, richer.held_out.confounded
    regimes = [gains[confounded == flag] for flag in np.unique(confounded)]
    return bool(sum(each.sum() / np.sqrt(len(each)) for each in regimes) > np.sqrt(sum(each.var() for each in regimes)))


def of_folds(
    fitter: Fitter, training: Sequence[Array], chosen: int, given: int | None, seed: int
) -> list[SequenceModel]:
    """Too few hidden values leave confounding in, and a likelihood hardly shows it. So most of these get more."""
    most = STATE_COUNTS[-1] if fitter.episodes.confounded.any() else chosen
    jobs = [
        (given or min(chosen * times, most), used, stream(seed, "refit", at))
        for at, (used, times) in enumerate(zip(training, _RICHER, strict=False))
    ]
    found: list[SequenceModel] = []
    while jobs[len(found) :]:
        progress.reached("Fitting a model for each fold", (5 + len(found)) / 12)
        found += parallel_map(_fitted, fitter, jobs[len(found) :][: current().count])
    return found


def _fitted(fitter: Fitter, job: tuple[int, Array, Rng]) -> SequenceModel:
    return fitter(*job)


def _member(fitter: Fitter, job: tuple[int, Array, Rng, Report | None]) -> Member:
    (states, held_out, rng, report), episodes = job, fitter.episodes
    some = partial(_within_reach, episodes)
    scored = episodes.select(some(held_out & episodes.confounded) | some(held_out & ~episodes.confounded))
    model = fitter(states, ~held_out, rng, report, scored)
    return Member(model, scored, model.log_likelihood(scored))


def _within_reach(episodes: Episodes, which: Array) -> Array:
    every = 1 + episodes.lengths[which].sum() // _SCORED_STEPS
    return which & ((np.cumsum(which) - 1) % every == 0)
