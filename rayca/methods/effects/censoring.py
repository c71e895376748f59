"""Times that were cut short: a doubly robust score for each case's time to the event, up to a follow-up.

The score (Rubin and van der Laan, 2007) has the right mean if either of two hazards is right: that of the event, or
that of being lost. With no covariates, an arm's mean score is the area under its Kaplan-Meier curve.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Column, Episodes
from rayca.errors import InputError, quoted
from rayca.evaluation.one_decision import FEW_ROWS
from rayca.methods.effects.cases import in_blocks
from rayca.methods.effects.model.covariates import Covariates
from rayca.methods.effects.model.shrinkage import Horseshoe
from rayca.methods.effects.valuation import Valuation
from rayca.protocols.findings import Studied, Survival

_TIMES, _MOST_FITTED, _ROUNDS = 256, 50_000, 6
_HEAVIEST = 50  # beyond this weight, the hazard of the event speaks for those who were lost
_STILL_FOLLOWED = 0.2, 0.01  # the least chance of it in any arm: for the default follow-up, and for any


def completed(episodes: Episodes, follow_up: float | None) -> Episodes:
    if episodes.durations is None or episodes.events is None:
        if follow_up:
            raise InputError(
                "a follow-up needs to know which times ended in the event.\nName that column with --event."
            )
        return episodes
    times, events, arms = episodes.durations, episodes.events, _arms(episodes)
    tested = [rows for rows in arms if len(rows) >= FEW_ROWS] or [np.arange(len(times))]
    (usual, _), (longest, shortest) = (
        min((min(_followed_until(times[rows], events[rows], chance), times.max()), rows[0]) for rows in tested)
        for chance in _STILL_FOLLOWED
    )
    if follow_up and follow_up > longest and not (longest == times.max() and events[times == longest].all()):
        action = quoted(episodes.schema.action_name(episodes.actions[shortest]))
        raise InputError(
            f"--follow-up: hardly any case with {action} was followed beyond {longest:.4g}, so the data cannot say "
            f"what happens up to {follow_up:g}.\nGive a follow-up of at most {longest:.4g}."
        )
    if not (follow_up := follow_up or _rounded_down(usual)):
        raise InputError("--event: the cases of an arm were not followed for any time.\nCheck the column of --reward.")
    features, scores = _features(episodes), np.empty(len(times))
    for rows in arms:
        scores[rows] = _scores(features[rows], times[rows], events[rows], follow_up)
    return replace(episodes, rewards=scores, follow_up=follow_up)


def _rounded_down(time: float) -> float:
    unit = 10 ** np.floor(np.log10(time or 1) - 1)
    return float(f"{time // unit * unit:.2g}")


def _arms(episodes: Episodes) -> list[Array]:
    """Return the rows of each action in each file, since each may be followed in its own way."""
    labelled = [bool(column.labels) for column in episodes.schema.actions]
    files = episodes.confounded + 2 * (0 if episodes.files is None else episodes.files)
    kind = np.unique(np.column_stack([files, episodes.actions[:, labelled]]), axis=0, return_inverse=True)[1]
    return np.split(np.argsort(kind, kind="stable"), np.bincount(kind).cumsum()[:-1])


def _features(episodes: Episodes) -> Array:
    schema = episodes.schema
    columns = (*schema.observations, *schema.actions, schema.domain or Column(""))
    rows = np.column_stack([episodes.observations[::2], episodes.actions, episodes.domains])
    return Covariates.of(columns, rows[:: 1 + len(rows) // _MOST_FITTED])(rows)


def _surviving(times: Array, ends: Array, weights: Array) -> tuple[Array, Array]:
    """Return Kaplan and Meier's curve: its times, and the share that is left after each."""
    distinct, kind = np.unique(times, return_inverse=True)
    at_risk = np.bincount(kind, weights)[::-1].cumsum()[::-1]
    return distinct, np.cumprod(1 - np.bincount(kind, weights * ends) / at_risk)


def _followed_until(times: Array, events: Array, chance: float) -> float:
    distinct, followed = _surviving(times, ~events, np.ones(len(times)))
    return float(distinct[followed < chance].min(initial=np.inf))


