"""Where rows are missing from a series, as its times show."""

from __future__ import annotations

import numpy as np
import pandas as pd

from rayca.core.types import Array

_JITTER = 1.25  # steps within this factor of one another are the same step, as months are
_GAP = 1.5  # times the usual step
_USUAL_SHARE = 0.3  # random arrivals put a fifth of their steps near any one length
_SCHEDULED_SHARE, _FEWEST_ON_A_SCHEDULE = 0.8, 5
_SAMPLED = 100_000
_RESTING = 0.25  # of the busiest weekday's rows


def in_working_days(time: Array, begins: Array, day: int | None) -> Array:
    """Where rows come once a day, count only the days on which rows come at all: no weekends, and no holidays."""
    if day is None or len(steps := np.diff(time)[~begins[1:]]) < 2:
        return time
    if not day / _JITTER <= np.median(steps[:: 1 + len(steps) // _SAMPLED]) <= 2 * day:
        return time
    days = ((time - time.min()) / day).round().astype(np.int64)
    if not 0 < days.max() < _SAMPLED:
        return time
    weekdays = np.arange(len(rows := np.bincount(days))) % 7
    by_weekday, ends = (
        np.bincount(weekdays, rows, 7) / np.bincount(weekdays, minlength=7).clip(min=1),
        np.roll(begins, -1),
    )
    resting = by_weekday < _RESTING * by_weekday.max()
    if not resting.any() or (day == 1 and len(rows) < 3 * 7):  # a count of days shows its weeks only by repeating them
        return time
    running = np.cumsum(np.bincount(days[begins], minlength=len(rows)) - np.bincount(days[ends], minlength=len(rows)))
    closed = resting[weekdays] | ((rows == 0) & (running >= _FEWEST_ON_A_SCHEDULE))
    return np.cumsum(np.diff(np.cumsum(~closed)[days], prepend=0).clip(min=1))


def uneven_steps(time: Array, begins: Array) -> tuple[Array, Array]:
    """Return which rows come after a gap, and which others after a step of an odd length. Rows are in order."""
    steps, follows = np.diff(time, prepend=time[0]), ~begins
    lengths, none = steps[follows], np.zeros(len(time), dtype=bool)
    if len(lengths) < 2 or lengths.max() / _GAP <= lengths.min():
        return none, none
    usual, share = _commonest(lengths)
    odd = follows & ((steps > _GAP * usual) | (steps < usual / _GAP)) & ~_scheduled(steps, begins)
    gaps = odd & (steps > usual) & (share >= _USUAL_SHARE)
    return gaps, odd & ~gaps


def _commonest(lengths: Array) -> tuple[float, float]:
    """Return the usual step, and the share that are like it. Missing rows only lengthen steps, so the shortest wins."""
    ordered = np.sort(lengths[:: 1 + len(lengths) // _SAMPLED])
    first, end = np.searchsorted(ordered, ordered / _JITTER), np.searchsorted(ordered, ordered * _JITTER, "right")
    shares = (end - first) / len(ordered)
    best = int(np.argmax(shares >= min(_USUAL_SHARE, shares.max())))
    return float(np.median(ordered[first[best] : end[best]])), float(shares[best])


def _scheduled(steps: Array, begins: Array) -> Array:
    """Visits on days 0, 7 and 30 are the stages of a protocol, if nearly every episode has them so."""
    place = np.arange(len(steps)) - np.flatnonzero(begins)[np.cumsum(begins) - 1]
    planned = pd.Series(steps).groupby(place).transform("median").to_numpy()
    kept, counts = (steps <= _GAP * planned) & (steps >= planned / _GAP), np.bincount(place)
    return kept & ((counts >= _FEWEST_ON_A_SCHEDULE) & (np.bincount(place, kept) >= _SCHEDULED_SHARE * counts))[place]
