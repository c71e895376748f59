"""The checks of a model: whether it gives what held-out episodes show, and whether those bear on the policy."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayca.core.types import Array, Behaviour, Episodes, Rng, Simulator, concatenate, cut_off
from rayca.errors import quoted
from rayca.evaluation.estimate import Estimate, Influence
from rayca.policies.imitation import Imitation
from rayca.protocols.findings import Check, Checked, Reproduced
from rayca.protocols.model import HasLoggingPolicy
from rayca.simulation.rollout import rollout

_CHANCE = 0.002  # of one check: a fit makes about five, so a right model fails one in a hundred fits
_ONCE_REFUTED = 0.05
_SMALL = 0.25  # standard deviations: a large log would otherwise fail on any flaw
_OF_AN_EFFECT = 1 / 3  # a smaller error in an effect leaves its sign, and most of its size
_MARGIN, _STRAYING = 0.25, 0.05  # of a column's range; of the episodes
MUCH_UNTRIED, TOO_MUCH_UNTRIED = 0.1, 0.5  # shares of a policy's steps: for a warning, and for a failed check
_FEWEST_EPISODES, FEWEST_STEPS = 4, 10  # fewer show no scatter worth the name
_HELD_OUT_STEPS, _REPLAYED_STEPS = 50_000, 25_000  # of each fold
_QUANTILES = np.linspace(0, 1, 51)

Replayed = Mapping[str, tuple[Episodes, Episodes]]
"""Held-out episodes, and a model's under the same behaviour, for the log and for the trial."""


def is_flaw(gap: Estimate, spread: float = 0.0, chance: float = _CHANCE) -> bool:
    """Whether a model's error is both beyond chance and large, where outcomes have this standard deviation."""
    return abs(gap.mean) > _SMALL * spread and gap.clearly_not_zero(chance)


def _gap(imagined: Array, observed: Array, twins: Array | None) -> Estimate:
    """Return the model's mean less the data's. `twins` says which observed episode each imagined one began as."""
    if twins is None:
        size = imagined.mean() - observed.mean()
        variance = max(observed.var(), imagined.var()) / len(observed) + imagined.var() / len(imagined)
    else:
        apart = np.bincount(twins, imagined) / np.bincount(twins) - observed
        # A few episodes may happen to agree closely, so their scatter is taken as at least the model's own.
        own = (imagined - (apart + observed)[twins]).var()
        size, variance = apart.mean(), max(apart.var(ddof=len(apart) > 1), own) / len(apart)
    return Estimate(size, {object(): Influence(np.sqrt([variance]), len(observed) - 1)})


@dataclass(frozen=True, eq=False)
class Replay:
    """Held-out episodes, and those that models which had not seen them give under the same behaviour."""

    name: str  # such as "the log"
    observed: Episodes
    imagined: Episodes
    twins: Array | None = None

    @cached_property
    def gap(self) -> Estimate:
        return _gap(self.imagined.returns, self.observed.returns, self.twins)

    def checks(self) -> list[Check]:
        if len(self.observed) < _FEWEST_EPISODES:
            detail = f"{self.name.capitalize()} has too few episodes to check the model by."
            return [Check(name="returns", passed=False, detail=detail)]
        found = [self._mean("returns", "return", self.imagined.returns, self.observed.returns)]
        if self.observed.terminated.any() or self.imagined.terminated.any():
            found.append(self._mean("lengths", "length", self.imagined.lengths, self.observed.lengths))
        return found

    def _mean(self, name: str, what: str, imagined: Array, observed: Array) -> Check:
        gap = _gap(imagined, observed, self.twins)
        flawed = is_flaw(gap, (observed.std() or imagined.std()) + 1e-9 * abs(observed.mean()) / _SMALL)
        detail = (
            f"Acting as {self.name} does, the model gives a mean {what} of {observed.mean() + gap.mean:,.4g}, "
            f"and {len(observed):,} held-out episodes have {observed.mean():,.4g}."
        )
        return Check(name=name, passed=not flawed, detail=detail)

    def ranges(self, seen: Episodes) -> Check:
        """The model's episodes must stay near the range of all the data, in each measurement and in the reward."""
        ours = self.imagined
        of_row = np.repeat(np.arange(len(ours)), ours.lengths + 1)
        columns = [
            (each.name, seen.observations[:, at], ours.observations[:, at], of_row)
            for at, each in enumerate(seen.schema.observations)
        ]
        found = []
        for name, real, values, episode in (
            *columns,
            (seen.schema.reward, seen.rewards, ours.rewards, ours.episode_of_step),
        ):
            low, high = np.nanmin(real), np.nanmax(real)
            margin = _MARGIN * (high - low) + 1e-6 * max(abs(low), abs(high))
            share = len(np.unique(episode[(values < low - margin) | (values > high + margin)])) / len(ours)
            found.append(
                (
                    share,
                    f"{quoted(name)} runs from {values.min():.3g} to {values.max():.3g}, "
                    f"and in the data from {low:.3g} to {high:.3g}",
                )
            )
        share, worst = max(found)
        # One more real episode would set a new record about this often.
        passed = share <= _STRAYING + 2 / (len(self.observed) + 1)
        some = "under 1%" if 0 < share < 0.01 else f"{share:.0%}"
        detail = f"Acting as {self.name} does, {some} of the model's episodes go far outside the range of the data"
        return Check(name="ranges", passed=passed, detail=detail + (f": {worst}." if share else "."))

    def drawn(self) -> list[Reproduced]:
        """Return quantiles of what was compared."""
        pairs = {"return": (self.observed.returns, self.imagined.returns)}
        if self.observed.terminated.any() or self.imagined.terminated.any():
            pairs["length"] = self.observed.lengths, self.imagined.lengths
        return [_quantiles(f"{what} in {self.name}", *pair) for what, pair in pairs.items()]

    def drawn_columns(self, most: int) -> list[Reproduced]:
        """Return the same for the measurements whose scatter the model has most wrong."""
        real, ours = self.observed.observations, self.imagined.observations
        wrong = np.abs(np.log((ours.std(axis=0) + 1e-12) / (np.nanstd(real, axis=0) + 1e-12)))
        names = [column.name for column in self.observed.schema.observations]
        return [_quantiles(names[at], real[:, at], ours[:, at]) for at in np.argsort(-wrong)[:most]]


