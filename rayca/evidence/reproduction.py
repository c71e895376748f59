"""Whether a model, played for whole episodes under the data's own behaviour, gives what held-out episodes show."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from rayca.core.types import Array, Episodes, concatenate, cut_off
from rayca.errors import quoted
from rayca.protocols.findings import Check, Reproduced

REGIMES = {"the log": True, "the trial": False}  # whether each is confounded

# A check fails on a difference that is both beyond chance and large. A large log would otherwise fail on any flaw.
_CHANCE = 0.002  # of one test
_SMALL = 0.25  # standard deviations
_MARGIN, _STRAYING = 0.25, 0.05  # of a column's range; of the episodes
_FEWEST = 4
_QUANTILES = np.linspace(0, 1, 51)


@dataclass(frozen=True)
class Gap:
    """The model's mean minus the data's."""

    size: float
    error: float  # its standard error
    freedom: int

    @classmethod
    def between(cls, imagined: Array, observed: Array, twins: Array | None) -> Gap:
        """`twins` says which observed episode each imagined one began as, if any did."""
        if twins is not None:
            apart = np.bincount(twins, imagined) / np.bincount(twins) - observed
            # A few episodes may happen to agree closely, so their scatter is taken as at least the model's own.
            own = (imagined - (apart + observed)[twins]).var()
            return cls(apart.mean(), math.sqrt(max(apart.var(ddof=len(apart) > 1), own) / len(apart)), len(apart) - 1)
        variance = max(observed.var(), imagined.var()) / len(observed) + imagined.var() / len(imagined)
        return cls(imagined.mean() - observed.mean(), math.sqrt(variance), len(observed) - 1)

    def margin(self, level: float) -> float:
        return float(special.stdtrit(self.freedom, (1 + level) / 2) * self.error) if self.freedom > 0 else math.inf

    @property
    def by_chance(self) -> bool:
        return abs(self.size) <= self.margin(1 - _CHANCE)

    @property
    def shown(self) -> float:
        """The part of it that two standard errors do not explain."""
        return math.sqrt(max(0.0, self.size**2 - 4 * self.error**2))


@dataclass(frozen=True, eq=False)
class Replay:
    """Held-out episodes, and those that models which had not seen them give under the same behaviour."""

    name: str  # such as "the log"
    observed: Episodes
    imagined: Episodes
    twins: Array | None = None

    @cached_property
    def gap(self) -> Gap:
        return Gap.between(self.imagined.returns, self.observed.returns, self.twins)

    def checks(self) -> list[Check]:
        if len(self.observed) < _FEWEST:
            detail = f"{self.name.capitalize()} has too few episodes to check the model by."
            return [Check(name="returns", passed=False, detail=detail)]
        found = [self._mean("returns", "return", self.imagined.returns, self.observed.returns)]
        if self.observed.terminated.any() or self.imagined.terminated.any():
            found.append(self._mean("lengths", "length", self.imagined.lengths, self.observed.lengths))
        return found

    def _mean(self, name: str, what: str, imagined: Array, observed: Array) -> Check:
        gap = Gap.between(imagined, observed, self.twins)
        small = abs(gap.size) <= _SMALL * (observed.std() or imagined.std()) + 1e-9 * abs(observed.mean())
        detail = (
            f"Acting as {self.name} does, the model gives a mean {what} of {observed.mean() + gap.size:,.4g}, "
            f"and {len(observed):,} held-out episodes have {observed.mean():,.4g}."
        )
        return Check(name=name, passed=gap.by_chance or small, detail=detail)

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


def replays(parts: Sequence[Mapping[str, tuple[Episodes, Episodes]]]) -> list[Replay]:
    """Join what several models give. Each part has held-out and imagined episodes, for some of `REGIMES`."""
    pairs = {name: [part[name] for part in parts if name in part] for name in REGIMES}
    return [
        Replay(name, concatenate([seen for seen, _ in own]), concatenate([ours for _, ours in own]))
        for name, own in pairs.items()
        if own
    ]


def cut_off_like(seen: Episodes, imagined: Episodes, longest: int) -> Episodes:
    """Cut imagined episodes off where the recorded ones were."""
    return cut_off(imagined, np.resize(np.where(seen.terminated, longest, seen.lengths), len(imagined)))


def _quantiles(what: str, observed: Array, imagined: Array) -> Reproduced:
    """They are stored, so they keep only the digits that a figure shows, and not the user's own cells."""
    real, ours = (np.nanquantile(each, _QUANTILES, method="nearest") for each in (observed, imagined))
    digits = 2 - math.floor(math.log10(np.ptp(real) or abs(real[0]) or 1))
    return Reproduced(what=what, observed=real.round(digits).tolist(), model=ours.round(digits).tolist())
