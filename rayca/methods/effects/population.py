"""How the trial's cases stand to the log's: who lies outside the trial, and whether the two are one system."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rayca.core.types import Array, Column, stream
from rayca.errors import quoted
from rayca.evaluation import compatibility
from rayca.methods.effects.cases import Cases
from rayca.methods.effects.model.outcomes import Chances
from rayca.methods.effects.model.regression import Sample
from rayca.protocols.findings import Outside
from rayca.tabular.alphabet import Alphabet

_COMPARED = 10_000  # rows of each file
_FEWEST_ALIKE = 0.1  # of the log
_HEAVIEST = 10.0  # times the mean weight


@dataclass(frozen=True, eq=False)
class Population:
    outside: Array  # which rows of the log have no like in the trial
    who: tuple[str, ...]
    weights: Array  # make the trial's rows stand for the rest of the log
    mismatches: tuple[str, ...] = ()

    @classmethod
    def whole(cls, cases: Cases, mismatches: tuple[str, ...] = ()) -> Population:
        return cls(np.zeros(len(cases), dtype=bool), (), np.ones(len(cases)), mismatches)

    def described(self, cases: Cases) -> Outside | None:
        share = np.average(self.outside, weights=cases.episodes.confounded * cases.weights) if self.who else 0
        return Outside(share=share, who=self.who) if self.who else None


def compare(cases: Cases) -> Population:
    """Other covariates are no mismatch, as long as a fair part of the log is like the trial."""
    log = cases.episodes.confounded
    if not 0 < log[cases.representative].mean() < 1:
        return Population.whole(cases)
    outside, who = _outside(cases, log)
    inside, trial = (cases.some(rows & cases.representative, _COMPARED) for rows in (log & ~outside, ~log))
    if len(inside):
        rows = np.concatenate([inside, trial])
        luck = stream(cases.seed, "population").random(len(rows))
        which = Chances.of(Sample(cases.features[rows], 1 * ~log[rows], luck, np.ones(len(rows)), luck < 0.2), 2)
        odds = np.divide(*which(cases.features[inside]).T[::-1])
        alike = odds.mean() ** 2 / (odds**2).mean() * (1 - outside[log].mean())
    if not len(inside) or alike < _FEWEST_ALIKE:
        reasons = _tested(cases, np.concatenate([cases.some(log, _COMPARED), trial]), starts=True)
        return Population.whole(cases, ("Under a tenth of the log's cases are like the trial's.", *reasons))
    matched = inside[stream(cases.seed, "match").random(len(inside)) * np.quantile(odds, 0.95) < odds]
    if reasons := _tested(cases, np.concatenate([matched, trial]), starts=False):
        return Population.whole(cases, reasons)
    weights = np.ones(len(cases))
    weights[~log] = np.minimum(np.divide(*which(cases.features[~log]).T) * len(trial) / len(inside), _HEAVIEST)
    return Population(outside, who, weights)


def _tested(cases: Cases, rows: Array, starts: bool) -> tuple[str, ...]:
    episodes = cases.episodes.select(rows)
    alphabet = replace(Alphabet.of(episodes), actions=cases.outline.actions)
    return tuple(compatibility.mismatches(episodes, alphabet, starts=starts))


def _outside(cases: Cases, log: Array) -> tuple[Array, tuple[str, ...]]:
    """Find the parts of the log that are too large for the trial to have missed by chance."""
    columns, sample, trial = cases.episodes.schema.observations, cases.some(log, _COMPARED), cases.recorded[~log]
    outside, who, size = np.zeros(len(cases), dtype=bool), [], len(np.unique(cases.clusters[~log]))
    for at, column in enumerate(columns):
        seen = trial[~np.isnan(trial[:, at]), at]
        for low, high, text in _unseen(column, seen) if len(seen) else ():
            share = _between(cases.recorded[sample, at], low, high).mean()
            if (1 - share) ** (size * len(seen) / len(trial)) < compatibility.ALPHA / (2 * len(columns)):
                outside |= log & _between(cases.recorded[:, at], low, high)
                who.append(text)
    return outside, tuple(who)


def _between(values: Array, low: float, high: float) -> Array:
    return (low < values) & (values < high)


def _unseen(column: Column, seen: Array) -> list[tuple[float, float, str]]:
    name = quoted(column.name)
    if column.labels is None:
        low, high = seen.min(), seen.max()
        return [(-np.inf, low, f"{name} is below {low:.4g}"), (high, np.inf, f"{name} is above {high:.4g}")]
    absent = np.setdiff1d(np.arange(len(column.labels)), seen)
    return [(code - 0.5, code + 0.5, f"{name} is {quoted(column.labels[code])}") for code in absent]