def replayed(model: Simulator, episodes: Episodes, held_out: Array, rng: Rng) -> Replayed:
    """A planned trial's policy has a memory, and cannot be imitated from one row."""
    found, longest = {}, int(episodes.lengths.max())
    for name, confounded in (("the log", True), ("the trial", False)):
        own = episodes.confounded == confounded
        if not len(rows := np.flatnonzero(own & held_out)[: max(25, _HELD_OUT_STEPS // longest)]):
            continue
        behaviour: Behaviour | None = model.as_logged if isinstance(model, HasLoggingPolicy) else None
        if not confounded:
            behaviour = None if episodes.steered.any() else Imitation(episodes.select(own), rng)
        if behaviour:
            seen, count = episodes.select(rows), max(50, _REPLAYED_STEPS // longest)
            limits = np.resize(np.where(seen.terminated, longest, seen.lengths), count)
            found[name] = seen, cut_off(rollout(model, behaviour, count, rng, longest), limits)
    return found


def reproduction(folds: Sequence[Replayed]) -> Checked:
    replays = []
    for name in dict.fromkeys(name for fold in folds for name in fold):
        observed, imagined = zip(*(fold[name] for fold in folds if name in fold), strict=True)
        replays.append(Replay(name, concatenate(observed), concatenate(imagined)))
    return Checked(
        checks=[check for each in replays for check in each.checks()],
        reproduction=[panel for each in replays for panel in each.drawn()],
    )


def effects(gaps: Mapping[str, tuple[Estimate, Estimate]], data: Episodes, refuted: bool) -> Check:
    """Hold the model against the trial. `gaps` has some differences of values by name: in the model, and corrected.

    A model of a log that the trial has `refuted` already no longer has the benefit of the doubt.
    """
    spread = float(data.returns.std()) + 1e-9 * float(np.abs(data.returns).max())
    flaws = [
        (abs(said.mean - seen.mean), name, said.mean, seen.mean)
        for name, (said, seen) in gaps.items()
        if is_flaw(said - seen, spread, (_ONCE_REFUTED if refuted else _CHANCE) / len(gaps))
        and abs(said.mean - seen.mean) > _OF_AN_EFFECT * max(abs(said.mean), abs(seen.mean))
    ]
    if not flaws:
        detail = "Held-out steps of the trial show no large error in what the model says that the actions do."
        return Check(name="effects", passed=True, detail=detail)
    _, name, ours, theirs = max(flaws)
    detail = (
        f"The model has the actions' effects wrong: {name} is "
        f"{ours:,.3g} in it, and {theirs:,.3g} by held-out steps of the trial."
    )
    return Check(name="effects", passed=False, detail=detail)


def support(share: float, detail: str) -> Checked:
    """Check the share of a policy's steps that the data hardly show."""
    passed = share <= TOO_MUCH_UNTRIED
    warned = passed and share > MUCH_UNTRIED
    return Checked(checks=[Check(name="support", passed=passed, detail=detail)], warnings=[detail] * warned)


def borne_out(steps: int) -> Checked:
    """Fail where there are hardly any held-out steps at which the trial did as the policy would."""
    detail = "The trial hardly ever did as the policy would, so it cannot bear the model out."
    return Checked(checks=[Check(name="trial", passed=False, detail=detail)] * (steps < FEWEST_STEPS))


def _quantiles(what: str, observed: Array, imagined: Array) -> Reproduced:
    """They are stored, so they keep only the digits that a figure shows, and not the user's own cells."""
    real, ours = (np.nanquantile(each, _QUANTILES, method="nearest") for each in (observed, imagined))
    digits = 2 - math.floor(math.log10(np.ptp(real) or abs(real[0]) or 1))
    return Reproduced(what=what, observed=real.round(digits).tolist(), model=ours.round(digits).tolist())
