"""Fitting the outcomes to all the data, and again without each fold of the trial."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rayca.core.types import Array, stream
from rayca.core.workers import parallel_calls, parallel_map
from rayca.evaluation import splits
from rayca.methods.effects.assignment import Assignment
from rayca.methods.effects.cases import Cases, in_blocks
from rayca.methods.effects.model.outcomes import Chances, Gap, Potential, Usual
from rayca.methods.effects.model.regression import Sample, regress
from rayca.methods.effects.model.surface import Link

_FOLDS_UP_TO = {2000: 5, 50_000: 3}  # rows of the trial: a large one loses little by leaving half out


@dataclass(frozen=True, eq=False)
class CrossFit:
    """The arrays have the shape (cases, actions), and include each action's cost."""

    outcomes: Potential
    usual: Usual
    assignment: Assignment  # of the trial, or of the log where there is no trial
    values: Array
    held_out: Array  # each row's, by a fit that did not see its fold of the trial
    expected: Array  # (cases,): what that fit says of the action that the row got
    folds: Array  # (cases,)
    without: tuple[Potential, ...] = ()  # each fold
    doses: tuple[Array, Array] | None = None  # where an action is a range: each row's, and those of `held_out`


def cross_fit(cases: Cases, log: Array, trial: Array, assignment: Assignment | None = None) -> CrossFit:
    """`log` marks the confounded rows that are used, and `trial` the unconfounded ones."""
    units = len(np.unique(cases.clusters[trial]))
    count = min(units, next((folds for most, folds in _FOLDS_UP_TO.items() if trial.sum() <= most), 2))
    folds = splits.folds(cases.episodes, max(count, 1), stream(cases.seed, "cases"), cases.clusters, cases.action)
    actions, everyone = len(cases.names), np.arange(len(cases))
    of_log = None
    if log.any():
        calls: list[Callable[[], Any]] = [
            partial(_plain, cases.sample(log), actions, cases.limits),
            partial(Chances.of, cases.sample(log, of_actions=True), actions),
        ]
        plain, choice = parallel_calls(calls)
        base = replace(plain, choice=choice)
        of_log = base, _usual(cases, base, everyone), log
    assignment = assignment or (Assignment.of(cases, trial) if trial.any() else Assignment(cases, log, choice))
    jobs = [(trial, everyone)]
    jobs += [(trial & (folds != fold), np.flatnonzero(folds == fold)) for fold in range(count) if count > 1]
    jobs = [(rows if rows.any() else trial, predicted) for rows, predicted in jobs]
    (outcomes, usual, values), *others = parallel_map(_fit, (cases, assignment.balance, of_log), jobs, compiled=True)
    held_out = values.copy()
    for (_, rows), (*_, predicted) in zip(jobs[1:], others, strict=True):
        held_out[rows] = predicted
    expected, without = held_out[everyone, cases.action], tuple(each for each, *_ in others)
    return CrossFit(outcomes, usual, assignment, values, held_out, expected, folds, without)


def _fit(
    shared: tuple[Cases, Array, tuple[Potential, Usual, Array] | None], job: tuple[Array, Array]
) -> tuple[Potential, Usual, Array]:
    (cases, balance, of_log), (trial, rows) = shared, job
    sample = cases.sample(trial, balance=balance)
    if of_log is None:
        outcomes = _plain(sample, len(cases.names), cases.limits)
        usual = _usual(cases, outcomes, rows)
    else:
        outcomes, usual, log = of_log
        gap = Gap.of(
            sample, usual.select(cases.fitted(trial)), usual.select(log), cases.spread or 1.0, outcomes.surface.link
        )
        outcomes, usual = replace(outcomes, gap=gap), usual.select(rows)
    means = in_blocks(lambda block: outcomes.means(cases.features[rows[block]], usual.select(block)), len(rows))
    return outcomes, usual, means + cases.terms.charges


def _plain(sample: Sample, actions: int, limits: tuple[float, float]) -> Potential:
    return Potential(regress(sample, actions, Link.of(sample.target, *limits)), *limits)


def _usual(cases: Cases, outcomes: Potential, rows: Array) -> Usual:
    both = in_blocks(lambda block: np.stack(outcomes.usual(cases.features[rows[block]]), axis=1), len(rows))
    return Usual(both[:, 0], both[:, 1])
