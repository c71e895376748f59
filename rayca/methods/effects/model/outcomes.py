"""What each action would do to each case.

    E[y | do a, x] = usual_a(x) + (1 - choice_a(x)) * gap_a(x)

The log shows who chooses an action, and its usual outcome for them. The gap is how everyone else would differ,
which only the trial shows. With no confounded log, the usual outcome is the answer.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array
from rayca.methods.effects.model.regression import Extra, Sample, regress
from rayca.methods.effects.model.surface import Link, Surface

_FEW_TAKERS = 10
_LEAST_OTHERS, _LEAST_SCALE, _FARTHEST_RATIO = 0.01, 0.05, 2


@dataclass(frozen=True, eq=False)
class Chances:
    """The chance of each action, given the features."""

    shares: Array
    surfaces: tuple[Surface | None, ...]  # each action against the rest; of two actions, the second alone

    @classmethod
    def of(cls, sample: Sample, actions: int) -> Chances:
        counts = np.bincount(sample.action, minlength=actions)
        if sample.doses is not None:  # any one of many doses is rare for everyone
            return cls(counts / counts.sum(), ())

        def against_the_rest(action: int) -> Surface | None:
            if min(counts[action], counts.sum() - counts[action]) < _FEW_TAKERS or not sample.features.shape[1]:
                return None
            took = replace(sample, action=0 * sample.action, target=1.0 * (sample.action == action))
            return regress(took, 1, Link.of(took.target, 0.0, 1.0))

        return cls(counts / counts.sum(), tuple(map(against_the_rest, range(actions == 2, actions))))

    def __call__(self, features: Array) -> Array:
        chances = np.tile(self.shares, (len(features), 1))
        for action, surface in enumerate(self.surfaces, len(self.shares) == 2):
            chances[:, action] = surface(features)[:, 0] if surface else self.shares[action]
        if len(self.shares) == 2:
            chances[:, 0] = 1 - chances[:, 1]
        return chances / chances.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class DoseChances(Chances):
    """The chance of each range of doses: a case gets its usual dose, give or take as much as any case does."""

    cuts: Array  # between the ranges
    deviations: Array  # evenly spaced quantiles; beyond the second from each end they are rare
    RARE = 0.02  # and so is a range with less than this chance

    def __call__(self, features: Array) -> Array:
        assert self.surfaces[0]
        below = np.interp(
            self.cuts - self.surfaces[0](features), self.deviations, np.linspace(0, 1, len(self.deviations))
        )
        return np.diff(below, prepend=0, append=1).clip(min=1e-6)

    def rarity(self, features: Array, doses: Array) -> Array:
        """Return how far each dose lies beyond those that like cases get, or 0. A rare range is far off."""
        assert self.surfaces[0]
        apart, (least, *_, most) = doses - self.surfaces[0](features), self.deviations[1:-1]
        cells = np.searchsorted(self.cuts, doses)
        return np.maximum(least - apart, apart - most).clip(min=0) + np.ptp(doses) * (
            self(features)[:, cells] < self.RARE
        )


class Usual(NamedTuple):
    """What the log says of some cases. Each has the shape (N, actions)."""

    outcome: Array
    chance: Array

    def select(self, rows: Array | slice) -> Usual:
        return Usual(self.outcome[rows], self.chance[rows])

    @property
    def others(self) -> Array:
        return np.maximum(1 - self.chance, _LEAST_OTHERS)

    @property
    def overall(self) -> Array:
        return (self.chance * self.outcome).sum(axis=1, keepdims=True)

    @property
    def gap_if_inert(self) -> Array:
        """The gap, if no action does anything, and so the log's differences are all due to who chose what."""
        return (self.overall - self.outcome) / self.others


@dataclass(frozen=True, eq=False)
class Gap:
    """How an action's outcome differs for those who would not choose it."""

    surface: Surface
    if_inert: Array  # the mean of `Usual.gap_if_inert`
    overall: float  # the mean of `Usual.overall`
    link: Link | None = None  # that of the outcome. Where it bends, a gap grows with the usual outcome, as a ratio does

    @classmethod
    def of(cls, trial: Sample, usual: Usual, log: Usual, spread: float, link: Link) -> Gap:
        """`usual` is of the trial's cases, and `log` of the log's. `spread` is the outcome's standard deviation."""
        if_inert, overall = (log.overall - log.outcome).mean(axis=0) / log.others.mean(axis=0), log.overall.mean()
        none, taken = np.zeros(0), (np.arange(len(trial.action)), trial.action)
        in_log, in_trial = link.slopes(np.array([overall, trial.target.mean() if len(trial.target) else overall]))
        # A ratio of what hardly happens in the log cannot reach what the trial shows.
        as_ratio = link.kind != "identity" and _FARTHEST_RATIO * in_log > in_trial
        if as_ratio:  # a rare outcome's gap is of the size of its rate, and not of its scatter
            spread = min(spread, float(in_log) * (1 + (link.kind == "logit"))) or spread
        blank = Surface(Link("identity", 0, spread, -1e300, 1e300), none, none, none, none)
        gap = cls(blank, if_inert, float(overall), link if as_ratio else None)
        scale, level, shape, risk = (each[taken] for each in (gap.scale(usual), *gap.extras(usual)))
        # Before the trial, any share of the log's mean difference may be bias: these are the moments of a uniform one.
        extras = [Extra(level, 12**-0.5, mean=0.5), Extra(shape, 0.25), Extra(risk, 0.25)]
        left = replace(trial, target=trial.target - usual.outcome[taken], weight=trial.weight / scale)
        return replace(gap, surface=regress(left, len(if_inert), blank.link, extras, usual.others[taken] * scale))

    def scale(self, usual: Usual) -> Array:
        """A case has one for all its actions: the log's difference between those is the very bias to be undone."""
        if self.link is None:
            return np.ones_like(usual.outcome)
        typical = self.link.slopes(np.array(self.overall)).clip(min=1e-12)
        return np.broadcast_to(np.maximum(self.link.slopes(usual.overall) / typical, _LEAST_SCALE), usual.outcome.shape)

    def extras(self, usual: Usual) -> list[Array]:
        shape, risk = (usual.gap_if_inert - self.if_inert) / self.scale(usual), usual.overall - self.overall
        parts = self.if_inert, shape, risk * (self.link is None)
        return [np.broadcast_to(part / self.surface.link.stretch, usual.outcome.shape) for part in parts]


@dataclass(frozen=True, eq=False)
class Potential:
    surface: Surface
    low: float
    high: float
    choice: Chances | None = None
    gap: Gap | None = None

    def usual(self, features: Array) -> Usual:
        outcome = self.surface(features)
        return Usual(outcome, self.choice(features) if self.choice else np.ones_like(outcome))

    def means(self, features: Array, usual: Usual) -> Array:
        """Return the expected outcomes, shape (N, actions)."""
        if self.gap is None:
            return usual.outcome
        gap = self.gap.scale(usual) * self.gap.surface(features, self.gap.extras(usual))
        elsewhere = (usual.outcome + gap).clip(self.low, self.high)
        return usual.outcome + usual.others * (elsewhere - usual.outcome)

    def variances(self, features: Array, usual: Usual, versus: int | None = None) -> Array:
        """Return the posterior variance of each action's mean or, `versus` one of them, of its effect."""
        variances = self.surface.variance(features, self.surface.link.slopes(usual.outcome), (), versus)
        if self.gap:
            slopes = usual.others * self.gap.scale(usual) * self.gap.surface.link.stretch
            variances += self.gap.surface.variance(features, slopes, self.gap.extras(usual), versus)
        return variances