class _Hazard(NamedTuple):
    """Cox's model, with a horseshoe prior."""

    slopes: Array
    baseline: Array  # at each time

    def __call__(self, features: Array) -> Array:
        return -np.expm1(-np.outer(np.exp((features @ self.slopes).clip(-20, 20)), self.baseline))


@dataclass(frozen=True, eq=False)
class _Risks:
    """Cases that are at risk up to and including the time `last`, where some of them `end`."""

    features: Array
    last: Array
    ends: Array
    count: int

    def _at_risk(self, values: Array) -> Array:
        return np.bincount(self.last + 1, values, self.count + 2)[::-1].cumsum()[::-1][1 : self.count + 1]

    def fitted(self) -> _Hazard:
        features, width = self.features.astype(float), self.features.shape[1]
        ended = np.bincount(self.last[self.ends], minlength=self.count)
        slopes, prior = np.zeros(width), Horseshoe(np.full(width, 0.5 / max(width, 1)), np.zeros(width, dtype=int))
        for _ in range(_ROUNDS * bool(width and ended.sum() >= FEW_ROWS)):  # Newton's method
            risk = np.exp((features @ slopes).clip(-20, 20))
            total = self._at_risk(risk).clip(min=1e-12)
            expected = risk * np.append(0, np.cumsum(ended / total))[np.minimum(self.last + 1, self.count)]
            means = np.array([self._at_risk(risk * each) for each in features.T]) / total
            gram = (features.T * expected) @ features - (means * ended) @ means.T
            step = prior.posterior(gram, gram @ slopes + (self.ends - expected) @ features, 4)[0] - slopes
            slopes += step / max(1, np.abs(step).max())
        total = self._at_risk(np.exp((features @ slopes).clip(-20, 20)))
        at_risk = self._at_risk(np.ones(len(features))).clip(min=1)
        return _Hazard(slopes, -np.log1p(-(ended / at_risk).clip(max=1 - 1e-9)) * at_risk / total.clip(min=1e-12))


def _scores(features: Array, times: Array, events: Array, follow_up: float) -> Array:
    lost, times = ~events & (times < follow_up), times.clip(max=follow_up)
    if not lost.any():
        return times
    early = times < follow_up
    cuts = np.unique(np.quantile(times[early], np.linspace(0, 1, _TIMES), method="higher"))
    cuts = distinct if len(distinct := np.unique(times[early])) <= _TIMES else cuts
    place, count, some = np.searchsorted(cuts, times), len(cuts), slice(None, None, 1 + len(times) // _MOST_FITTED)
    when = np.bincount(place[early], times[early]) / np.bincount(place[early])
    # At one time, events come first.
    of_event = _Risks(features[some], place[some], (early & ~lost)[some], count).fitted()
    of_loss = _Risks(features[some], (place - ~lost)[some], lost[some], count).fitted()

    def scored(rows: slice) -> Array:
        hazard, own = of_event(features[rows]), place[rows]
        ahead = np.full((len(own), count + 1), follow_up)  # the mean time of those who outlast each
        for at in reversed(range(count - 1)):
            ahead[:, at] = ahead[:, at + 1] + hazard[:, at + 1] * (when[at + 1] - ahead[:, at + 1])
        weights = 1 / np.cumprod(1 - of_loss(features[rows]), axis=1).clip(min=1 / _HEAVIEST)
        gained = np.diff(weights, prepend=1) * (np.arange(count) < own[:, None])
        known = np.where(lost[rows], ahead[np.arange(len(own)), own], times[rows])
        return known + (gained * (known[:, None] - ahead[:, :-1])).sum(axis=1)

    return in_blocks(scored, len(times))


def curves(valued: Valuation) -> Studied:
    """Return each action's Kaplan-Meier curve, under the weights that make its cases stand for all."""
    episodes, shares = valued.cases.episodes, {}
    assert episodes.durations is not None
    assert episodes.events is not None
    times = np.linspace(0, episodes.follow_up or 0, 61)
    for at, name in enumerate(valued.cases.names):
        if (rows := valued.trial & (valued.cases.action == at)).sum() >= FEW_ROWS:
            ends, left = _surviving(episodes.durations[rows], episodes.events[rows], valued.estimate.importance[rows])
            shares[name] = np.append(1, left)[np.searchsorted(ends, times, side="right")].round(3).tolist()
    return Studied(survival=Survival(times=times.tolist(), shares=shares) if shares else None)
